"""Random permutations without a sort, which on a CPU would cost as much as several updates."""

import jax
import jax.numpy as jnp

from canter.arrays import Array

_ROUNDS = 24


def permutation(key: Array, size: int) -> Array:
    """The swap-or-not shuffle (Hoang, Morris and Rogaway, 2012) of `range(size)`.

    Each round pairs every position with its mirror image about a random point, and a hash of the
    pair decides whether the two swap. Any number of rounds therefore gives a permutation.
    """

    def mix(position: Array, bits: Array) -> tuple[Array, None]:
        pivot = bits[0] % size
        mirror = jnp.where(position <= pivot, pivot, pivot + size) - position
        coin = (jnp.maximum(position, mirror) ^ bits[1]) * jnp.uint32(0x9E3779B1)
        coin = (coin ^ (coin >> 15)) * jnp.uint32(0x85EBCA77)
        return jnp.where(coin >> 31, mirror, position), None

    bits = jax.random.bits(key, (_ROUNDS, 2), jnp.uint32)
    return jax.lax.scan(mix, jnp.arange(size, dtype=jnp.uint32), bits)[0].astype(jnp.int32)
