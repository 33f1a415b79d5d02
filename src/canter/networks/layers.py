"""What every learned part of a network provides, and how its first weights are drawn."""

import math
from typing import Protocol

import numpy as np

from canter.arrays import Array
from canter.networks.weights import Shapes, Weights

HIDDEN_GAIN = 2**0.5


class Layers(Protocol):
    @property
    def shapes(self) -> Shapes: ...

    @property
    def size(self) -> int:
        """The width of the output."""

    def init(self, rng: np.random.Generator, output_gain: float | None) -> Weights:
        """Orthogonal if there is an `output_gain`, which scales a network's last layer."""


def product(x: Array, weight: Array) -> Array:
    """With a batch of weights, each row of `x` has its own."""
    return x.dot(weight) if weight.ndim == 2 else (x[:, None] @ weight)[:, 0]


def affine_shapes(name: str, shape: tuple[int, ...]) -> Shapes:
    return {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}


def init_affine(
    name: str, shape: tuple[int, ...], rng: np.random.Generator, gain: float | None
) -> Weights:
    """Orthogonal times `gain`, or else uniform in ±1/√inputs. The outputs are the last axis."""
    inputs, outputs = math.prod(shape[:-1]), shape[-1]
    if gain is None:
        bound = inputs**-0.5
        weight, bias = rng.uniform(-bound, bound, shape), rng.uniform(-bound, bound, outputs)
    else:
        weight, bias = gain * _orthogonal(rng, inputs, outputs).reshape(shape), np.zeros(outputs)
    return {f"{name}.weight": weight.astype(np.float32), f"{name}.bias": bias.astype(np.float32)}


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return q if rows >= columns else q.T
