"""The arrays through which blocks of envs take actions and give results."""

import math
import mmap
import os
import tempfile

import numpy as np

from canter.spaces import Layout

_CACHE_LINE = 64


def anonymous_file() -> int:
    """A descriptor of memory to share. It has no name, so not even `kill -9` can leak it."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("canter")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Buffers:
    """One row per env. Every process that maps the descriptor sees the same rows."""

    def __init__(self, observations: Layout, actions: Layout, n_envs: int, descriptor: int) -> None:
        observed = list(zip(observations.shapes, observations.dtypes, strict=True))
        acted = list(zip(actions.shapes, actions.dtypes, strict=True))
        rows = [*observed, *observed, *acted, ((), np.dtype(float)), *[((), np.dtype(bool))] * 2]
        rows.append(((_CACHE_LINE // 8,), np.dtype(np.int64)))
        offsets = [0]
        for shape, dtype in rows:
            lines = -(-n_envs * math.prod(shape) * dtype.itemsize // _CACHE_LINE)
            offsets.append(offsets[-1] + lines * _CACHE_LINE)
        if os.fstat(descriptor).st_size == 0:
            os.ftruncate(descriptor, offsets[-1])
        memory = mmap.mmap(descriptor, offsets[-1])
        arrays = (
            np.ndarray((n_envs, *shape), dtype, memory, offset)
            for (shape, dtype), offset in zip(rows, offsets, strict=False)
        )
        self.observation = tuple(next(arrays) for _ in observed)
        self.final_observation = tuple(next(arrays) for _ in observed)
        self.action = tuple(next(arrays) for _ in acted)
        self.reward, self.terminated, self.truncated, self._positions = arrays
        flags = self.reward, self.terminated, self.truncated
        self.results = (*self.observation, *self.final_observation, *flags)
        """All that a block writes."""

    def position(self, block: range) -> np.ndarray:
        """Which env the block is running, and at what step: to name if the block falls silent."""
        return self._positions[block.start, :2]
