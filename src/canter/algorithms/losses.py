"""Losses that several algorithms use."""

import jax
import jax.numpy as jnp

from canter.arrays import Array


def huber(error: Array) -> Array:
    clipped = jnp.clip(error, -1.0, 1.0)
    return clipped * (error - 0.5 * clipped)


@jax.custom_vjp
def quantile_huber(quantiles: Array, targets: Array, shares: Array) -> Array:
    """The quantile regression loss (Dabney et al., 2018) of each quantile, over all targets.

    `quantiles` is (..., quantile, batch). `targets` and their `shares` in the sum are
    (target, batch), and get no gradient.
    """
    return _quantile_huber(quantiles, targets, shares)[0]


def _quantile_huber(quantiles: Array, targets: Array, shares: Array) -> tuple[Array, Array]:
    """With its slope. Taking one target at a time keeps the pairs out of memory."""
    count = quantiles.shape[-2]
    level = (jnp.arange(count, dtype=jnp.float32)[:, None] + 0.5) / count

    def add(sums: tuple[Array, Array], target: tuple[Array, Array]) -> tuple[Array, None]:
        error = target[0] - quantiles
        weight = target[1] * jnp.where(error < 0, 1 - level, level)
        return (
            sums[0] + weight * huber(error),
            sums[1] - weight * jnp.clip(error, -1.0, 1.0),
        ), None

    zeros = jnp.zeros_like(quantiles)
    return jax.lax.scan(add, (zeros, zeros), (targets, shares), unroll=5)[0]


quantile_huber.defvjp(_quantile_huber, lambda slope, gradient: (slope * gradient, None, None))
