"""The user's own Equinox modules as parts of a network. Only these need JAX to act."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox
import jax
import numpy as np
from gymnasium.spaces import Box, MultiBinary, Tuple

from canter.arrays import Array, Leaves
from canter.errors import ConfigError
from canter.networks.precision import full_precision
from canter.networks.weights import Shapes, Weights
from canter.spaces import Layout, categories


class CustomModule:
    """`make(space, key)`, or `make(space, outputs, key)`, gives a module that takes one input of
    `space` to a vector. The input is nested as the observation is, and all of it is float32.
    """

    def __init__(
        self,
        name: str,
        make: Callable[..., Any],
        layout: Layout,
        images: tuple[bool, ...],
        actions: int,
        outputs: int | None,
    ) -> None:
        space = layout.with_leaves([*map(_as_seen, layout.leaves, images)])
        self._inputs = Layout(Tuple([space, Box(-1, 1, (actions,))]) if actions else space)
        self._images = [*images, *[False] * bool(actions)]
        self._n_leaves = len(layout.leaves)
        self._arguments = name, make, layout, images, actions, outputs
        self._make = functools.partial(make, self._inputs.space, *[outputs] * (outputs is not None))
        label = getattr(make, "__qualname__", str(make))
        signature = "(space, key)" if outputs is None else "(space, outputs, key)"
        try:
            arrays, self._fixed = self._build(0)
            paths, self._structure = jax.tree.flatten_with_path(arrays)
            self.shapes: Shapes = {name + jax.tree_util.keystr(p): x.shape for p, x in paths}
            blank = [np.zeros((1, *shape), np.float32) for shape in self._inputs.shapes]
            self.example = [x for _, x in paths], blank
            """Arguments for `apply`."""
            result = jax.eval_shape(self.apply, *self.example)
        except Exception as error:
            raise ConfigError(
                f"{label}{signature} must give a module that takes one input of {self._inputs}, "
                f"but that raised {type(error).__name__}: {error}"
            ) from error
        shape = result.shape[1:] if hasattr(result, "shape") else type(result).__name__
        if len(shape) != 1 or outputs not in (None, shape[0]):
            wanted = "a vector" if outputs is None else f"a vector of {outputs}"
            raise ConfigError(f"{label} must give {wanted} for each input, not {shape}.")
        self.size = int(shape[0])
        self._compiled = jax.jit(self._act)

    def __reduce__(self) -> tuple[Any, ...]:
        return CustomModule, self._arguments

    def _build(self, seed: int) -> tuple[Any, Any]:
        return equinox.partition(self._make(key=jax.random.key(seed)), equinox.is_inexact_array)

    def init(self, rng: np.random.Generator, output_gain: float | None) -> Weights:
        arrays = jax.tree.leaves(self._build(int(rng.integers(2**31)))[0])
        return {name: np.float32(x) for name, x in zip(self.shapes, arrays, strict=True)}

    def __call__(self, weights: Weights, features: Leaves, action: Array | None = None) -> Array:
        inputs = [*features[: self._n_leaves], *[action] * (action is not None)]
        arrays = [weights[name] for name in self.shapes]
        if not isinstance(inputs[0], np.ndarray):
            return self.apply(arrays, inputs)
        return np.asarray(self._compiled(arrays, inputs))

    def _act(self, arrays: list[Array], inputs: list[Array]) -> Array:
        """As exactly as the built-in networks act in NumPy."""
        with full_precision():
            return self.apply(arrays, inputs)

    def apply(self, arrays: list[Array], inputs: list[Array]) -> Array:
        module = equinox.combine(jax.tree.unflatten(self._structure, arrays), self._fixed)
        leaves = [
            x.astype(np.float32) / 255 if image else x.reshape(len(x), *shape)
            for x, shape, image in zip(inputs, self._inputs.shapes, self._images, strict=True)
        ]
        return jax.vmap(lambda *one: module(self._inputs.join(one)))(*leaves)


def _as_seen(leaf: Any, image: bool) -> Box:
    if image or isinstance(leaf, MultiBinary):
        return Box(0, 1, leaf.shape)
    if isinstance(leaf, Box):
        return Box(-math.inf, math.inf, leaf.shape)
    return Box(0, 1, (sum(categories(leaf)[0]),))
