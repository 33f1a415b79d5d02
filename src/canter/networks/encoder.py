"""From raw observations of any space to one vector of network inputs."""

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
"""Normalised values are kept within this many standard deviations."""


class Encoder:
    """Flattens as Gymnasium does, with discrete leaves one-hot and images scaled to [0, 1].

    If `normalize`, every other Box is standardised by a mean and a scale among the weights.
    """

    def __init__(self, layout: Layout, normalize: bool) -> None:
        self.layout, self.normalize = layout, normalize
        self.normalized: dict[int, tuple[str, str]] = {}
        """For each leaf that is standardised, the names of its mean and scale."""
        self.shapes: Shapes = {}
        self.size = 0
        self._encoders: list[Callable[[Weights, Array], Array]] = []
        for index, (leaf, shape) in enumerate(zip(layout.leaves, layout.shapes, strict=True)):
            size = math.prod(shape)
            if not isinstance(leaf, Box | MultiBinary):
                counts, starts = categories(leaf)
                size, encode = sum(counts), _one_hot(counts, starts)
            elif is_image(leaf):
                encode = _image
            elif normalize and isinstance(leaf, Box):
                names = f"normalizer.{index}.mean", f"normalizer.{index}.scale"
                self.normalized[index] = names
                self.shapes |= dict.fromkeys(names, (size,))
                encode = functools.partial(_standardized, *names)
            else:
                encode = _floats
            self.size += size
            self._encoders.append(encode)

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.layout, self.normalize)

    def __call__(self, weights: Weights, observation: Leaves) -> Array:
        """Leaves of shape (batch, ...) to float32 features of shape (batch, size)."""
        if len(observation) == 1:
            return self._encoders[0](weights, observation[0])
        parts = [encode(weights, x) for encode, x in zip(self._encoders, observation, strict=True)]
        return parts[0].__array_namespace__().concat(parts, axis=1)


def _floats(weights: Weights, x: Array) -> Array:
    return (x if x.ndim == 2 else x.reshape(len(x), -1)).astype(np.float32)


def _image(weights: Weights, x: Array) -> Array:
    return _floats(weights, x) / 255


def _standardized(mean: str, scale: str, weights: Weights, x: Array) -> Array:
    return clip((_floats(weights, x) - weights[mean]) * weights[scale], -CLIP, CLIP)


def _one_hot(counts: list[int], starts: list[int]) -> Callable[[Weights, Array], Array]:
    element = np.repeat(np.arange(len(counts)), counts)
    value = np.concatenate([start + np.arange(n) for n, start in zip(counts, starts, strict=True)])

    def encode(weights: Weights, x: Array) -> Array:
        x = x.reshape(len(x), -1)
        return ((x if len(counts) == 1 else x[:, element]) == value).astype(np.float32)

    return encode
