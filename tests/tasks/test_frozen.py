import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import canter
from canter import Agent, CheckpointError, ConfigError, EnvConfig, tasks
from tests.algorithms.small import SMALL, classic
from tests.probes import Constant, Sampled

pytestmark = pytest.mark.usefixtures("quick_compilation")


def frozen(name="ppo", env="Pendulum-v1", steps=0, **settings):
    with Agent(SMALL[name], env, seed=1, backend="serial", **settings) as agent:
        return agent.learn(steps).freeze()


@pytest.mark.parametrize(
    ("name", "settings", "steps"),
    [
        ("ppo", {"normalize_value": True}, 64),
        ("dqn", {"dueling": True}, 0),
        ("td3", {}, 0),
        ("tqc", {}, 0),
    ],
)
def test_a_frozen_policy_has_its_agents_values(name, settings, steps, tmp_path):
    picture = gymnasium.spaces.Dict(eye=Box(0, 255, (6, 6, 1), np.uint8), ear=Box(-1, 1, (2,)))
    env = classic(SMALL[name]) if name != "td3" else lambda: Sampled(picture, Box(-1, 1, (1,)))
    with Agent(SMALL[name], env, seed=0, backend="serial", normalize=True, **settings) as agent:
        agent.learn(steps).freeze().save(tmp_path / "frozen.safetensors")
    policy = canter.load_policy(tmp_path / "frozen.safetensors")
    observations = gymnasium.vector.utils.batch_space(policy.observation_space, 5).sample()
    np.testing.assert_allclose(
        policy.value(observations), agent.value(observations), rtol=1e-4, atol=1e-5
    )
    with pytest.raises(ConfigError, match="has no critic"):
        agent.policy.value(observations)


@pytest.mark.parametrize(("name", "backend"), [("ppo", "compiled"), ("sac", "serial")])
def test_advisers_stay_bit_identical_and_the_result_needs_no_other_file(name, backend, tmp_path):
    advisers = [frozen(steps=64, normalize=True), frozen("td3")]
    advisers[0].save(first := tmp_path / "first.safetensors")
    options = {"seed": 0, "backend": backend, "normalize": True, "steps": 256}
    with Agent(SMALL[name], "Pendulum-v1", advisers=[first, advisers[1]], **options) as agent:
        agent.learn(128).save(tmp_path / "run")
        agent.learn()
    first.unlink()
    with pytest.raises(CheckpointError, match="advisers cannot change"):
        Agent.resume(tmp_path / "run", advisers=advisers[::-1])
    with Agent.resume(tmp_path / "run") as resumed:
        resumed.learn()
    policy = canter.load_policy((tmp_path / "run/policy.safetensors").rename(tmp_path / "alone"))
    np.testing.assert_equal(policy.weights, agent.policy.weights)
    np.testing.assert_equal(
        [x.weights for x in policy.actor.preprocessor.advisers], [x.weights for x in advisers]
    )
    observation = np.float32([[1, 0, 2]])
    values = [each.value(observation)[0] for each in advisers]
    wanted = [
        [each(observation)[0, 0] / 2, np.sign(v) * np.log1p(abs(v))]
        for each, v in zip(advisers, values, strict=True)
    ]
    np.testing.assert_allclose(
        policy.actor.preprocessor(policy.weights, (observation,))[1][0], np.ravel(wanted), atol=1e-5
    )
    assert policy(observation) == agent.policy(observation)
    canter.export_onnx(policy, tmp_path / "policy.onnx")


def test_advice_on_discrete_actions_is_their_probabilities(tmp_path):
    advisers = [frozen(env="CartPole-v1", ortho_init=False), frozen("dqn", "CartPole-v1")]
    with Agent(SMALL["dqn"], "CartPole-v1", advisers=advisers, backend="serial") as agent:
        observation, policy = np.float32([[1, 2, 0.1, -3]]), agent.policy
    advice = policy.actor.preprocessor(policy.weights, (observation,))[1].reshape(2, 3)
    wanted = [each.distribution(observation[0]).probabilities for each in advisers]
    np.testing.assert_allclose(advice[:, :2], wanted, atol=1e-6)
    canter.export_onnx(policy, tmp_path / "policy.onnx")
    with pytest.raises(ConfigError, match="an adviser observes"):
        Agent("ppo", "Acrobot-v1", advisers=advisers)


def test_a_hand_over_pays_the_value_of_the_time_left_and_evaluation_plays_on():
    base = EnvConfig(Constant, kwargs={"length": 99}, max_episode_steps=10)
    policy, calls = frozen(env=base), []
    options = {"policy": policy, "region": lambda _: calls.append(1) or len(calls) % 4 == 0}
    env = dataclasses.replace(base, wrappers=[(tasks.HandOver, options)])
    with canter.Sampler(env, backend="serial") as sampler:
        [episode] = sampler.trajectories(1)
    assert episode.reward == pytest.approx([1, 1, 1, 1 + 0.6 * policy.value([1.0])])
    assert (episode.terminated[-1], policy.value([1.0]) != 0) == (True, True)
    assert canter.evaluate(policy, env, 1, backend="serial").mean == 10
