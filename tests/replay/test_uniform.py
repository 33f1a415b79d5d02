import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

from canter import SAC, Agent, ConfigError, EnvConfig
from canter.replay.uniform import Replay
from canter.spaces import Layout
from canter.training import compiled, host
from tests.probes import Counter


def sample(replay):
    return replay.sample(jax.random.bits(jax.random.key(0), (2, 4000)))


@pytest.mark.parametrize(("n_envs", "train_freq"), [(1, 1), (2, 3), (2, 11)])
def test_past_wrap_around_every_successor_is_the_observation_plus_one(n_envs, train_freq):
    env = EnvConfig(Counter, kwargs={"truncate": True})
    algorithm = SAC(buffer_size=8, train_freq=train_freq, net_arch=[4])
    with Agent(algorithm, env, n_envs=n_envs, backend="serial") as agent:
        rows = sample(agent.learn(30)._loop.collector.state.learned.replay)
    assert np.asarray(rows.successor[0] - rows.observation[0]) == pytest.approx(1)
    assert set(np.asarray(rows.successor[0], int).ravel()) == {1, 2, 3}
    assert not rows.terminated.any()


def test_only_filled_slots_are_sampled_and_each_as_often():
    env = EnvConfig(Counter, kwargs={"length": 99})
    with Agent(SAC(buffer_size=100, net_arch=[4]), env, n_envs=2, backend="serial") as agent:
        rows = sample(agent.learn(10)._loop.collector.state.learned.replay)
    assert np.bincount(np.asarray(rows.successor[0], int).ravel()) == pytest.approx(
        [0] + [800] * 5, rel=0.15
    )


def test_a_buffer_that_cannot_fit_is_refused_before_it_is_made():
    with pytest.raises(ConfigError, match=r"needs 6,000\.\d GB"):
        Replay.empty(10**6, 1, Layout(Box(0, 255, (1000, 1000, 3), np.uint8)), 1)


@pytest.mark.parametrize(
    ("backend", "module", "name"), [("serial", host, "_learn"), ("compiled", compiled, "_run")]
)
def test_a_million_rows_are_updated_in_place(backend, module, name, monkeypatch):
    program, scratch = getattr(module, name), []

    def measured(*arguments):
        memory = program.lower(*arguments).compile().memory_analysis()
        scratch.append(
            memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
        )
        return program(*arguments)

    monkeypatch.setattr(module, name, measured)
    with Agent(SAC(net_arch=[8], batch_size=8), "Pendulum-v1", backend=backend) as agent:
        agent.learn(1)
    assert scratch[0] < 1_000_000  # The smallest column of the replay is this large.
