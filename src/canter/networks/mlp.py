"""The multilayer perceptron."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from canter.arrays import Array
from canter.networks.weights import Shapes, Weights

Activation: TypeAlias = Literal["tanh", "relu", "leaky_relu", "elu", "silu"]

_ACTIVATIONS: dict[str, Callable[[Any, Array], Array]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: xp.maximum(x, 0) if xp is np else xp.where(x > 0, x, 0),
    "leaky_relu": lambda xp, x: xp.where(x > 0, x, 0.01 * x),
    "elu": lambda xp, x: xp.where(x > 0, x, xp.expm1(xp.minimum(x, 0))),
    "silu": lambda xp, x: 0.5 * x * (1 + xp.tanh(0.5 * x)),
}


@dataclasses.dataclass(frozen=True)
class MLP:
    name: str
    """The prefix of its weights' names."""
    sizes: tuple[int, ...]
    """The widths of the input, each hidden layer and the output."""
    activation: Activation

    @functools.cached_property
    def _layers(self) -> list[tuple[str, str]]:
        names = [f"{self.name}.{layer}" for layer in range(len(self.sizes) - 1)]
        return [(f"{name}.weight", f"{name}.bias") for name in names]

    @property
    def shapes(self) -> Shapes:
        shapes: Shapes = {}
        for (weight, bias), shape in zip(self._layers, itertools.pairwise(self.sizes), strict=True):
            shapes |= {weight: shape, bias: shape[1:]}
        return shapes

    def __call__(self, weights: Weights, x: Array) -> Array:
        xp, activate = x.__array_namespace__(), _ACTIVATIONS[self.activation]
        *hidden, (last_weight, last_bias) = self._layers
        for weight, bias in hidden:
            x = activate(xp, x.dot(weights[weight]) + weights[bias])
        return x.dot(weights[last_weight]) + weights[last_bias]

    def init(self, rng: np.random.Generator, output_gain: float | None = None) -> Weights:
        """Orthogonal with `output_gain` on the last layer, or else uniform in ±1/√inputs."""
        weights: Weights = {}
        for layer, shape in zip(self._layers, itertools.pairwise(self.sizes), strict=True):
            if output_gain is None:
                bound = shape[0] ** -0.5
                values = rng.uniform(-bound, bound, shape), rng.uniform(-bound, bound, shape[1])
            else:
                gain = output_gain if layer == self._layers[-1] else 2**0.5
                values = gain * _orthogonal(rng, *shape), np.zeros(shape[1])
            weights |= {name: np.float32(value) for name, value in zip(layer, values, strict=True)}
        return weights


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return q if rows >= columns else q.T
