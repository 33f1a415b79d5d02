import gymnasium
import numpy as np
import pytest

import canter
from canter import ConfigError, EnvConfig, tasks
from canter.envs.build import Recipe

PARAMETERS = {"m": [2, 4], "g": {"multipliers": [0.5, 2]}, "l": {"default": 3, "range": [1, 2]}}


def config(**options):
    return EnvConfig(
        "Pendulum-v1", wrappers=[(tasks.Randomize, {"parameters": PARAMETERS, **options})]
    )


def test_parameters_are_drawn_at_each_reset_from_the_seed():
    def draws(seed):
        with canter.make_vec(config(), 2, seed=seed, backend="serial") as envs:
            drawn = [envs.reset()[1]["parameters"] for _ in range(100)]
            assert envs.get_attr("g") == tuple(drawn[-1]["g"])
        return np.array([[each[name] for name in PARAMETERS] for each in drawn])

    values = draws(0)
    assert np.array_equal(values, draws(0))
    assert len(np.unique([values, draws(1)])) == 1200
    assert values.min(axis=(0, 2)) == pytest.approx([2, 5, 1], rel=0.06)
    assert values.max(axis=(0, 2)) == pytest.approx([4, 20, 2], rel=0.06)


@pytest.mark.parametrize(
    ("options", "evaluation", "wanted"),
    [
        ({}, True, [1, 10, 3]),
        ({"evaluation": [1, 0, 0.5]}, True, [4, 5, 1.5]),
        ({"point": [0, 1, 0]}, False, [2, 20, 1]),
        ({"point": "default"}, False, [1, 10, 3]),
    ],
)
def test_they_can_be_fixed_and_evaluation_has_the_defaults(options, evaluation, wanted):
    env = Recipe(config(**options), evaluation).build()
    env.reset()
    assert list(env.step(np.zeros(1))[4]["parameters"].values()) == wanted
    assert env.unwrapped.m == wanted[0]


def test_a_path_reaches_into_mujoco():
    pytest.importorskip("mujoco")
    env = tasks.Randomize(gymnasium.make("Hopper-v5"), {"model.body_mass[2]": [7, 7]})
    env.reset()
    assert env.unwrapped.model.body_mass[2] == 7


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_torq": [1, 2]}, "Did you mean 'max_torque'"),
        ({"m.x": [1, 2]}, "has no parameter 'm.x'"),
        ({"m()": [1, 2]}, "is not a name"),
        ({"m": [1]}, "length 2"),
        ({"m": {"low": 1}}, "takes .low, high."),
    ],
)
def test_a_bad_parameter_is_named(parameters, message):
    with pytest.raises(ConfigError, match=message):
        tasks.Randomize(gymnasium.make("Pendulum-v1"), parameters)
