"""Images in replay, with each frame stored once."""

from typing import NamedTuple

import jax.numpy as jnp

from canter.arrays import Array, Leaves, PerEnv, PerStep


class Frames(NamedTuple):
    """A ring of frames for each env. An observation is `depth` frames in a row: an episode's first
    adds them all, and each step then adds its successor's newest. Frames are numbered by env.
    """

    rings: Leaves
    """For each image leaf, (slot, env, bytes)."""
    owner: Array
    """For each slot, the number of the transition that added its frame."""
    written: PerEnv
    oldest: PerEnv
    """The first transition that has lost none of its frames."""

    def add(
        self,
        observation: Leaves,
        successor: Leaves,
        row: PerStep,
        first: PerStep,
        valid: PerStep,
        depth: int,
    ) -> tuple["Frames", PerStep]:
        """With the number of each successor's newest frame."""
        slots, n_envs = self.owner.shape
        last = self.written - 1 + jnp.cumsum(valid * (1 + depth * first), axis=0, dtype=jnp.int32)
        number = last[..., None] + jnp.arange(-depth, 1)
        new = valid[..., None] & (first[..., None] | (number == last[..., None]))
        slot = jnp.where(new & (number > last[-1, :, None] - slots), number % slots, slots)
        where = slot, jnp.arange(n_envs)[:, None]

        def written(ring: Array, before: Array, after: Array) -> Array:
            before, after = (x.reshape(*row.shape, depth, -1) for x in (before, after))
            return ring.at[where].set(jnp.concat([before, after[:, :, -1:]], axis=2), mode="drop")

        rings = tuple(map(written, self.rings, observation, successor))
        owner = self.owner.at[where].set(row[..., None], mode="drop")
        first_whole = jnp.maximum(last[-1] + 1 - slots, 0) + depth
        oldest = owner[first_whole % slots, jnp.arange(n_envs)]
        return Frames(rings, owner, last[-1] + 1, oldest), last

    def read(self, newest: Array, env: Array, depth: int) -> Leaves:
        """The observations that end with the frames numbered `newest`, as (batch, depth, bytes)."""
        slot = (newest[:, None] + jnp.arange(1 - depth, 1)) % len(self.owner)
        return tuple(
            ring.at[slot, env[:, None]].get(mode="promise_in_bounds") for ring in self.rings
        )
