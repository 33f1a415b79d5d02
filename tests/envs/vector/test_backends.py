"""One suite over every backend."""

import copy
import csv
import json
import os

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from canter import ConfigError, EnvConfig, EnvError, make_vec
from tests import probes
from tests.probes import Configured, Constant, Counter, Faulty, Sampled, Target
from tests.strategies import spaces

STILL = np.zeros((2, 1))


def test_endings_give_the_next_episode_and_the_final_observation(placement):
    with make_vec(Counter, 2, **placement) as envs:
        assert isinstance(envs, VectorEnv)
        assert envs.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
        envs.set_attr("length", [2, 3])
        start = envs.reset()
        first, second, third = (envs.step(STILL) for _ in range(3))
    # Everything is read after the last step, so nothing may alias the envs' memory or ours.
    assert start[0].tolist() == start[1]["array"].tolist() == [[0.01], [0.01]]
    assert first[0].tolist() == first[4]["array"].tolist() == [[1.01], [1.01]]
    assert "final_obs" not in first[4]
    assert second[0].tolist() == [[0.01], [2.01]]
    assert (second[1].tolist(), second[2].tolist()) == ([0.2, 0.2], [True, False])
    assert second[4]["final_obs"].tolist() == [[2.01], None]
    assert second[4]["final_info"]["array"][0] == [2.01]
    assert (second[4]["final_info"]["k"][0], second[4]["k"].tolist()) == (2, [0, 2])
    assert third[0].tolist() == [[1.01], [0.01]]
    assert third[4]["final_obs"].tolist() == [None, [3.01]]
    assert third[4]["_final_obs"].tolist() == [False, True]


def test_an_action_that_an_env_keeps_is_its_own():
    with make_vec(Counter, 2, backend="serial") as envs:
        envs.reset()
        envs.step(STILL + 0.5)
        kept = envs.local_envs[0].unwrapped.kept_action
        envs.step(STILL)
        assert kept == 0.5


def assert_same_as_gymnasium(observations, actions, n_envs, **placement):
    def factory():
        return Sampled(copy.deepcopy(observations), copy.deepcopy(actions))

    reference = SyncVectorEnv([factory] * n_envs, autoreset_mode=AutoresetMode.SAME_STEP)
    with make_vec(factory, n_envs, seed=0, **placement) as envs:
        assert envs.observation_space == reference.observation_space
        assert envs.action_space == reference.action_space
        np.testing.assert_equal(envs.reset(seed=5), reference.reset(seed=5))
        for _ in range(15):
            action = envs.action_space.sample()
            ours = envs.step(action)
            np.testing.assert_equal(listed(ours), listed(reference.step(action)))
            probes.assert_exactly_in(ours[0], envs.observation_space)


def listed(step):
    info = step[4]
    return *step[:4], info | {"final_obs": list(info.get("final_obs", ()))}


@settings(max_examples=60)
@given(spaces, spaces, st.integers(1, 4))
def test_serial_matches_gymnasium_on_random_nested_spaces(observations, actions, n_envs):
    assert_same_as_gymnasium(observations, actions, n_envs, backend="serial")


@settings(max_examples=20)
@given(spaces, spaces, st.integers(1, 5), st.integers(1, 3))
def test_process_matches_gymnasium_on_random_nested_spaces(
    observations, actions, n_envs, processes
):
    assert_same_as_gymnasium(
        observations, actions, n_envs, backend="process", n_processes=processes
    )


def test_every_kind_of_space_at_once(placement):
    assert_same_as_gymnasium(probes.every_observation(), probes.every_action(), 3, **placement)


def test_runs_with_different_seeds_share_no_env_stream():
    def starts(seed, n_envs, backend="serial"):
        with make_vec(Target, n_envs, seed=seed, backend=backend) as envs:
            return envs.reset()[0][:, 0].tolist() + envs.reset()[0][:, 0].tolist()

    assert len({start for seed in range(8) for start in starts(seed, 8)}) == 128
    assert starts(3, 4) == starts(3, 4, "process") == starts(3, 4, "auto")


def test_a_reset_mask_leaves_the_other_envs_alone(placement):
    with make_vec(Counter, 2, **placement) as envs:
        envs.reset()
        envs.step(STILL)
        observation, info = envs.reset(options={"reset_mask": np.array([False, True])})
    assert observation.tolist() == [[1.01], [0.01]]
    assert info["_k"].tolist() == [False, True]


def test_attributes_reach_the_env_that_owns_them(placement):
    with make_vec(EnvConfig("Pendulum-v1", frame_stack=2), 3, **placement) as envs:
        envs.set_attr("g", [1.0, 2.0, 3.0])
        envs.set_attr("wind", 5)
        assert [(env.g, env.wind) for env in envs.get_attr("unwrapped")] == [(1, 5), (2, 5), (3, 5)]
        assert envs.call("has_wrapper_attr", name="g") == (True,) * 3
        with pytest.raises(AttributeError, match="Did you mean 'max_speed'"):
            envs.get_attr("max_sped")
        with pytest.raises(EnvError, match="env 0 failed in has_wrapper_attr"):
            envs.call("has_wrapper_attr")
        with pytest.raises(ConfigError, match="2 values for 3 envs"):
            envs.set_attr("g", [1, 2])
        assert envs.get_attr("g") == (1, 2, 3)


