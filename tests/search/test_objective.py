import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import canter
from canter import ConfigError
from canter.search import Objective
from tests.probes import Doors, Sampled, every_action, every_observation


class Line(gymnasium.Env):
    """It observes (1, 2), pays the action, and lasts as many steps as a draw from 1 to 5."""

    observation_space, action_space = Box(-9, 9, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, 6)
        return np.float32([1, 2]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([1, 2]), float(action[0]), self.left == 0, False, {}


def test_candidates_of_a_round_meet_the_same_episodes_whatever_the_backend():
    x = np.array([[0.1, 0.2], [0.0, 0.125], [3.0, 0.0], [-0.1, 0.0]])
    results = []
    for options in ({"backend": "serial", "n_envs": 5}, {"backend": "process"}):
        with Objective(Line, normalize=False, seed=0, **options) as objective:
            results.append([objective(x, round) for round in range(4)])
            assert objective(x[1]) == results[-1][0][1]
    np.testing.assert_array_equal(*results)
    lengths = np.array(results[0]) / [0.5, 0.25, 1, -0.1]
    np.testing.assert_allclose(lengths, lengths[:, :1].repeat(4, axis=1), rtol=1e-6)
    assert len(set(lengths[:, 0])) > 1


@pytest.mark.parametrize("backend", ["serial", "compiled"])
def test_a_candidate_scores_what_its_policy_does(backend):
    settings = {"net_arch": [3], "bias": True, "episodes": 40, "backend": backend, "seed": 0}
    with Objective("CartPole-v1", **settings) as objective:
        assert objective.dims == 4 * 3 + 3 + 3 * 2 + 2
        x = np.random.default_rng(0).uniform(objective.lower, objective.upper, (6, objective.dims))
        own = [canter.evaluate(objective.policy(each), "CartPole-v1", 40, seed=0) for each in x]
        for score, result in zip(objective(x), own, strict=True):
            assert score == pytest.approx(result.mean, abs=result.std + 0.5)
        spread = 1 / objective.policy(x[0]).weights["normalizer.0.scale"]
        assert 0.02 < spread[2] < 0.2  # The pole falls at 0.21.


def test_any_spaces_and_masks_work():
    env = canter.EnvConfig(
        lambda: Sampled(every_observation(), every_action()), max_episode_steps=3
    )
    for source in (env, Doors):
        with Objective(source, seed=0, backend="serial") as objective:
            assert np.isfinite(objective(objective.upper * np.linspace(-1, 1, objective.dims)))


def test_fetch_reach_has_52_parameters():
    pytest.importorskip("gymnasium_robotics")
    env = canter.EnvConfig("FetchReachDense-v4", filter_keys=["observation", "desired_goal"])
    objective = Objective(env)
    assert (objective.dims, objective.lower.max(), objective.upper.min()) == (52, -1, 1)


@pytest.mark.parametrize("x", [[1.0], [1.0, np.nan], np.zeros((0, 2)), np.zeros((1, 1, 2))])
def test_a_bad_candidate_is_refused(x):
    with pytest.raises(ConfigError, match="is 2 finite numbers"):
        Objective(Line)(x)
