"""Named arrays, and the single vector that they are kept in between uses.

One vector makes an optimiser step one loop, and costs one argument at each call into JAX.
"""

import math
from collections.abc import Mapping
from typing import TypeAlias

from canter.arrays import Array

Weights: TypeAlias = dict[str, Array]
Shapes: TypeAlias = dict[str, tuple[int, ...]]


def pack(shapes: Shapes, weights: Mapping[str, Array]) -> Array:
    arrays = [weights[name].reshape(-1) for name in shapes]
    return arrays[0].__array_namespace__().concat(arrays)


def unpack(shapes: Shapes, vector: Array) -> Weights:
    """With NumPy, the arrays are views of the vector."""
    weights, start = {}, 0
    for name, shape in shapes.items():
        weights[name] = vector[start : (start := start + math.prod(shape))].reshape(shape)
    return weights
