"""From raw observations of any space to what networks read. Nothing here is learned."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from canter.arrays import Array, Leaves, clip
from canter.networks.weights import Shapes, Weights
from canter.spaces import Layout, categories, is_image

CLIP = 10.0
"""By default, normalised values are kept within this many standard deviations."""


class Preprocessor:
    """Gives features: a float32 vector for each leaf, with discrete ones one-hot as in Gymnasium.

    If `normalize`, each Box is standardised by a mean and a scale among the weights. Images stay
    bytes, which are cheaper to move about. If `masked`, an action mask comes last. What any
    `advisers` say of the observation is one more feature before that.
    """

    def __init__(
        self,
        layout: Layout,
        normalize: bool,
        masked: bool = False,
        limit: float = CLIP,
        advisers: tuple[Any, ...] = (),
    ) -> None:
        self.layout, self.normalize, self.masked, self.limit = layout, normalize, masked, limit
        self.advisers = advisers
        self.normalized: dict[int, tuple[str, str]] = {}
        """For each leaf that is standardised, the names of its mean and scale."""
        self.shapes: Shapes = {}
        self.sizes: list[int] = []
        """How many features each leaf has."""
        self._steps: list[Callable[[Weights, Array], Array]] = []
        for index, (leaf, shape) in enumerate(zip(layout.leaves, layout.shapes, strict=True)):
            size = math.prod(shape)
            if not isinstance(leaf, Box | MultiBinary):
                counts, starts = categories(leaf)
                size, step = sum(counts), _one_hot(counts, starts)
            elif is_image(leaf):
                step = _unchanged
            elif normalize and isinstance(leaf, Box):
                names = f"normalizer.{index}.mean", f"normalizer.{index}.scale"
                self.normalized[index] = names
                self.shapes |= dict.fromkeys(names, (size,))
                step = functools.partial(_standardized, *names, limit)
            else:
                step = _floats
            self.sizes.append(size)
            self._steps.append(step)
        self._steps += [_unchanged] * masked

    def __reduce__(self) -> tuple[Any, ...]:
        return Preprocessor, (self.layout, self.normalize, self.masked, self.limit, self.advisers)

    def __call__(self, weights: Weights, observation: Leaves) -> Leaves:
        """On leaves of shape (batch, ...)."""
        if len(self._steps) == 1 and not self.advisers:
            return (self._steps[0](weights, observation[0]),)
        features = [step(weights, x) for step, x in zip(self._steps, observation, strict=True)]
        if self.advisers:
            advice = [part for adviser in self.advisers for part in adviser(observation)]
            features.insert(len(self.sizes), advice[0].__array_namespace__().concat(advice, axis=1))
        return tuple(features)


def _unchanged(weights: Weights, x: Array) -> Array:
    return x


def _floats(weights: Weights, x: Array) -> Array:
    return (x if x.ndim == 2 else x.reshape(len(x), -1)).astype(np.float32)


def _standardized(mean: str, scale: str, limit: float, weights: Weights, x: Array) -> Array:
    return clip((_floats(weights, x) - weights[mean]) * weights[scale], -limit, limit)


def _one_hot(counts: list[int], starts: list[int]) -> Callable[[Weights, Array], Array]:
    element = np.repeat(np.arange(len(counts)), counts)
    value = np.concatenate([start + np.arange(n) for n, start in zip(counts, starts, strict=True)])

    def encode(weights: Weights, x: Array) -> Array:
        x = x.reshape(len(x), -1)
        return ((x if len(counts) == 1 else x[:, element]) == value).astype(np.float32)

    return encode
