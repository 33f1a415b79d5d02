import numpy as np
import pytest

import canter
from canter import Agent, ConfigError, EnvConfig, Linear, Policy
from tests.algorithms.small import SMALL, classic

pytestmark = pytest.mark.usefixtures("quick_compilation")
REWARDS = {"observations": False, "rewards": True}
COMMON = {"seed": 0, "n_envs": 2, "backend": "serial"}


@pytest.mark.parametrize(
    ("name", "settings", "successors"),
    [
        ("ppo", {}, [{"normalize": False}, {"normalize_value": True}]),
        ("a2c", {"normalize_value": True}, [{"normalize_value": False}]),
        ("dqn", {"dueling": True, "robust_normalize": True}, [{"normalize": False}]),
        ("td3", {}, [{"normalize": False}]),
    ],
)
def test_values_carry_over_in_the_envs_units(name, settings, successors, tmp_path):
    algorithm, env = SMALL[name], EnvConfig(classic(SMALL[name]), reward_scale=100)
    settings = COMMON | {"normalize": REWARDS} | settings
    with Agent(algorithm, env, **settings) as source:
        source.learn(256).freeze().save(tmp_path / "frozen.safetensors")
    frozen = canter.load_policy(tmp_path / "frozen.safetensors")
    observations = np.random.default_rng(0).normal(size=(5, *frozen.observation_space.shape))
    expected = source.value(observations)
    settings |= {"start_from": frozen, "learning_rate": Linear(0, 0, 1)}
    for changes in successors:
        with Agent(algorithm, env, **settings | changes) as agent:
            np.testing.assert_allclose(agent.value(observations), expected, rtol=1e-3)
    with Agent(algorithm, env, **settings) as agent:
        np.testing.assert_allclose(agent.learn(128).value(observations), expected, rtol=0.01)


def test_a_policy_without_statistics_of_returns_gives_its_values_too():
    with Agent(SMALL["ppo"], "Pendulum-v1", normalize=REWARDS, **COMMON) as source:
        frozen = source.learn(64).freeze()
    bare, wrong = (Policy(frozen.actor, frozen.weights, x) for x in ({}, {"returns": {"mean": 0}}))
    with Agent("ppo", "Pendulum-v1", normalize=REWARDS, start_from=bare) as agent:
        assert agent.value([1, 0, 0]) == pytest.approx(source.value([1, 0, 0]), rel=1e-4)
    with pytest.raises(ConfigError, match="statistics of returns"):
        Agent("ppo", "Pendulum-v1", normalize=REWARDS, start_from=wrong)


def test_a_critic_in_unknown_units_leaves_the_scale_of_rewards_to_be_learned():
    with Agent(SMALL["ppo"], "Pendulum-v1") as source:
        frozen = source.freeze()
    imported = Policy(frozen.actor, frozen.weights, {})
    with Agent(SMALL["ppo"], "Pendulum-v1", normalize=REWARDS, start_from=imported) as agent:
        assert agent.get_state()["normalizer.returns.count"] == 0


def test_a_preset_leaves_rewards_raw_for_a_critic_that_learned_from_raw_ones():
    with Agent(SMALL["ppo"], "tests.probes:Constant") as source:
        frozen = source.freeze()
    for policy, scaled in ((frozen, False), (source.policy, True)):
        with Agent("ppo", "tests.probes:Constant", start_from=policy) as agent:
            assert ("normalizer.returns.mean" in agent.get_state()) == scaled
