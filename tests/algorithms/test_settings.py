import dataclasses

import numpy as np
import pytest

import canter
from canter import DQN, PPO, SAC, TD3, TQC, ConfigError, Hindsight, Linear, NormalNoise, Prioritized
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
        (PPO, {"activation_fn": "rellu"}, "Did you mean 'relu'"),
        (SAC, {"ent_coef": "automatic"}, "ent_coef cannot be"),
        (SAC, {"gradient_steps": -2}, "gradient_steps cannot be -2"),
        (SAC, {"train_freq": (1, "episodes")}, "train_freq cannot be"),
        (SAC, {"replay": "prioritised"}, "Did you mean 'prioritized'"),
        (SAC, {"replay": Hindsight}, r"Give one such as canter\.Prioritized\(\)"),
        (SAC, {"replay": {"alpha": 1}}, "kind: prioritized"),
        (SAC, {"replay": {"kind": "hindsight", "alpha": 1}}, "unknown setting 'alpha'"),
        (TD3, {"action_noise": 0.1}, r"canter\.NormalNoise\(\)"),
        (TD3, {"action_noise": {"kind": "normal", "sigma": [1, -1]}}, r"sigma\[1\]"),
        (TQC, {"n_quantiles": 2}, "leaves none of the 2"),
        (DQN, {"net_arch": {"pi": [1], "qf": [1]}}, "DQN has one network"),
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
        SAC(ent_coef="auto_0.5", train_freq=(2, "episode"), replay=Hindsight("final")),
        TD3(action_noise=NormalNoise([0.1, 0.2]), replay=Prioritized(beta=Linear(0.5, 1))),
        TD3(action_noise={"kind": "ornstein-uhlenbeck", "sigma": "lin_0.5"}),
        DQN(encoder="my_module:Encoder", max_grad_norm=None),
    ],
)
def test_settings_are_frozen_and_survive_plain_data(algorithm):
    assert type(algorithm)(**algorithm.to_dict()) == algorithm
    with pytest.raises(dataclasses.FrozenInstanceError):
        algorithm.gamma = 0


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [(0.3, 0.3), (Linear(4), 3), (Linear(4, 2, steps=50), 3), (Linear(4, 2, steps=5), 2)],
)
def test_a_schedule_spans_its_own_steps_or_the_run(schedule, expected):
    assert Clock(np.array(25.0), 100).value(schedule) == expected


def test_names_are_taken_in_any_letter_case():
    typed = {"activation_fn": "LeakyReLU", "encoder": "Flatten", "ent_coef": "Auto_0.1"}
    typed |= {"target_entropy": "AUTO", "replay": "Prioritized", "train_freq": [2, "Step"]}
    typed |= {"action_noise": {"kind": "OrnsteinUhlenbeck"}, "learning_rate": "Lin_1e-3"}
    plain = {"activation_fn": "leaky_relu", "encoder": "flatten", "ent_coef": "auto_0.1"}
    plain |= {"replay": "prioritized", "train_freq": 2}
    plain |= {"action_noise": "ornstein_uhlenbeck", "learning_rate": "lin_1e-3"}
    agent = canter.Agent("SAC", "Pendulum-v1", backend="Serial", device="CPU", **typed)
    assert (
        agent.algorithm == canter.Agent("sac", "Pendulum-v1", backend="serial", **plain).algorithm
    )
    assert agent.backend == "serial"
