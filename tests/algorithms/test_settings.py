import dataclasses
import inspect

import numpy as np
import pytest

from canter import PPO, SAC, ConfigError, Linear
from canter.schedules import Clock


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        (PPO, {"learing_rate": 1}, "Did you mean 'learning_rate'"),
        (PPO, {"gamma": 1.5}, "gamma cannot be 1.5"),
        (PPO, {"gamma": float("nan")}, "gamma cannot be nan"),
        (PPO, {"vf_coef": float("inf")}, "finite"),
        (PPO, {"n_steps": 0}, "n_steps cannot be 0"),
        (PPO, {"n_steps": 2.5}, "n_steps cannot be 2.5"),
        (PPO, {"n_steps": True}, "n_steps cannot be True"),
        (PPO, {"learning_rate": -1}, "learning_rate cannot be -1"),
        (PPO, {"learning_rate": None}, "learning_rate cannot be None"),
        (PPO, {"learning_rate": lambda progress: 1}, "canter.Linear"),
        (PPO, {"learning_rate": {"start": 1, "stop": 0}}, "learning_rate: unknown setting 'stop'"),
        (PPO, {"net_arch": [64, 0]}, r"net_arch\[1\]"),
        (PPO, {"net_arch": {"pi": [1], "qf": [1]}}, "unknown key 'qf'"),
        (PPO, {"activation_fn": "ReLU"}, "Did you mean 'relu'"),
        (SAC, {"ent_coef": "automatic"}, "ent_coef cannot be"),
        (SAC, {"gradient_steps": -2}, "gradient_steps cannot be -2"),
    ],
)
def test_impossible_settings_are_refused(algorithm, settings, message):
    with pytest.raises(ConfigError, match=message):
        algorithm(**settings)


def test_numbers_are_read_in_any_spelling():
    assert SAC(buffer_size=1e5, gamma=np.float64(0.5), tau="1e-2") == SAC(
        buffer_size=100_000, gamma=0.5, tau=0.01
    )
    assert (
        PPO(learning_rate="lin_1e-3")
        == PPO(learning_rate={"start": 1e-3})
        == PPO(learning_rate=Linear(1e-3))
    )


@pytest.mark.parametrize(
    "algorithm",
    [
        PPO(clip_range=Linear(0.2, 0.1, 50), net_arch={"vf": [3], "pi": []}),
        SAC(ent_coef="auto_0.5"),
    ],
)
def test_settings_are_frozen_and_survive_plain_data(algorithm):
    assert type(algorithm)(**algorithm.to_dict()) == algorithm
    with pytest.raises(dataclasses.FrozenInstanceError):
        algorithm.gamma = 0


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_defaults_are_those_of_sb3(algorithm):
    theirs = inspect.signature(
        getattr(pytest.importorskip("stable_baselines3"), algorithm.__name__)
    )
    policy_settings = {"net_arch", "activation_fn", "ortho_init", "log_std_init", "n_critics"}
    for name in set(algorithm.names()) - policy_settings:
        assert getattr(algorithm(), name) == theirs.parameters[name].default, name


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [(0.3, 0.3), (Linear(4), 3), (Linear(4, 2, steps=50), 3), (Linear(4, 2, steps=5), 2)],
)
def test_a_schedule_spans_its_own_steps_or_the_run(schedule, expected):
    assert Clock(np.array(25.0), 100).value(schedule) == expected
