"""A JAX function as it is at one moment."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class Snapshot:
    """A function traced for arguments like the examples, to whose types later ones are cast.

    JAX finds a compiled program by its function, and never sees that a global or an attribute has
    changed. A snapshot holds those values, and equals another only if both compute the same.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        # A new lambda each time, since JAX keeps the trace of a function that it has seen.
        traced, result = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*examples)
        self._jaxpr, self.result = traced.jaxpr, result
        self._constants = [x if isinstance(x, jax.Array) else np.array(x) for x in traced.consts]
        self._examples = jax.tree.leaves(examples)
        self._structure: Any = jax.tree.structure(examples)

        code = traced.pretty_print(use_color=False)
        digest = hashlib.sha256(code.encode())
        for value in _values_in(traced):
            digest.update(
                np.asarray(jax.random.key_data(value) if _is_key(value) else value).tobytes()
            )
        # The code does not say what a Python callback does.
        token = object() if "callback" in code else digest.digest()
        self._identity = token, self._structure, jax.tree.structure(result)

    def __call__(self, *arguments: Any) -> Any:
        leaves = map(_like, self._structure.flatten_up_to(arguments), self._examples)
        results = jax.core.eval_jaxpr(self._jaxpr, self._constants, *leaves)
        return jax.tree.unflatten(jax.tree.structure(self.result), results)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def _values_in(jaxpr: Any) -> Iterator[Any]:
    """Every constant, also of inner functions. The printed code leaves out arrays."""
    yield from getattr(jaxpr, "consts", ())
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    operands = [*(x for equation in inner.eqns for x in equation.invars), *inner.outvars]
    yield from (x.val for x in operands if hasattr(x, "val"))
    for equation in inner.eqns:
        for parameter in equation.params.values():
            for each in parameter if isinstance(parameter, tuple) else (parameter,):
                if hasattr(each, "eqns"):
                    yield from _values_in(each)


def _is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _like(value: Any, example: jax.ShapeDtypeStruct) -> jax.Array:
    return value if _is_key(example) else jnp.asarray(value, example.dtype).reshape(example.shape)
