"""Adam, on weights that are packed into one vector."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from canter.arrays import Array, Scalar


class Trained(NamedTuple):
    """A vector of weights with its optimiser's state."""

    vector: Array
    adam: Any

    @classmethod
    def start(cls, vector: np.ndarray) -> "Trained":
        """Made of NumPy arrays, so that starting a run compiles nothing."""
        adam = jax.eval_shape(optax.scale_by_adam().init, vector)
        return cls(vector, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), adam))

    def descend(self, gradient: Array, learning_rate: Scalar, eps: float = 1e-8) -> "Trained":
        direction, adam = optax.scale_by_adam(eps=eps).update(gradient, self.adam)
        return Trained(self.vector - learning_rate * direction, adam)


def clip_norm(gradient: Array, max_norm: Scalar) -> Array:
    return gradient * jax.numpy.minimum(1.0, max_norm / (jax.numpy.linalg.norm(gradient) + 1e-6))