def test_the_initializer_runs_in_each_process_before_its_envs_are_built(placement, monkeypatch):
    monkeypatch.setenv("PROBE_INITIALIZED", "")
    with make_vec(EnvConfig(Configured, initializer=probes.initialize), 4, **placement) as envs:
        pids = envs.get_attr("pid")
        assert tuple(map(int, envs.get_attr("initialized"))) == pids
    assert (len(set(pids)) == 1) == (placement["backend"] == "serial")
    assert (os.getpid() in pids) == ("timeout" not in placement)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"(?s)Traceback.*probes.py.*ZeroDivisionError: the simulator broke"),
        ("sys.exit", r"(?s).*SystemExit: 7"),
        ("nan observation", "the observation holds NaN or infinity"),
        ("inf final observation", "the observation holds NaN or infinity"),
        ("inf reward", "the reward is inf"),
        ("array reward", "the reward is .* not one number"),
        ("long observation", r"the observation has shape \(2,\); its space says \(1,\)"),
        ("four values", "old Gym API"),
    ],
)
@pytest.mark.parametrize("backend", ["serial", "process"])
def test_a_fault_names_its_env_and_step(backend, fault, message):
    envs = make_vec(
        Faulty,
        4,
        backend=backend,
        wrappers=[(gymnasium.wrappers.TimeLimit, {"max_episode_steps": 9})],
    )
    envs.set_attr("fault", [None, None, fault, None])
    envs.reset()
    with pytest.raises(EnvError, match="env 2 failed at step 3:") as caught:
        for _ in range(3):
            envs.step(np.zeros((4, 1)))
    assert caught.match(message)
    with pytest.raises(EnvError, match="closed"):
        envs.step(np.zeros((4, 1)))


@pytest.mark.parametrize(
    ("n_envs", "backend"), [(2, "serial"), (2, "process"), (4, "process"), (4, "auto")]
)
def test_a_factory_that_hands_out_one_instance_is_refused(n_envs, backend):
    env = Constant()
    with pytest.raises(ConfigError, match="same env twice"):
        make_vec(lambda: gymnasium.Wrapper(env), n_envs, backend=backend)
    with pytest.raises(ConfigError, match="one ready-made env"):
        make_vec(env, n_envs, backend=backend)


def test_misuse_is_refused_and_leaves_the_envs_usable():
    with make_vec("CartPole-v1", 2, backend="serial") as envs:
        with pytest.raises(EnvError, match="call reset before step"):
            envs.step([0, 1])
        envs.reset()
        with pytest.raises(ConfigError, match=r"shape \(2,\), not \(\)"):
            envs.step(1)
        with pytest.raises(ConfigError, match="must be int64 integers"):
            envs.step([0.7, 1])
        assert envs.step([0.0, 1.0])[1].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "proces"}, "Did you mean 'process'"),
        ({"n_envs": 0}, "n_envs cannot be 0"),
        ({"n_envs": 10**9}, "the limit is"),
        ({"seed": -1}, "seed cannot be -1"),
        ({"backend": "serial", "timeout": 1}, "need backend='process'"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        make_vec(Constant, **options)


class Labelled(Counter):
    def step(self, action):
        *result, info = super().step(action)
        return *result, info | ({"label": '=SUM(1, "2")\n'} if self.length == 3 else {})


def test_the_monitor_records_raw_reward_and_chosen_keys(placement, tmp_path):
    config = EnvConfig(Labelled, kwargs={"reward": 1}, reward_scale=9, monitor_keys=["k", "label"])
    with make_vec(config, 2, monitor_dir=tmp_path, **placement) as envs:
        envs.set_attr("length", [2, 3])
        envs.reset()
        assert [envs.step(STILL)[1].tolist() for _ in range(4)] == [[9, 9]] * 4
    make_vec(config, monitor_dir=tmp_path).close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.monitor.csv", "1.monitor.csv"]
    with (tmp_path / "0.monitor.csv").open(newline="") as file:
        assert json.loads(file.readline()[1:])["env_id"] == "Labelled"
        rows = [(row["r"], row["l"], row["k"], row["label"]) for row in csv.DictReader(file)]
    assert rows == [
        ("2.0", "2", "2", ""),
        ("3.0", "3", "3", '\'=SUM(1, "2")\n'),
        ("2.0", "2", "2", ""),
    ]


@pytest.mark.parametrize("value", [np.array([0.5]), np.array([300]), [0.5]])
def test_an_observation_is_never_truncated_to_fit_an_integer_space(value):
    class Mislabelled(Constant):
        observation_space = gymnasium.spaces.Box(0, 9, (1,), np.uint8)

        def step(self, action):
            return value, 0, False, False, {}

    with (
        make_vec(Mislabelled) as envs,
        pytest.raises(EnvError, match="does not fit its space's uint8"),
    ):
        assert envs.reset()[0] == 1
        envs.step([[0]])
