import sys

import jax
import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box, Discrete

import canter
from canter import A2C, DQN, PPO, Agent, ConfigError, limits
from canter.training import memory, unwritten
from canter.training.plan import make_plan
from canter.training.runtime import put
from tests.probes import Sampled

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere, replay is resident.")


def wide():
    return Sampled(Box(-1, 1, (500,)), Discrete(2))


@pytest.fixture
def two_gigabytes(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1907")


@on_linux
@pytest.mark.usefixtures("quick_compilation")
def test_replay_takes_memory_only_for_what_it_holds(tmp_path):
    def resident():
        return psutil.Process().memory_info().rss

    algorithm = DQN(net_arch=[], buffer_size=400_000, learning_starts=8)  # 1.6 GB when it is full.
    start = resident()
    with Agent(algorithm, wide, seed=0) as agent, Agent(algorithm, wide, seed=1) as other:
        agent.learn(64).save(tmp_path)
        state = agent.get_state(replay=True)
        other.set_state(state)
        for name, array in other.get_state(replay=True).items():
            np.testing.assert_array_equal(
                np.atleast_1d(array)[:99], np.atleast_1d(state[name])[:99]
            )
        other.learn(8), agent.learn(8)
        with Agent.resume(tmp_path, wide, run_dir=None) as resumed:
            resumed.learn(8)
            assert resident() - start < 600e6


@on_linux
@pytest.mark.parametrize("filled", [[], [0], [5, 2000], [4199]])
def test_a_large_array_keeps_every_value_whichever_chunks_are_left_out(filled, monkeypatch):
    monkeypatch.setattr(unwritten, "_CHUNK_BYTES", 2**14)
    array = np.zeros((4200, 3), np.float32)
    array[filled] = -0.0, 1.0, np.nan
    for _ in range(3):  # The allocator then has memory to reuse that is not zero.
        put(np.ones_like(array), jax.devices()[0])
    for copy in (put(array, jax.devices()[0]), unwritten.copy_without_zeros(array)):
        assert np.asarray(copy).tobytes() == array.tobytes()


@pytest.mark.usefixtures("two_gigabytes")
@pytest.mark.parametrize(
    ("algorithm", "n_envs", "message"),
    [
        (DQN(), 1, r"buffer_size 1,000,000 needs 4\.0 GB, .* Lower it to 249,\d+ or so"),
        (PPO(n_steps=100_000), 64, r"a rollout of 64 envs .* needs 51\.\d GB.* Lower n_envs or"),
        (DQN(buffer_size=9, batch_size=10**6), 1, r"a minibatch of 1,000,000 steps needs 2\.5 GB"),
        (A2C(net_arch=[8000] * 3), 1, r"a network of 132,\d+,\d+ weights needs 2\.1 GB"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_made(algorithm, n_envs, message, tmp_path):
    with pytest.raises(ConfigError, match=message) as refusal:
        Agent(algorithm, wide, n_envs=n_envs, run_dir=tmp_path / "run")
    assert "this SLURM job has 2.0 GB" in str(refusal.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("two_gigabytes")
def test_a_search_that_cannot_keep_its_observations_is_refused():
    with canter.search.Objective("CartPole-v1", episodes=1, seed=0) as objective:
        with pytest.raises(ConfigError, match=r"1,048,576 episodes needs 2\.1 GB"):
            objective.score(objective.batch(np.zeros((2**20, objective.dims))), 0, absorb=True)


@pytest.mark.usefixtures("two_gigabytes")
def test_runs_that_are_open_at_once_count_together():
    plan = make_plan(DQN(buffer_size=200_000), wide, {"steps": 100_000})
    memory.require_memory(plan, 3)
    with pytest.raises(ConfigError, match=r"the replay of 5 runs at once needs 2\.0 GB"):
        memory.require_memory(plan, 5)


@pytest.mark.parametrize(("steps", "expected"), [(1000, 13), (10**6, 1)])
def test_a_study_has_as_many_workers_as_fit_with_what_they_will_store(steps, expected, monkeypatch):
    monkeypatch.setattr(limits, "usable_cores", lambda: 64)
    monkeypatch.setattr(limits, "memory_limit", lambda: limits.MemoryLimit(10**10, "this machine"))
    assert memory.processes_that_fit(make_plan(DQN(), wide, {"steps": steps}), 1) == expected
