"""From raw observations of any space to what networks read. Nothing here is learned."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from canter.arrays import Array, Leaves, clip
from canter.networks.weights import Shapes, Weights
from canter.spaces import Layout, categories, is_image, is_large_image

CLIP = 10.0
"""By default, normalised values are kept within this many standard deviations."""
Offsets: TypeAlias = dict[int, np.ndarray]
"""By leaf, what is subtracted from a raw observation before it is rounded to float32."""


class Preprocessor:
    """Gives features: a float32 vector for each leaf, with discrete ones one-hot as in Gymnasium.

    If `normalize`, each Box is standardised by a mean and a scale among the weights. Images stay
    bytes, which are cheaper to move about. If `masked`, an action mask comes last. What any
    `advisers` say of the observation is one more feature before that.

    If also `robust`, a small image is standardised like any Box, and a large one is stretched.
    """

    def __init__(
        self,
        layout: Layout,
        normalize: bool,
        masked: bool = False,
        limit: float = CLIP,
        advisers: tuple[Any, ...] = (),
        robust: bool = False,
        image_axes: int | None = None,
        offsets: Offsets | None = None,
    ) -> None:
        self.layout, self.normalize, self.masked, self.limit = layout, normalize, masked, limit
        self.advisers, self.robust, self.offsets = advisers, robust, offsets or {}
        self.image_axes, suits = image_axes, is_large_image if normalize and robust else is_image
        self.images = tuple(
            suits(leaf) and image_axes in (None, len(shape))
            for leaf, shape in zip(layout.leaves, layout.shapes, strict=True)
        )
        """Which leaves stay bytes."""
        self.normalized: dict[int, tuple[str, str]] = {}
        """For each leaf that is standardised or stretched, the names of its mean and scale."""
        self.shapes: Shapes = {}
        self.sizes: list[int] = []
        """How many features each leaf has."""
        self._steps: list[Callable[[Weights, Array], Array]] = []
        for index, (leaf, shape) in enumerate(zip(layout.leaves, layout.shapes, strict=True)):
            size = math.prod(shape)
            if not isinstance(leaf, Box | MultiBinary):
                counts, starts = categories(leaf)
                size, step = sum(counts), _one_hot(counts, starts)
            elif self.images[index] and not (normalize and robust):
                step = _unchanged
            elif normalize and isinstance(leaf, Box):
                step = self._normalizing(index, size)
            else:
                step = _floats
            self.sizes.append(size)
            self._steps.append(step)
        self._steps += [_unchanged] * masked
        self.modules: dict[Any, Any] = {}
        """The user's modules on these features, each as it was when it was first asked for."""

    def _normalizing(self, leaf: int, size: int) -> Callable[[Weights, Array], Array]:
        names = self.normalized[leaf] = f"normalizer.{leaf}.mean", f"normalizer.{leaf}.scale"
        self.shapes |= dict.fromkeys(names, (1 if self.images[leaf] else size,))
        if self.images[leaf]:
            return functools.partial(_stretched, *names)
        step = functools.partial(_standardized, *names, self.limit, self.offsets.get(leaf))
        return np.errstate(over="ignore")(step) if self.robust else step  # Sentinels overflow.

    def __reduce__(self) -> tuple[Any, ...]:
        return Preprocessor, (*self._arguments, self.offsets)

    @property
    def _arguments(self) -> tuple[Any, ...]:
        inputs = self.layout, self.normalize, self.masked, self.limit, self.advisers
        return *inputs, self.robust, self.image_axes

    def with_offsets(self, offsets: Offsets) -> "Preprocessor":
        """For raw observations, where this one is given them with the offsets subtracted."""
        other = Preprocessor(*self._arguments, offsets)  # type: ignore[call-arg]
        other.modules = self.modules
        return other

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


def without_offsets(observation: Leaves, offsets: Offsets | None) -> Leaves:
    if not offsets:
        return observation
    return tuple(x - offsets[leaf] if leaf in offsets else x for leaf, x in enumerate(observation))


def _stretched(lowest: str, factor: str, weights: Weights, x: Array) -> Array:
    if isinstance(x, np.ndarray) and weights[factor] == 1:
        return x
    low, gain = weights[lowest].astype(np.uint8), weights[factor].astype(np.uint8)
    xp = x.__array_namespace__()
    return xp.minimum(xp.maximum(x, low) - low, 255 // gain) * gain


def _standardized(
    mean: str, scale: str, limit: float, offset: np.ndarray | None, weights: Weights, x: Array
) -> Array:
    x = x if offset is None else x - offset
    return clip((_floats(weights, x) - weights[mean]) * weights[scale], -limit, limit)


def _one_hot(counts: list[int], starts: list[int]) -> Callable[[Weights, Array], Array]:
    element = np.repeat(np.arange(len(counts)), counts)
    value = np.concatenate([start + np.arange(n) for n, start in zip(counts, starts, strict=True)])

    def encode(weights: Weights, x: Array) -> Array:
        x = x.reshape(len(x), -1)
        return ((x if len(counts) == 1 else x[:, element]) == value).astype(np.float32)

    return encode
