import dataclasses
import pickle

import gymnasium
import pytest

from canter import ConfigError, EnvConfig, make_vec
from canter.envs.build import Recipe
from canter.storage.yaml_files import read_yaml, write_yaml
from tests import probes

EVERYTHING = EnvConfig(
    probes.Configured,
    kwargs={"physics": {"mass": 1, "wind": [1e-3, "no"]}},
    eval_kwargs={"physics": {"mass": 2}},
    initializer=probes.initialize,
    max_episode_steps=4,
    wrappers=[(gymnasium.wrappers.ClipReward, {"max_reward": 0.5}), "gymnasium.Wrapper"],
    flatten=True,
    frame_stack=2,
    time_feature=True,
    clip_actions=True,
    rescale_actions=True,
    reward_scale=4,
    monitor_keys=["k"],
)


def test_all_of_it_can_be_written_in_yaml(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_INITIALIZED", "")
    write_yaml(tmp_path / "env.yaml", EVERYTHING.to_dict())
    loaded = EnvConfig.from_dict(read_yaml(tmp_path / "env.yaml"))
    assert loaded.to_dict() == EVERYTHING.to_dict()
    assert loaded.modules == ["gymnasium", "gymnasium.wrappers.transform_reward", "tests.probes"]
    with make_vec(loaded) as envs:
        envs.reset()
        observation, reward, *_ = envs.step([[5.0]])
    assert observation["time_left"].tolist() == [[0.75]]
    assert observation["observation"].shape == (1, 2, 1)
    assert reward == [2]


def test_building_never_changes_the_config():
    before = EVERYTHING.to_dict()
    for _ in range(10):
        evaluation, training = Recipe(EVERYTHING, True).build(), Recipe(EVERYTHING).build()
        assert evaluation.unwrapped.physics == {"mass": 2, "wind": [1e-3, "no"], "built": 1}
        assert training.unwrapped.physics == {"mass": 1, "wind": [1e-3, "no"], "built": 1}
        assert training.observation_space["observation"].shape == (2, 1)
    assert EVERYTHING.to_dict() == before


def test_a_config_is_immutable_and_keeps_its_own_copy():
    kwargs = {"physics": {"mass": 1}}
    config = EnvConfig(probes.Configured, kwargs=kwargs)
    kwargs["physics"]["mass"] = 9
    assert config.kwargs["physics"] == {"mass": 1}
    with pytest.raises(TypeError):
        config.kwargs["physics"] = None
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.frame_stack = 2
    assert pickle.loads(pickle.dumps(EVERYTHING)) == EVERYTHING


@pytest.mark.parametrize(
    "config", [EnvConfig(lambda: None), EnvConfig("CartPole-v1", kwargs={"source": object()})]
)
def test_what_a_file_cannot_hold_is_refused_rather_than_dropped(config):
    with pytest.raises(ConfigError, match="a Python object"):
        EnvConfig.from_dict(config.to_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"framestack": 4}, "'framestack' for EnvConfig. Did you mean 'frame_stack'"),
        ({"frame_stack": 0}, "frame_stack cannot be 0"),
        ({"resize": 84}, "resize cannot be 84"),
        ({"wrappers": [3]}, "wrappers cannot hold 3"),
        ({"kwargs": [1]}, "kwargs cannot be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        EnvConfig("CartPole-v1", **options)


def test_tuples_and_paths_in_kwargs_come_back_from_a_file_as_they_were(tmp_path):
    kwargs = {"goal": (1, (2, 3)), "walls": [(0, 1)], "map": tmp_path, "plain": [1]}
    config = EnvConfig("A-v0", kwargs=kwargs, wrappers=[("a:B", kwargs)], resize=(4, 4))
    write_yaml(tmp_path / "a.yaml", config.to_dict())
    assert EnvConfig.from_dict(read_yaml(tmp_path / "a.yaml")) == config
