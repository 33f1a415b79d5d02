import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple

from canter import ConfigError, EnvConfig, EnvError, MissingExtraError, make_vec
from canter.envs.build import Recipe
from tests.probes import Constant, Counter, Sampled, Target


def build(env, **options):
    return Recipe(EnvConfig(env, **options)).build()


def observing(space):
    return lambda: Sampled(space, Discrete(2))


@pytest.mark.parametrize(
    "env",
    [
        Counter,
        lambda length: Counter(length),
        "tests.probes:Counter",
        "tests.probes:Probe-v0",
        "Probe-v0",
    ],
)
def test_every_way_to_name_an_env_takes_kwargs(env, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Probe-v0", Counter)
    monkeypatch.setitem(gymnasium.registry, "Probe-v0", spec)
    assert build(env, kwargs={"length": 7}).unwrapped.length == 7


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("LunarLander-v2", {}, "Did you mean 'LunarLander-v3'"),
        ("tests.probes:Countr", {}, "Did you mean 'Counter'"),
        ("no_such_module:Env", {}, "cannot import 'no_such_module'"),
        ("envs/maze.py:Maze", {}, "must start with a module's name"),
        (Counter, {"kwargs": {"lenght": 1}}, "'lenght' for Counter. Did you mean 'length'"),
        ("Pendulum-v1", {"kwargs": {"gravity": 1}}, "'gravity' for Pendulum-v1. Choose from"),
        (Counter, {"wrappers": "gymnasium.wrappers:ClipRewards"}, "Did you mean 'ClipReward'"),
        (
            Counter,
            {"wrappers": {"gymnasium.wrappers.ClipReward": {"max_rewrd": 1}}},
            "'max_reward'",
        ),
        (Counter, {"wrappers": [lambda env: None]}, "gave a NoneType"),
        (Counter, {"time_feature": True}, "needs max_episode_steps"),
        (Counter, {"grayscale": True}, "need an image"),
        (Counter, {"filter_keys": ["a"]}, "needs a Dict or Tuple"),
        (observing(Dict(goal=Discrete(2))), {"filter_keys": ["gaol"]}, "Did you mean 'goal'"),
        ("CartPole-v1", {"rescale_actions": True}, "needs Box actions"),
    ],
)
def test_mistakes_are_named_with_the_nearest_right_thing(env, options, message):
    with pytest.raises(ConfigError, match=message):
        make_vec(EnvConfig(env, **options))


@pytest.mark.parametrize(
    ("env", "module", "extra"),
    [
        ("LunarLander-v3", "gymnasium.envs.box2d.lunar_lander", "box2d"),
        ("Hopper-v5", "gymnasium.envs.mujoco.hopper_v5", "mujoco"),
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("FetchReach-v4", "gymnasium_robotics", "robotics"),
        ("HopperBulletEnv-v0", "pybullet_envs_gymnasium", "pybullet"),
        ("Cont-CC-PMSM-v0", "gym_electric_motor", "motors"),
        ("retro/Airstriker-Genesis-v0", "stable_retro", "retro"),
    ],
)
def test_a_missing_extra_is_named(env, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf"canter\[{extra}\]"):
        make_vec(env, backend="serial")


class OldGym:
    observation_space = action_space = Discrete(2)

    def step(self, action):
        return 0, 0.0, False, {}


class OldReset(Constant):
    def reset(self):
        return np.ones(1)


class BareReset(Constant):
    def reset(self, **kwargs):
        return np.ones(2)


@pytest.mark.parametrize("env", [OldGym, OldReset, BareReset])
def test_an_old_env_is_told_how_to_upgrade(env):
    with pytest.raises(
        (ConfigError, EnvError), match=r"old Gym API.*terminated, truncated.*shimmy"
    ):
        make_vec(env).reset()


@pytest.mark.parametrize(
    "options", [{"max_episode_steps": 300}, {"kwargs": {"max_episode_steps": 300}}]
)
def test_a_time_limit_replaces_the_registered_one(options):
    env = build("Pendulum-v1", **options)
    env.reset(seed=0)
    assert [env.step(np.zeros(1))[3] for _ in range(300)] == [False] * 299 + [True]


def test_frames_are_stacked_even_if_the_env_reuses_its_array():
    env = build(Counter, frame_stack=3)
    env.reset()
    env.step(None)
    assert env.step(None)[0].tolist() == [[0.01], [1.01], [2.01]]
    assert env.reset()[0].tolist() == [[0.01]] * 3


def test_filter_then_flatten_drops_what_cannot_be_batched():
    space = Dict(mission=Text(5), cell=Discrete(3), place=Box(5, 5, (2,)))
    env = build(observing(space), filter_keys=["cell", "place"], flatten=True)
    observation = env.reset(seed=0)[0]
    assert sorted(observation) == [0, 0, 1, 5, 5]
    assert build("Blackjack-v1", flatten=True).observation_space.shape == (45,)
    assert build("Blackjack-v1", filter_keys=[0, 2], flatten=True).observation_space.shape == (34,)


class Red(Constant):
    observation_space = Dict(
        last=Box(0, 255, (8, 12, 3), np.uint8),
        first=Tuple([Box(0, 255, (3, 8, 12), np.uint8)]),
        speed=Box(0, 1),
    )

    def reset(self, **kwargs):
        image = np.zeros((8, 12, 3), np.uint8)
        image[:4, :, 0] = 200
        return {"last": image, "first": (image.transpose(2, 0, 1),), "speed": np.float32([0.5])}, {}


def test_images_are_greyed_and_resized_in_either_channel_order():
    env = build(Red, grayscale=True, resize=(2, 3))
    observation, grey = env.reset()[0], [[42] * 3, [0] * 3]
    assert observation in env.observation_space
    assert observation["last"][..., 0].tolist() == observation["first"][0][0].tolist() == grey
    assert observation["speed"] == 0.5


@pytest.mark.parametrize(
    ("space", "time"),
    [
        (Box(0, 1, (2,)), lambda x: x[2]),
        (Dict(observation=Box(0, 1, (2,)), desired_goal=Box(0, 1)), lambda x: x["observation"][2]),
        (Dict(cell=Discrete(2)), lambda x: x["time_left"][0]),
        (Tuple([Discrete(2)]), lambda x: x[1][0]),
        (Box(0, 255, (4, 4), np.uint8), lambda x: x["time_left"][0]),
    ],
)
def test_the_time_feature_falls_from_1_to_0(space, time):
    env = build(observing(space), max_episode_steps=4, time_feature=True)
    observations = [env.reset(seed=0)[0], *(env.step(np.int64(0))[0] for _ in range(5))]
    assert list(map(time, observations)) == [1, 0.75, 0.5, 0.25, 0, 0]
    assert all(observation in env.observation_space for observation in observations)


def test_actions_are_rescaled_and_clipped():
    env = build(Target, kwargs={"low": 100, "high": 200}, rescale_actions=True, clip_actions=True)
    assert env.action_space == Box(-1, 1, (1,))
    goal = env.reset(seed=0)[0][0]
    assert env.step(np.float32([goal]))[1] == pytest.approx(0, abs=1e-6)
    assert env.step(np.float32([50]))[1] == pytest.approx(goal - 1)
