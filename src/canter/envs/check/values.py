"""Findings about the numbers that an env gives."""

from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from canter.envs.check.sample import Sample
from canter.spaces import SENTINEL, Layout, holds_codes, is_image

_TINY, _HUGE, _ROUNDING = 1e-5, 1e6, 1e-13
"""Sizes far from 1. A feature that is `_ROUNDING` times the others is zero but for rounding."""
_FEWEST_STEPS = 20
"""Fewer do not show that something never varies."""
_PRESETS = (
    "The presets allow for that. With settings of your own, set normalize and robust_normalize."
)


def outside_the_space(layout: Layout, sample: Sample) -> Iterator[str]:
    for index, leaf in enumerate(layout.leaves):
        if isinstance(leaf, Box | MultiBinary):
            values = sample.leaf(index)
            bounds = (leaf.low, leaf.high) if isinstance(leaf, Box) else (0, 1)
            low, high = (np.broadcast_to(bound, leaf.shape) for bound in bounds)
            for step, *place in np.argwhere((values < low) | (values > high))[:1].tolist():
                element = tuple(place)
                yield (
                    f"the {_label(layout, index, element)} is outside its space at step {step}: "
                    f"{values[step][element]:g} is not within {low[element]:g} to "
                    f"{high[element]:g}."
                )


def odd_units(layout: Layout, sample: Sample) -> Iterator[str]:
    for index, leaf in enumerate(layout.leaves):
        if is_image(leaf) and holds_codes(codes := sample.leaf(index)):
            yield (
                f"the {_label(layout, index, ())} is declared as an image from 0 to 255, but "
                f"holds only codes from {codes.min()} to {codes.max()}. {_PRESETS}"
            )
        elif isinstance(leaf, Box) and leaf.dtype != np.uint8:
            for text, elements in _odd_features(sample.leaf(index).astype(float)).items():
                for element in np.argwhere(elements)[:1].tolist():
                    more = f" (as are {elements.sum() - 1} more)" if elements.sum() > 1 else ""
                    yield f"the {_label(layout, index, tuple(element))}{more} {text}. {_PRESETS}"
    if (size := max(map(abs, sample.rewards), default=0)) and not _TINY <= size <= _HUGE / 10:
        yield f"the rewards are in odd units: the largest has size {size:.2g}. {_PRESETS}"


def _odd_features(values: np.ndarray) -> dict[str, np.ndarray]:
    real = abs(values) < SENTINEL
    low = values.min(axis=0, where=real, initial=SENTINEL)
    high = values.max(axis=0, where=real, initial=-SENTINEL)
    size, varies = np.maximum(abs(low), abs(high)) * real.any(axis=0), high > low
    offset = varies & (size > _HUGE / 100) & (size > 10_000 * (high - low))
    tiny = varies & (size < _TINY) & (size > _ROUNDING * size.max())
    return {
        f"holds a sentinel of {SENTINEL:g} or more": ~real.all(axis=0),
        "is in odd units: it varies little around a large offset": offset,
        f"is in odd units: its size passes {_HUGE:g}": varies & (size > _HUGE) & ~offset,
        f"is in odd units: its size stays below {_TINY:g}": tiny,
    }


def never_varying(layout: Layout, sample: Sample) -> Iterator[str]:
    """A constant reward still tells something if it adds up over episodes of different lengths."""
    if (steps := len(sample.rewards)) < _FEWEST_STEPS:
        return
    leaves = [sample.leaf(index) for index in range(len(layout.leaves))]
    if all((values == values[0]).all() for values in leaves):
        yield f"the observation never varied in {steps:,} random steps. Does step update it?"
    if len({*sample.rewards}) == 1 and len({each.score for each in sample.episodes}) <= 1:
        yield (
            f"the reward never varied in {steps:,} random steps: it was always "
            f"{sample.rewards[0]:g}. An agent learns nothing until it meets another."
        )


def _label(layout: Layout, leaf: int, element: tuple[int, ...]) -> str:
    return f"{layout.label(leaf, 'observation')}{list(element) or ''}"
