"""Named arrays, and the single vector that they are kept in between uses.

One vector makes an optimiser step one loop, and costs one argument at each call into JAX.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from canter.arrays import Array

Weights: TypeAlias = dict[str, Array]
Shapes: TypeAlias = dict[str, tuple[int, ...]]


def pack(shapes: Shapes, weights: Mapping[str, Array]) -> Array:
    return concatenate([weights[name].reshape(-1) for name in shapes])


def concatenate(vectors: Sequence[Array]) -> Array:
    if all(isinstance(vector, np.ndarray) for vector in vectors):
        return np.concatenate(vectors, dtype=np.float32)
    import jax

    # XLA fuses small sums into a concatenation, which then takes 40 ns for every element. And it
    # turns the first write into a slow pad if the array starts out as a constant.
    result, start = jax.lax.iota(np.float32, sum(map(len, vectors))), 0
    for vector in vectors:
        result = jax.lax.dynamic_update_slice(result, vector.astype(np.float32), (start,))
        start += len(vector)
    return result


def unpack(shapes: Shapes, vector: Array) -> Weights:
    """With NumPy, the arrays are views of the vector."""
    weights, start = {}, 0
    for name, shape in shapes.items():
        weights[name] = vector[start : (start := start + math.prod(shape))].reshape(shape)
    return weights
