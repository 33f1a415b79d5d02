import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

from canter import EnvConfig
from canter.envs.build import Recipe
from canter.envs.check.findings import check
from canter.envs.check.speeds import Speed, recommend
from tests.probes import Constant, Counter, Faulty


class LateNoise(Constant):
    """Gymnasium's checker takes one step, and would not see this."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + (self.t == 4) * np.random.default_rng().random(), *rest


class Escapes(Constant):
    def step(self, action):
        observation, *rest = super().step(action)
        return observation * (9 if self.t == 4 else 1), *rest


class Unbounded(Constant):
    action_space = Box(-np.inf, np.inf, (1,))


class Unseeded(Constant):
    def reset(self, *, seed=None, options=None):
        return super().reset()


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Taxi-v4", "LunarLander-v3"])
def test_sound_envs_have_no_findings(env):
    assert check(Recipe(EnvConfig(env)))[1] == []


@pytest.mark.parametrize(
    ("env", "serious", "text"),
    [
        (LateNoise, True, "differ at step 4"),
        (Escapes, True, "outside its space at step 4"),
        (lambda: Faulty("nan observation"), True, "step 3: the observation holds NaN"),
        (Unseeded, True, "Gymnasium's checker"),
        (lambda: gymnasium.wrappers.NormalizeReward(Constant()), True, "NormalizeReward keeps"),
        (Counter, False, "share an object"),
        (Unbounded, False, "actions are unbounded"),
    ],
)
def test_what_silently_harms_training_is_found(env, serious, text):
    _, findings = check(Recipe(EnvConfig(env, max_episode_steps=10)))
    assert [finding.serious for finding in findings if text in finding.text] == [serious]


def test_a_missing_time_limit_is_a_warning():
    traits, [finding] = check(Recipe(EnvConfig(Constant)))
    assert traits.time_limit is None
    assert not finding.serious
    assert "no time limit (200 episodes ended in 1,000" in finding.text


def test_the_fewest_envs_near_the_best_speed_are_recommended():
    speeds = [
        Speed("serial", 1, 50),
        Speed("serial", 8, 91),
        Speed("process", 8, 95),
        Speed("process", 16, 100),
    ]
    assert recommend(speeds) == speeds[2]
