"""Arrays that may be NumPy's or JAX's.

Code that acts or computes returns is written once against the array API, and takes its
functions from `array.__array_namespace__()`.
"""

from typing import Annotated, Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
Scalar: TypeAlias = Any
PerStep: TypeAlias = Annotated[Array, "time env"]
PerEnv: TypeAlias = Annotated[Array, "env"]
Leaves: TypeAlias = tuple[Array, ...]
"""A value of a space, or a batch of them, as one array per leaf of the space."""


def all_finite(array: np.ndarray) -> bool:
    """`np.isfinite(array).all()` at a third of the cost, for checks made on every step."""
    return b"\0" not in np.isfinite(array).tobytes()


def is_jax(array: Array) -> bool:
    """And not NumPy's, or one that is being exported."""
    return getattr(array.__array_namespace__(), "__name__", None) == "jax.numpy"


def clip(array: Array, low: Array, high: Array) -> Array:
    """`clip` without the microseconds that NumPy's spends in Python."""
    xp = array.__array_namespace__()
    return xp.minimum(xp.maximum(array, low), high)


def one_hot_of_highest(scores: Array) -> Array:
    return (scores.argmax(1)[:, None] == np.arange(scores.shape[1])).astype(np.float32)


def chosen(one_hot: Array, values: Array) -> Array:
    """From (batch, choices) and (batch, choices, ...) to (batch, the rest as one axis)."""
    rows, count = one_hot.shape
    one_hot, values = one_hot.reshape(rows, 1, count), values.reshape(rows, count, -1)
    for array in (one_hot, values):
        if is_jax(array):  # By default, an accelerator would round the values to TF32 or bfloat16.
            xp = array.__array_namespace__()
            return xp.matmul(one_hot, values, precision="highest").reshape(rows, -1)
    return (one_hot @ values).reshape(rows, -1)


def detached(value: Any) -> Any:
    """A copy of nested containers and arrays. Other objects, which may not copy, are shared."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        copy = value.copy()
        for key, item in value.items():
            copy[key] = detached(item)
        return copy
    if type(value) in (list, tuple, set):
        return type(value)(map(detached, value))
    return value
