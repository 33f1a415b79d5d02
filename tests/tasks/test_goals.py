import gymnasium
import numpy as np
import pytest

import canter
from canter import Agent, ConfigError, EnvConfig, tasks
from canter.envs.goals import Goals
from canter.tasks.skills import skill_reward

ENV = "canter/PointMass-v0"


def toward(observation):
    return 5 * (observation["desired_goal"] - observation["achieved_goal"])


def test_shifted_rewards_and_early_endings_reach_hindsight_too():
    env = EnvConfig(ENV, wrappers=[(tasks.GoalTools, {"shift": True, "end_on_success": True})])
    with canter.Sampler(env, toward, seed=0) as sampler:
        [episode] = sampler.trajectories(1)
    assert episode.reward.tolist() == [0] * (len(episode) - 1) + [1]
    assert episode.terminated[-1]
    result = canter.evaluate(toward, env, 3, seed=0)
    assert (result.success_rate, result.returns.tolist()) == (1, (1 - result.lengths).tolist())
    with canter.make_vec(env) as envs:
        goals = Goals(envs, env)
        np.testing.assert_equal(goals(np.zeros((2, 2)), np.eye(2) * [0, 1]), ([1, 0], [1, 0]))


def test_success_is_that_of_the_last_step():
    def through(observation):
        return (
            observation["observation"] * 99
            if observation["observation"].any()
            else toward(observation) / 9
        )

    env = EnvConfig(ENV, wrappers=[tasks.GoalTools])
    result = canter.evaluate(through, env, 30, seed=0)
    assert result.returns.max() > -50
    assert result.success_rate == 0


def test_relative_goals_are_clipped_and_cannot_be_relabelled():
    env = tasks.GoalTools(gymnasium.make(ENV), relative=True, clip=0.5)
    observation, inner = env.reset(seed=0)[0], env.unwrapped
    assert observation in env.observation_space
    np.testing.assert_allclose(
        observation["relative_goal"], (inner.goal - inner.position).clip(-0.5, 0.5), atol=1e-6
    )
    with pytest.raises(ConfigError, match="hindsight replay needs"):
        Agent(canter.SAC(replay="hindsight"), env)


def test_the_skill_reward_has_the_known_values():
    assert skill_reward(np.zeros(2), np.zeros(2)) == pytest.approx(2.3979, abs=1e-4)
    assert skill_reward(np.ones(2), np.ones(2)) == pytest.approx(2.3979 + 1 / 1.1, abs=1e-4)
    assert skill_reward(np.zeros(2), np.full(2, 9.0)) == -100


def test_a_skill_lasts_as_long_as_asked_and_is_standard_normal():
    env = tasks.Skills(gymnasium.make(ENV).unwrapped, skill_steps=4)
    env.reset(seed=0)
    skills = np.unique([env.step(np.ones(2))[0]["skill"] for _ in range(4000)], axis=0)
    assert len(skills) == pytest.approx(1000, rel=0.1)
    assert (skills.mean(), skills.std()) == pytest.approx((0, 1), abs=0.06)
    assert env.scale == pytest.approx([0.05, 0.05], abs=0.001)


def test_skills_reach_goals_from_the_saved_policy_alone(tmp_path):
    env, algorithm = (
        EnvConfig(ENV, wrappers=[tasks.Skills]),
        canter.PPO(n_steps=128, gamma=0.5, learning_rate=1e-3),
    )
    with Agent(
        algorithm, env, seed=0, n_envs=4, normalize=True, backend="serial", steps=8000
    ) as agent:
        agent.learn(7000).save(tmp_path)
        agent.learn()
    with Agent.resume(tmp_path) as resumed:
        resumed.learn()
    policy = canter.load_policy(tmp_path / "policy.safetensors")
    np.testing.assert_equal(policy.weights, agent.policy.weights)
    assert policy.origin["notes"] == agent.policy.origin["notes"]
    assert canter.evaluate(tasks.goal_seeker(policy), ENV, 30, seed=0).success_rate >= 0.9
