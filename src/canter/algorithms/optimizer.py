"""Optimisers, on weights that are packed into one vector."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from canter.arrays import Array, Scalar

_ADAM = optax.scale_by_adam()


class Trained(NamedTuple):
    """A vector of weights with its optimiser's state. `rule` is an Optax transformation."""

    vector: Array
    moments: Any

    @classmethod
    def start(cls, vector: np.ndarray, rule: Any = _ADAM) -> "Trained":
        """Made of NumPy arrays, so that starting a run compiles nothing."""
        moments = jax.eval_shape(rule.init, vector)
        return cls(vector, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), moments))

    def descend(self, gradient: Array, learning_rate: Scalar, rule: Any = _ADAM) -> "Trained":
        direction, moments = rule.update(gradient, self.moments)
        return Trained(self.vector - learning_rate * direction, moments)

    def set_back(self, interval: Scalar) -> "Trained":
        """Optax stops counting Adam's steps at 2^31, so a large count loses whole intervals."""
        count = self.moments.count
        count -= (count > 2**30) * jax.numpy.asarray(2**29 // interval * interval, count.dtype)
        return self._replace(moments=self.moments._replace(count=count))


def clip_norm(gradient: Array, max_norm: Scalar) -> Array:
    return gradient * jax.numpy.minimum(1.0, max_norm / (jax.numpy.linalg.norm(gradient) + 1e-6))


def follow(target: Array, vector: Array, tau: Scalar) -> Array:
    """Move a target network's weights a share of the way to `vector`."""
    return target + tau * (vector - target)
