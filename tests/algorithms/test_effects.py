"""Every setting of every algorithm has an effect, and a new number never compiles again."""

import dataclasses

import numpy as np
import pytest

from canter import DQN, Agent, Linear, NormalNoise, OrnsteinUhlenbeckNoise, Prioritized
from canter.algorithms import ALGORITHMS
from canter.compiled.programs import Program
from canter.training import learner
from tests import modules
from tests.algorithms.small import SMALL, classic, weights

pytestmark = pytest.mark.usefixtures("quick_compilation")

NUMBERS = {
    "learning_rate": Linear(1e-4, 1e-4, steps=1), "gamma": 0.5, "gae_lambda": 0.5, "n_epochs": 2,
    "clip_range": 0.01, "ent_coef": 0.1, "vf_coef": 0.1, "max_grad_norm": 1e-4, "log_std_init": -1,
    "rms_prop_eps": 0.1, "sde_sample_freq": 3, "clip_range_vf": 1e-3, "target_kl": 1e-5,
    "learning_starts": 10, "tau": 0.5, "gradient_steps": -1, "target_update_interval": 3,
    "exploration_fraction": 0.9, "exploration_initial_eps": 0.0, "exploration_final_eps": 0.9,
    "policy_delay": 3, "target_policy_noise": 0.01, "target_noise_clip": 1e-3, "target_entropy": 5,
    "top_quantiles_to_drop_per_net": 3, "adam_eps": 0.1, "initial_value": 1, "actor_starts": 300,
}  # fmt: skip
SWITCHED_ON = {
    "use_sde": True, "train_freq": 4, "clip_range_vf": 9, "target_kl": 9, "target_entropy": -1,
    "exploration_fraction": 0.5, "target_policy_noise": 0.2, "actor_starts": 0,
    "action_noise": OrnsteinUhlenbeckNoise(), "replay": Prioritized(),
}  # fmt: skip
"""What the numbers need, to have any effect."""
CHOICES = {
    "action_noise": [OrnsteinUhlenbeckNoise(**{name: 0.5}) for name in ("sigma", "theta", "dt")],
    "replay": [Prioritized(alpha=1), Prioritized(beta=Linear(0, 0)), Prioritized(eps=1)],
}

NETWORKS = {"activation_fn": "elu", "layer_norm": True, "ortho_init": False, "dueling": True}
NETWORKS |= {"net_arch": [8], "encoder": modules.Encoder, "network": modules.Network}
NETWORKS |= {"lstm_hidden_size": 4, "n_quantiles": 3}
PROGRAMS = {
    "ppo": {"n_steps": 16, "batch_size": 24, "normalize_advantage": False, "vtrace": True},
    "a2c": {
        "n_steps": 16, "normalize_advantage": True, "vtrace": True, "use_rms_prop": False,
        "normalize_value": True, "use_sde": True,
    },
    "dqn": {"double": True, "buffer_size": 50, "n_steps": 3, "replay": "prioritized"},
    "td3": {"batch_size": 16, "train_freq": (1, "episode"), "action_noise": NormalNoise([0.1])},
    "sac": {"use_sde": True, "ent_coef": 0.1, "n_critics": 1},
}  # fmt: skip
"""A setting that is inherited, with all the code that reads it, is tried on one of its heirs."""
WITH_SDE = {"a2c": {"use_expln": True}, "sac": {"use_sde_at_warmup": True}}
ELSEWHERE = {"rms_prop_like_tf", "enable_critic_lstm", "heads"}
"""These are tested against SB3, on a task that needs memory, and on several tasks."""


@pytest.fixture(params=ALGORITHMS)
def algorithm(request):
    return SMALL[request.param]


def own(algorithm, settings):
    return {name: value for name, value in settings.items() if name in algorithm.names()}


def assert_effects(algorithm, changes):
    base = weights(algorithm, classic(algorithm))
    for setting, value in changes:
        changed = weights(algorithm, classic(algorithm), **{setting: value})
        assert np.isfinite(changed).all(), setting
        assert not np.array_equal(changed, base), setting


def test_no_setting_is_left_out(algorithm):
    tried = {*NUMBERS, *NETWORKS, *ELSEWHERE}.union(*PROGRAMS.values(), *WITH_SDE.values())
    assert set(algorithm.names()) <= tried


def test_each_number_has_an_effect_without_another_compilation(algorithm, monkeypatch):
    algorithm = dataclasses.replace(algorithm, **own(algorithm, SWITCHED_ON))
    changes = own(algorithm, NUMBERS)
    if isinstance(getattr(algorithm, "ent_coef", None), str):
        del changes["ent_coef"]
    choices = [(name, x) for name, each in own(algorithm, CHOICES).items() for x in each]
    monkeypatch.setattr(learner, "learn_compiled", Program(learner.learn, (0,), (2,)))
    assert_effects(algorithm, [*changes.items(), *choices])
    assert learner.learn_compiled._jitted._cache_size() == 1


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_setting_of_the_program_has_an_effect(name):
    assert_effects(SMALL[name], PROGRAMS[name].items())


@pytest.mark.parametrize("name", WITH_SDE)
def test_each_option_of_state_dependent_exploration_has_an_effect(name):
    algorithm = dataclasses.replace(SMALL[name], use_sde=True, log_std_init=0.5)
    assert_effects(algorithm, WITH_SDE[name].items())


def test_each_setting_of_the_networks_changes_the_first_values(algorithm):
    def values(**settings):
        with Agent(
            type(algorithm)(**settings), classic(algorithm), seed=0, backend="serial"
        ) as agent:
            return agent.value(
                np.linspace(-1, 1, 24).reshape(-1, 4 if isinstance(algorithm, DQN) else 3)
            )

    base = values()
    for setting, value in own(algorithm, NETWORKS).items():
        assert not np.allclose(values(**{setting: value}), base), setting
