"""From a learner's actions to the env's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from canter.arrays import Array, Leaves, clip
from canter.errors import ConfigError
from canter.spaces import Layout, categories, choices, has_bounds


class Decoder:
    """A learner's action is one float32 vector: the Box elements, then the discrete choices.

    [-1, 1] is stretched over each Box element that has both bounds, and the result is clipped.
    A choice counts from 0, whatever the space's `start`.
    """

    def __init__(
        self, layout: Layout, scaling: tuple[np.ndarray, np.ndarray] | None = None
    ) -> None:
        self.layout = layout
        boxes = [leaf for leaf in layout.leaves if isinstance(leaf, Box)]
        low = np.concatenate([[], *(box.low.ravel() for box in boxes)])
        high = np.concatenate([[], *(box.high.ravel() for box in boxes)])
        bounded = has_bounds(low, high)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self.bounded = bool(bounded.all())
        self.scale: np.ndarray = scaling[0] if scaling else (high - low) / 2
        self.offset: np.ndarray = scaling[1] if scaling else (high + low) / 2
        self.n_continuous = len(low)
        self.choices = choices(layout)
        """How many choices each discrete element has."""
        self._decoders: list[Callable[[Array], Array]] = []
        start, first = 0, self.n_continuous
        for leaf, shape in zip(layout.leaves, layout.shapes, strict=True):
            if isinstance(leaf, Box):
                columns = slice(start, start := start + math.prod(shape))
                self._decoders.append(_box(leaf, columns, self.scale, self.offset))
            else:
                counts, starts = categories(leaf)
                columns = slice(first, first := first + len(counts))
                self._decoders.append(_discrete(shape, columns, starts))

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self.layout, (self.scale, self.offset))

    def __call__(self, action: Array) -> Leaves:
        """A batch of actions as leaves of the right shape and bounds, to be cast to its dtypes."""
        return tuple([decode(action) for decode in self._decoders])

    def invert(self, leaves: Leaves) -> np.ndarray:
        """A batch of the env's actions as the learner's."""
        continuous, discrete = [np.zeros((len(leaves[0]), 0))], []
        for space, leaf in zip(self.layout.leaves, leaves, strict=True):
            rows = leaf.reshape(len(leaf), -1)
            if isinstance(space, Box):
                continuous.append(rows)
                continue
            counts, starts = categories(space)
            discrete.append(choice := rows - np.array(starts))
            if ((choice < 0) | (choice >= counts) | (choice % 1 != 0)).any():
                raise ConfigError(f"the action {leaf} is not in {space}.")
        scaled = (np.hstack(continuous) - self.offset) / np.where(self.scale, self.scale, 1)
        return np.hstack([scaled, *discrete]).astype(np.float32)


def _box(box: Box, columns: slice, scale: Array, offset: Array) -> Callable[[Array], Array]:
    precision = np.result_type(box.dtype, np.float32)
    scale, offset = scale[columns].astype(precision), offset[columns].astype(precision)
    low, high = box.low.ravel().astype(precision), box.high.ravel().astype(precision)
    stretched = bool((scale != 1).any() or offset.any())
    whole_numbers, shape = np.dtype(box.dtype).kind != "f", (-1, *box.shape)

    def decode(action: Array) -> Array:
        value = action[:, columns] * scale + offset if stretched else action[:, columns]
        value = clip(value, low, high)
        return (value.round() if whole_numbers else value).reshape(shape)

    return decode


def _discrete(
    shape: tuple[int, ...], columns: slice, starts: list[int]
) -> Callable[[Array], Array]:
    shift, shape = np.array(starts) if any(starts) else None, (-1, *shape)

    def decode(action: Array) -> Array:
        choice = action[:, columns].astype(int)
        return (choice if shift is None else choice + shift).reshape(shape)

    return decode
