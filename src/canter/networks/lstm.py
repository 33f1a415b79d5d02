"""The long short-term memory (Hochreiter and Schmidhuber, 1997)."""

import dataclasses
import functools
from typing import Any

import numpy as np

from canter.arrays import Array, PerStep
from canter.networks.weights import Shapes, Weights


@dataclasses.dataclass(frozen=True)
class LSTM:
    """Its memory is one array of shape (batch, 2 size): the output, then the cell.

    The gates are in the order input, forget, candidate, output.
    """

    name: str
    inputs: int
    size: int

    @functools.cached_property
    def shapes(self) -> Shapes:
        gates = 4 * self.size
        shapes = {"weight": (self.inputs, gates), "bias": (gates,), "loop": (self.size, gates)}
        return {f"{self.name}.{part}": shape for part, shape in shapes.items()}

    def init(self, rng: np.random.Generator, output_gain: float | None) -> Weights:
        bound = self.size**-0.5
        return {
            name: rng.uniform(-bound, bound, shape).astype(np.float32)
            for name, shape in self.shapes.items()
        }

    def blank(self, batch: int) -> np.ndarray:
        """The memory at the start of an episode."""
        return np.zeros((batch, 2 * self.size), np.float32)

    def __call__(self, weights: Weights, x: Array, memory: Array) -> Array:
        """The memory after reading `x`, of shape (batch, inputs)."""
        weight, bias, loop = map(weights.__getitem__, self.shapes)
        return _step(x.dot(weight) + bias, loop, memory)

    def unroll(self, weights: Weights, x: Array, memory: Array, first: PerStep) -> Array:
        """The memory after each step of `x`, (time, batch, inputs). `first` steps start blank."""
        weight, bias, loop = map(weights.__getitem__, self.shapes)
        return _unrolling()(x.dot(weight) + bias, loop, memory, ~first[..., None])

    def output(self, memory: Array) -> Array:
        return memory[..., : self.size]


def _step(drive: Array, loop: Array, memory: Array) -> Array:
    xp, n = drive.__array_namespace__(), len(loop)
    slope = np.array([0.5, 0.5, 1, 0.5], np.float32).repeat(n)  # A sigmoid is half a tanh, shifted.
    gates = xp.tanh((drive + memory[:, :n] @ loop) * slope) * slope + (1 - slope)
    cell = gates[:, n : 2 * n] * memory[:, n:] + gates[:, :n] * gates[:, 2 * n : 3 * n]
    return xp.concat([gates[:, 3 * n :] * xp.tanh(cell), cell], axis=1)


@functools.cache
def _unrolling() -> Any:
    """A scan of `_step`. The gradient of the loop's weights is taken afterwards, as one product:
    JAX would otherwise add up a whole matrix at every step.
    """
    import jax

    def scan(drive: Array, loop: Array, memory: Array, kept: Array) -> Array:
        def advance(memory: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            memory = _step(step[0], loop, memory * step[1])
            return memory, memory

        return jax.lax.scan(advance, memory, (drive, kept))[1]

    def forward(drive: Array, loop: Array, memory: Array, kept: Array) -> tuple[Array, Any]:
        after, pull = jax.vjp(lambda drive: scan(drive, loop, memory, kept), drive)
        before = jax.numpy.concat([memory[None], after[:-1]]) * kept
        return after, (pull, before[..., : len(loop)])

    def backward(saved: Any, gradient: Array) -> tuple[Array, Array, None, None]:
        pull, outputs = saved
        (drive,) = pull(gradient)
        return drive, jax.numpy.einsum("tbi,tbj->ij", outputs, drive), None, None

    unroll = jax.custom_vjp(scan)
    unroll.defvjp(forward, backward)
    return unroll
