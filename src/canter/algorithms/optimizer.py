"""Adam, on weights that are packed into one vector."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from canter.arrays import Array, Scalar
from canter.networks.weights import Shapes, Weights, pack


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


def packed(shapes: Shapes, gradient: Weights) -> Array:
    """The barrier keeps XLA from fusing sums into the concatenation, where they are 20x slower."""
    return pack(shapes, jax.lax.optimization_barrier(gradient))


def clip_norm(gradient: Array, max_norm: Scalar) -> Array:
    return gradient * jax.numpy.minimum(1.0, max_norm / (jax.numpy.linalg.norm(gradient) + 1e-6))
