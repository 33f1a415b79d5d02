"""Keeping the numbers of rows, frames and episodes within 32 bits, however long a run is.

A number stands for the slot that is its remainder. So once it is large, it is set back by a
period, which is a whole number of turns of its ring.
"""

import jax.numpy as jnp

from canter.arrays import Array, PerEnv

_LONGEST_PERIOD = 2**29


def period(slots: int) -> int:
    return slots * max(1, _LONGEST_PERIOD // slots)


def excess(written: PerEnv, slots: int) -> PerEnv:
    """How far to set back the numbers in a ring, so that all of them stay above 0."""
    return jnp.where(written - slots > period(slots), period(slots), 0)


def renumbered(row: Array, written: Array, slots: int) -> Array:
    """The present number of a row, from one that was stored before the last setting back."""
    return jnp.where(row > written, written - (written - row) % period(slots), row)


def wrapped_episode(episode: Array, slots: int) -> Array:
    """Only an env's very first episode has the number 1."""
    return jnp.where(episode - 2 >= period(slots), episode - period(slots), episode)
