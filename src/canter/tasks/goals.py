"""Common changes to goal envs."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from canter.envs.monitor import SUCCESS
from canter.envs.wrappers import Env, ResetResult, StepResult, Wrapper, scored
from canter.errors import ConfigError
from canter.settings import Positive, checked
from canter.spaces import ACHIEVED, DESIRED

RELATIVE = "relative_goal"


def goal_space(env: Env, needed_by: str) -> Box:
    space = env.observation_space
    goals = [space.get(key) if isinstance(space, Dict) else None for key in (ACHIEVED, DESIRED)]
    if not (
        isinstance(goals[0], Box) and isinstance(goals[1], Box) and goals[0].shape == goals[1].shape
    ):
        raise ConfigError(f"{needed_by} needs {ACHIEVED!r} and {DESIRED!r} in a Dict, not {space}.")
    return goals[0]


def without_goals(observation: Any) -> dict[str, Any]:
    """Of a Dict space too."""
    return {key: value for key, value in observation.items() if key not in (ACHIEVED, DESIRED)}


class GoalTools(Wrapper):
    """`compute_reward` and `compute_terminated` follow these changes, so hindsight replay does.

    Args:
        shift: Add 1 to each reward, which turns -1 and 0 into 0 and 1. Scores stay raw.
        end_on_success: Terminate at the first step that reaches the goal.
        clip: Keep every number of the observation within this. 200 is usual.
        relative: Replace the two goals by `relative_goal`, the desired less the achieved.
        success_reward: For an env that reports no success, the least reward of a reached goal.
    """

    def __init__(
        self,
        env: Env,
        shift: bool = False,
        end_on_success: bool = False,
        clip: float | None = None,
        relative: bool = False,
        success_reward: float = 0.0,
    ) -> None:
        super().__init__(scored(env))
        goal, space = goal_space(env, "GoalTools"), dict(env.observation_space)  # type: ignore[call-overload]
        self._shift, self._ends, self._relative = shift, end_on_success, relative
        self._limit, self._least = checked("clip", clip, Positive | None), success_reward
        if relative:
            space = without_goals(space) | {RELATIVE: Box(-np.inf, np.inf, goal.shape, np.float64)}
        floats = [k for k, x in space.items() if isinstance(x, Box) and x.low.dtype.kind == "f"]
        self._clipped = floats if self._limit else []
        for key in self._clipped:
            bounds = np.clip([space[key].low, space[key].high], -self._limit, self._limit)
            space[key] = Box(*bounds, dtype=space[key].dtype)
        self.observation_space = Dict(list(space.items()))
        if end_on_success:
            self.compute_terminated = self._reached

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._shown(observation), info

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        success = info.get(SUCCESS, info.get("success"))
        if success is None:
            success = self._reached(observation[ACHIEVED], observation[DESIRED], info)
        terminated, info = (
            terminated or (self._ends and bool(success)),
            {**info, SUCCESS: bool(success)},
        )
        return self._shown(observation), float(reward) + self._shift, terminated, truncated, info

    def _shown(self, observation: Any) -> Any:
        if self._relative:
            gap = np.subtract(observation[DESIRED], observation[ACHIEVED], dtype=np.float64)
            observation = without_goals(observation) | {RELATIVE: gap}
        return {
            **observation,
            **{k: np.clip(observation[k], -self._limit, self._limit) for k in self._clipped},
        }

    def _reached(self, achieved: Any, desired: Any, info: Any) -> Any:
        if self.env.has_wrapper_attr("_is_success"):  # As Gymnasium-Robotics' arms and hands have.
            return self.env.get_wrapper_attr("_is_success")(achieved, desired) > 0
        return self.env.get_wrapper_attr("compute_reward")(achieved, desired, info) >= self._least

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        return self.env.get_wrapper_attr("compute_reward")(achieved, desired, info) + self._shift
