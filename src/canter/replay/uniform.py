"""Uniform replay: a ring of raw transitions for each env."""

import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.arrays import Array, Leaves, PerEnv
from canter.errors import ConfigError
from canter.experience import Rollout
from canter.spaces import Layout


class Transition(NamedTuple):
    observation: Leaves
    action: Array
    reward: Array
    terminated: Array
    successor: Leaves


class Replay(NamedTuple):
    rows: Transition
    """Every array starts with the axes (slot, env)."""
    cursor: PerEnv
    size: PerEnv

    @classmethod
    def empty(cls, capacity: int, n_envs: int, observations: Layout, action_size: int) -> "Replay":
        """Room for `capacity` transitions over all envs."""

        def column(shape: tuple[int, ...], dtype: type | np.dtype) -> np.ndarray:
            return np.broadcast_to(
                np.zeros((), dtype), (max(1, capacity // n_envs), n_envs, *shape)
            )

        observation = tuple(map(column, observations.shapes, observations.learner_dtypes))
        action = column((action_size,), np.float32)
        rows = Transition(
            observation, action, column((), np.float32), column((), bool), observation
        )
        _require_memory(sum(array.nbytes for array in jax.tree.leaves(rows)), capacity)
        return cls(rows, np.zeros(n_envs, np.int32), np.zeros(n_envs, np.int32))

    def add(self, rollout: Rollout) -> "Replay":
        slots, n_envs = self.rows.reward.shape
        new = Transition(*(getattr(rollout, name) for name in Transition._fields))
        if rollout.valid is None:
            order = jnp.arange(1, len(rollout.reward) + 1, dtype=jnp.int32)[:, None]
            valid: Array = True
        else:
            valid, order = rollout.valid, jnp.cumsum(rollout.valid, axis=0, dtype=jnp.int32)
        kept = valid & (order > order[-1] - slots)
        slot = jnp.where(kept, (self.cursor + order - 1) % slots, slots)
        rows = jax.tree.map(
            lambda ring, x: ring.at[slot, jnp.arange(n_envs)].set(
                x.astype(ring.dtype), mode="drop"
            ),
            self.rows,
            new,
        )
        cursor = (self.cursor + order[-1]) % slots
        return Replay(rows, cursor, jnp.minimum(self.size + order[-1], slots))

    def sample(self, bits: Array) -> Transition:
        """Transitions drawn with replacement, by random uint32 `bits` of shape (2, batch)."""
        env = bits[0] % len(self.size)
        slot = bits[1] % jnp.maximum(self.size[env], 1).astype(jnp.uint32)
        return jax.tree.map(
            lambda ring: ring.at[slot, env].get(mode="promise_in_bounds"), self.rows
        )


def _require_memory(needed: int, capacity: int) -> None:
    if not hasattr(os, "sysconf"):
        return
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > 0.8 * total:
        raise ConfigError(
            f"buffer_size {capacity:,} needs {needed / 1e9:,.1f} GB, and this machine has "
            f"{total / 1e9:,.1f} GB. Lower it to {capacity * total // needed // 2:,} or so."
        )
