"""The multilayer perceptron."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from canter.arrays import Array, chosen, is_jax
from canter.networks.layers import HIDDEN_GAIN, affine_shapes, init_affine, product
from canter.networks.weights import Shapes, Weights

Activation: TypeAlias = Literal["tanh", "relu", "leaky_relu", "elu", "silu", "gelu"]


def _gelu(xp: Any, x: Array) -> Array:
    """NumPy has no erf. This is Abramowitz and Stegun's 7.1.26, which is within 1.5e-7 of it."""
    size = xp.where(x > 0, x, -x)
    t, tail = 1 / (1 + 0.23164189 * size), 0.0
    for coefficient in (0.5307027145, -0.7265760135, 0.7107068705, -0.142248368, 0.127414796):
        tail = (tail + coefficient) * t
    return xp.where(x > 0, x, 0) - size * tail * xp.exp(-0.5 * x * x)


ACTIVATIONS: dict[str, Callable[[Any, Array], Array]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: xp.where(x > 0, x, 0) if xp is not np and is_jax(x) else xp.maximum(x, 0),
    "leaky_relu": lambda xp, x: xp.where(x > 0, x, 0.01 * x),
    "elu": lambda xp, x: xp.where(x > 0, x, xp.expm1(xp.minimum(x, 0))),
    "silu": lambda xp, x: 0.5 * x * (1 + xp.tanh(0.5 * x)),
    "gelu": _gelu,
}


@dataclasses.dataclass(frozen=True)
class MLP:
    name: str
    """The prefix of its weights' names."""
    sizes: tuple[int, ...]
    """The widths of the input, each hidden layer and the output."""
    activation: Activation
    layer_norm: bool = False
    """Whether each hidden layer is standardised before its activation."""
    selector: tuple[int, int] | None = None
    """The start and the stop of one-hot inputs that choose among as many last layers."""

    @functools.cached_property
    def _layers(self) -> list[tuple[str, ...]]:
        parts = "weight", "bias", "norm_scale", "norm_shift"
        return [tuple(f"{name}.{part}" for part in parts) for name in self._affine]

    @functools.cached_property
    def _affine(self) -> dict[str, tuple[int, int]]:
        sizes = *self.sizes[:-1], self.size * len(range(*self.selector or (1,)))
        return {f"{self.name}.{n}": pair for n, pair in enumerate(itertools.pairwise(sizes))}

    @property
    def _norms(self) -> Weights:
        """The first weights of the layer norms."""
        weights: Weights = {}
        for (_, _, scale, shift), width in zip(self._layers, self.sizes[1:-1], strict=False):
            weights |= {scale: np.ones(width, np.float32), shift: np.zeros(width, np.float32)}
        return weights if self.layer_norm else {}

    @property
    def size(self) -> int:
        return self.sizes[-1]

    @property
    def shapes(self) -> Shapes:
        shapes: Shapes = {}
        for name, shape in self._affine.items():
            shapes |= affine_shapes(name, shape)
        return shapes | {name: array.shape for name, array in self._norms.items()}

    def __call__(self, weights: Weights, x: Array) -> Array:
        output = self.output(weights, self.latent(weights, x))
        return output if self.selector is None else chosen(x[:, slice(*self.selector)], output)

    def latent(self, weights: Weights, x: Array) -> Array:
        """What the last layer reads."""
        xp, activate = x.__array_namespace__(), ACTIVATIONS[self.activation]
        for weight, bias, scale, shift in self._layers[:-1]:
            x = product(x, weights[weight]) + weights[bias]
            if self.layer_norm:
                x = x - x.mean(axis=1, keepdims=True)
                x = x / xp.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5)
                x = x * weights[scale] + weights[shift]
            x = activate(xp, x)
        return x

    def output(self, weights: Weights, latent: Array) -> Array:
        weight, bias, _, _ = self._layers[-1]
        return product(latent, weights[weight]) + weights[bias]

    def init(self, rng: np.random.Generator, output_gain: float | None) -> Weights:
        gains = [output_gain and HIDDEN_GAIN] * (len(self._affine) - 1) + [output_gain]
        weights = self._norms
        for (name, shape), gain in zip(self._affine.items(), gains, strict=True):
            weights |= init_affine(name, shape, rng, gain)
        return weights
