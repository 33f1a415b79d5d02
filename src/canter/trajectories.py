"""Collected experience for people who write their own algorithms, and its returns."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from canter import returns
from canter.errors import ConfigError


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Trajectory:
    """Consecutive steps, along the first axis of every array.

    A segment of several envs has the env as its second axis, and may hold many episodes; every
    sum below stops at an episode's end. Observations and actions are nested as their spaces are.
    """

    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    observation: Any = None
    action: Any = None
    """As the env received it."""
    action_mask: np.ndarray | None = None
    """Of each observation, if the actor keeps to masks."""
    successor: Any = None
    """Where each action led. At an episode's end, that is its final observation."""
    sample: np.ndarray | None = None
    """What a `Policy` drew, before clipping and rescaling."""
    log_prob: np.ndarray | None = None
    value: np.ndarray | None = None
    next_value: np.ndarray | None = None
    """The value of each successor."""
    valid: np.ndarray | None = None
    """False for a step that an env spent on a reset. None if the vector env has no such steps."""

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def returns(self, gamma: float = 1.0, *, bootstrap: bool = False) -> np.ndarray:
        """The discounted sum of rewards from each step on.

        With `bootstrap`, the value of what follows is added wherever the steps stop without a
        termination: at a time limit, and at the end of the segment.
        """
        if bootstrap:
            return self.advantages(gamma, 1.0) + self.value
        return returns.discounted_sums(np.asarray(self.reward, float), self.ended, gamma)

    def td_errors(self, gamma: float) -> np.ndarray:
        return self.advantages(gamma, 0.0)

    def advantages(self, gamma: float, gae_lambda: float) -> np.ndarray:
        """Generalised advantage estimates."""
        if self.value is None or self.next_value is None:
            raise ConfigError("these steps have no values. Give the Sampler an agent or `value`.")
        reward, ends = np.asarray(self.reward, float), (self.terminated, self.truncated)
        return returns.gae(reward, self.value, self.next_value, *ends, gamma, gae_lambda)

    def of_env(self, env: int) -> "Trajectory":
        """One env's steps out of a segment of several."""
        return self._map(lambda array: array[:, env])

    def split(self) -> list["Trajectory"]:
        """One trajectory for each episode or part of one, env by env."""
        if self.reward.ndim > 1:
            return [
                part for env in range(self.reward.shape[1]) for part in self.of_env(env).split()
            ]
        if self.valid is not None:
            return dataclasses.replace(self[self.valid], valid=None).split()
        edges = sorted({0, len(self), *(np.flatnonzero(self.ended) + 1).tolist()})
        return [self[start:stop] for start, stop in itertools.pairwise(edges)]

    def __getitem__(self, steps: slice | np.ndarray) -> "Trajectory":
        return self._map(lambda array: array[steps])

    def _map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Trajectory":
        def apply(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: apply(item) for key, item in value.items()}
            if isinstance(value, tuple):
                return tuple(map(apply, value))
            return None if value is None else function(value)

        return Trajectory(**apply(vars(self)))
