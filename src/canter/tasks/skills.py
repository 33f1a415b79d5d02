"""Skills that move toward goals, learned without the env's reward (after Sharma et al., 2020)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from canter.envs.monitor import SUCCESS
from canter.envs.wrappers import Env, ResetResult, StepResult, TaskScore
from canter.errors import ConfigError
from canter.settings import Count, checked
from canter.spaces import ACHIEVED, DESIRED
from canter.tasks.goals import goal_space, without_goals

SKILL, SCALE = "skill", "skill_scale"
_VARIANCE, _LEAST_REWARD = 0.1, -100.0


def skill_reward(change: np.ndarray, skill: np.ndarray) -> float:
    """How much likelier the change is under this skill than under a random one, as a log."""

    def log_density(offset: np.ndarray, variance: float) -> float:
        return -0.5 * (float(offset @ offset) / variance + offset.size * math.log(variance))

    return max(
        _LEAST_REWARD, log_density(change - skill, _VARIANCE) - log_density(change, 1 + _VARIANCE)
    )


class Skills(TaskScore):
    """A skill takes the place of the goals, and the reward and the score are for following it.

    It is drawn anew at each reset, and after a step with probability 1 / `skill_steps`.
    """

    def __init__(self, env: Env, skill_steps: int = 10) -> None:
        super().__init__(env)
        size = math.prod(goal_space(env, "Skills").shape)
        self._chance = 1 / checked("skill_steps", skill_steps, Count)
        others = without_goals(env.observation_space)
        self.observation_space = Dict([*others.items(), (SKILL, Box(-np.inf, np.inf, (size,)))])
        self._statistics = np.zeros((4, size))
        """The count, the sum, the sum of squares and the largest size of the changes."""
        self._rng = np.random.default_rng()

    @property
    def scale(self) -> np.ndarray:
        count, total, squares, largest = self._statistics
        count = np.maximum(count, 1)
        deviation = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
        return np.where(largest > 0, (deviation + largest) / 2, 1.0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        observation, info = super().reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])
        self._gap, self._skill = _gap(observation), self._draw()
        return without_goals(observation) | {SKILL: self._skill.copy()}, info

    def step(self, action: Any) -> StepResult:
        observation, _, terminated, truncated, info = self.env.step(action)
        before, self._gap = self._gap, _gap(observation)
        change = before - self._gap
        self._statistics[:3] += change ** np.arange(3)[:, None]
        self._statistics[3] = np.maximum(self._statistics[3], abs(change))
        self.score_so_far += (reward := skill_reward(change / self.scale, self._skill))
        if self._rng.random() < self._chance:
            self._skill = self._draw()
        info = {key: value for key, value in info.items() if key != SUCCESS}
        observation = without_goals(observation) | {SKILL: self._skill.copy()}
        return observation, reward, terminated, truncated, info

    def _draw(self) -> np.ndarray:
        return self._rng.standard_normal(self._statistics.shape[1], np.float32)

    def get_policy_notes(self) -> dict[str, np.ndarray]:
        return {SCALE: self.scale}

    def get_lasting_state(self) -> np.ndarray:
        return self._statistics

    def set_lasting_state(self, statistics: np.ndarray) -> None:
        self._statistics = np.array(statistics)


def _gap(observation: Any) -> np.ndarray:
    return np.subtract(observation[DESIRED], observation[ACHIEVED], dtype=float).ravel()


def goal_seeker(policy: Any) -> Callable[[Any], Any]:
    """From a policy that was trained under `Skills`, a function that acts on the goal env itself.

    It takes the skill nearest the normalised gap, among those as short as most that were drawn.
    """
    if SCALE not in (notes := getattr(policy, "origin", {}).get("notes", {})):
        raise ConfigError("goal_seeker takes a policy that was trained under tasks.Skills.")
    scale = np.array(notes[SCALE])
    longest = len(scale) ** 0.5 + 0.5

    def act(observation: Any) -> Any:
        skill = _gap(observation) / scale
        skill *= longest / max(longest, float(np.linalg.norm(skill)))
        return policy(without_goals(observation) | {SKILL: skill})

    return act
