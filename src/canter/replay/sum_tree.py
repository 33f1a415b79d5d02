"""Priorities, in a tree from which one can be drawn in proportion to its size."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from canter.arrays import Array

_FAN = 32
"""Wide nodes make few levels, and each level is one small operation for a whole batch."""


class SumTree(NamedTuple):
    levels: tuple[Array, ...]
    """From the leaves up, each of shape (nodes, fan): the sums under each node's children."""
    highest: Array
    """The highest priority yet."""

    @classmethod
    def empty(cls, size: int) -> "SumTree":
        levels: list[np.ndarray] = []
        while size > 1 or not levels:
            levels.append(np.zeros((size := -(-size // _FAN), _FAN), np.float32))
        return cls(tuple(levels), np.ones((), np.float32))

    @property
    def nowhere(self) -> int:
        """An index that `set` ignores."""
        return _FAN ** len(self.levels)

    def set(self, index: Array, priority: Array) -> "SumTree":
        """Sums are taken afresh, so rounding errors do not build up."""
        levels, highest = [], jnp.maximum(self.highest, priority.max())
        for level in self.levels:
            index, child = index // _FAN, index % _FAN
            levels.append(level.at[index, child].set(priority, mode="drop"))
            priority = levels[-1].at[index].get(mode="clip").sum(axis=1)
        return SumTree(tuple(levels), highest)

    def find(self, fraction: Array) -> tuple[Array, Array]:
        """The leaves these fractions of the way through the total, and their priorities."""
        index, rest = jnp.zeros(len(fraction), jnp.int32), fraction * self.levels[-1].sum()
        earlier, children = np.triu(np.ones((_FAN, _FAN), np.float32), 1), jnp.arange(_FAN)
        for level in reversed(self.levels):
            sums = level.at[index].get(mode="promise_in_bounds")
            starts = jnp.dot(sums, earlier, precision="highest")
            child = jnp.where((starts <= rest[:, None]) & (sums > 0), children, 0).max(axis=1)
            rest -= jnp.take_along_axis(starts, child[:, None], 1, mode="promise_in_bounds")[:, 0]
            index = (index * _FAN + child).astype(jnp.int32)
        return index, self.levels[0].at[index // _FAN, index % _FAN].get(mode="promise_in_bounds")
