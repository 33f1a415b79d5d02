"""The actions of the episodes under way, by which a checkpoint brings Python envs back."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from canter.envs.monitor import Episode

MAX_STEPS, _MAX_NUMBERS = 100_000, 2**25
"""Limits of what is kept, for each env and over all. A longer episode cannot be brought back."""


class Journal:
    """Steps are counted for one env, from the start of the run."""

    def __init__(self, tick: int, began: Sequence[int], actions: np.ndarray | None = None) -> None:
        """`actions`, as (time, env, element), are those that end at `tick`."""
        self._began, self._end = list(began), tick
        self._rollouts = collections.deque([] if actions is None else [actions])
        self._start = tick - sum(map(len, self._rollouts))

    def add(self, actions: np.ndarray) -> None:
        self._rollouts.append(actions)
        self._end += len(actions)

    def forget(self, ended: Iterable[Episode]) -> None:
        """Drop what only finished episodes needed."""
        for episode in ended:
            self._began[episode.env] += episode.length
        rollouts = self._rollouts
        if rollouts:
            longest = min(MAX_STEPS, _MAX_NUMBERS // max(1, rollouts[0][0].size))
            needed = max(min(self._began), self._end - longest)
            while rollouts and self._start + len(rollouts[0]) <= needed:
                self._start += len(rollouts.popleft())

    def actions(self) -> np.ndarray | None:
        return np.concatenate(self._rollouts) if self._rollouts else None
