import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import canter
from canter import ConfigError, Decision, EnvConfig, EnvError, Sampler, Trajectory
from tests import probes
from tests.probes import Constant, Counter
from tests.test_evaluation import ShortOrLong
from tests.test_policy import random_policy


class Ramp(gymnasium.Env):
    """Step k pays k and is seen as k + 1. The first episode terminates after step 2."""

    observation_space = Box(0, 100, (1,))
    action_space = Box(-1, 1, (1,))
    k = 0

    def reset(self, *, seed=None, options=None):
        return np.float32([self.k + 1]), {}

    def step(self, action):
        self.k += 1
        return np.float32([self.k + 1]), self.k, self.k == 2, False, {}


def test_a_segment_with_a_termination_gives_the_known_values():
    with Sampler(Ramp, value=lambda observations: 100 * observations) as sampler:
        segment = sampler.segment(4)
    parts = segment.split()
    assert [part.reward.tolist() for part in parts] == [[1, 2], [3, 4]]
    for compute, expected in [
        (lambda steps: steps.returns(), [3, 2, 7, 4]),
        (lambda steps: steps.returns(0.1), [1.2, 2, 3.4, 4]),
        (lambda steps: steps.returns(0.1, bootstrap=True), [1.2, 2, 8.4, 54]),
        (lambda steps: steps.td_errors(0.1), [-79, -198, -257, -346]),
        (lambda steps: steps.advantages(0.1, 0.5), [-88.9, -198, -274.3, -346]),
    ]:
        assert compute(segment)[:, 0] == pytest.approx(expected)
        assert np.concatenate(list(map(compute, parts))) == pytest.approx(expected)


def test_a_time_limit_bootstraps_from_the_final_observation():
    config = EnvConfig(Counter, kwargs={"length": 2, "reward": 1, "truncate": True})
    with Sampler(config, value=lambda observations: observations) as sampler:
        [episode] = sampler.trajectories(1)
    assert episode.returns(0.5, bootstrap=True) == pytest.approx([1.5 + 2.01 / 4, 1 + 2.01 / 2])


@pytest.mark.parametrize("backend", ["serial", "process"])
def test_segments_roll_on_from_call_to_call(backend):
    with Sampler(Counter, n_envs=2, backend=backend) as sampler:
        first, second = sampler.segment(2), sampler.segment(3)
    assert first.observation[:, 1, 0].tolist() == [0.01, 1.01]
    assert second.observation[:, 1, 0].tolist() == [2.01, 0.01, 1.01]
    assert second.successor[:, 1, 0].tolist() == [3.01, 1.01, 2.01]
    assert second.value is None
    assert second.log_prob is None


def test_trajectories_are_whole_and_do_not_favour_short_episodes():
    with Sampler(ShortOrLong, n_envs=16, seed=0, backend="serial") as sampler:
        sampler.segment(3)
        episodes = sampler.trajectories(101)
        assert sampler.segment(2).reward.tolist() == [[1] * 16] * 2
    assert len(episodes) == 101
    assert {len(episode) for episode in episodes} == {1, 50}
    assert all(episode.ended[-1] and episode.ended.sum() == 1 for episode in episodes)
    assert np.mean([len(episode) for episode in episodes]) == pytest.approx(25.5, abs=8)


@pytest.mark.parametrize("batched", [False, True])
def test_a_function_may_give_log_probabilities(batched):
    def act(observation):
        assert observation.shape == (2, 1) if batched else observation.shape == (1,)
        return Decision(observation / 10, -observation[..., 0])

    with Sampler(Counter, act, n_envs=2, batched=batched, backend="serial") as sampler:
        segment = sampler.segment(3)
    assert segment.action == pytest.approx(segment.observation / 10)
    assert segment.log_prob == pytest.approx(-segment.observation[..., 0])


def test_a_policy_on_nested_spaces_gives_the_log_probability_of_its_sample():
    spaces = probes.every_observation(), probes.every_action()
    policy = random_policy(*spaces)
    runs = []
    for _ in range(2):
        with Sampler(lambda: probes.Sampled(*spaces), policy, seed=3) as sampler:
            runs.append(sampler.segment(20).of_env(0))
    steps = runs[0]
    output, _ = policy.output(policy.actor.preprocessor.layout.split(steps.observation))
    expected = policy.actor.log_prob(policy.weights, output, steps.sample)
    assert steps.log_prob == pytest.approx(expected, rel=1e-4)
    assert steps.action["nested"][0].shape == (20, 2, 1)
    assert (runs[1].sample == steps.sample).all()


def test_an_agent_gives_its_values():
    with canter.Agent(canter.PPO(), Counter, seed=0) as agent, Sampler(Counter, agent) as sampler:
        [episode] = sampler.trajectories(1)
        assert episode.value == pytest.approx(agent.value(episode.observation))
        assert episode.log_prob.shape == (3,)


def test_errors_say_what_is_missing():
    steps = Trajectory(reward=np.ones(2), terminated=np.zeros(2, bool), truncated=np.zeros(2, bool))
    with pytest.raises(ConfigError, match="no values"):
        steps.td_errors(0.9)
    with (
        Sampler(lambda: Constant(length=-1)) as sampler,
        pytest.raises(EnvError, match="after 9 steps"),
    ):
        sampler.trajectories(1, max_steps=9)
