"""A small goal env, on which to try goal tools and skills."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from canter.envs.monitor import SUCCESS
from canter.envs.wrappers import ResetResult, StepResult
from canter.spaces import ACHIEVED, DESIRED

_NEAR = 0.1


class PointMass(gymnasium.Env[Any, Any]):
    """A mass with drag is pushed about a plane. Each step away from the goal pays -1."""

    def __init__(self) -> None:
        plane = Box(-np.inf, np.inf, (2,))
        self.observation_space = Dict({"observation": plane, ACHIEVED: plane, DESIRED: plane})
        self.action_space = Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        self.velocity = np.zeros(2)
        return self._observe(), {}

    def step(self, action: Any) -> StepResult:
        self.velocity = 0.5 * self.velocity + 0.05 * np.clip(action, -1, 1)
        self.position = self.position + self.velocity
        reward = float(self.compute_reward(self.position, self.goal, {}))
        return self._observe(), reward, False, False, {SUCCESS: reward == 0}

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        return (np.linalg.norm(achieved - desired, axis=-1) < _NEAR) - 1.0

    def _observe(self) -> dict[str, np.ndarray]:
        parts = {"observation": self.velocity, ACHIEVED: self.position, DESIRED: self.goal}
        return {key: np.float32(value) for key, value in parts.items()}  # type: ignore[misc]
