"""Taking what envs return in any form that has only one reading."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.utils import seeding

from canter.errors import ConfigError, brief
from canter.spaces import Layout, same_but_for_ones


class BadOutputError(Exception):
    """An env returned something unusable. The stepping loop adds which env, and when."""


def one_number(value: Any, noun: str) -> float:
    """From a number, or from an array or a list that holds just one."""
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise BadOutputError(f"the {noun} is {brief(value)}, not one number.") from None


def as_flag(value: Any, noun: str) -> bool:
    return value is True or not (value is False or value is None or not one_number(value, noun))


def shaped(layout: Layout, leaf: int, value: Any) -> np.ndarray:
    """One leaf of an observation in its space's shape, where they differ only by axes of one."""
    array, shape = np.asarray(value), layout.shapes[leaf]
    if not same_but_for_ones(array.shape, shape):
        label = layout.label(leaf, "observation")
        raise BadOutputError(f"the {label} has shape {array.shape}; its space says {shape}.")
    return array.reshape(shape)


def split_observation(layout: Layout, observation: Any) -> Sequence[Any]:
    try:
        return layout.split(observation)
    except (LookupError, TypeError) as error:
        message = f"the observation is not nested as its space, {layout}, is: {error!r}"
        raise BadOutputError(message) from None


def conformed(layout: Layout, observation: Any) -> Any:
    """A copy of an observation in exactly the shapes of its space, for Gymnasium's wrappers."""
    leaves = []
    for leaf, value in enumerate(split_observation(layout, observation)):
        array = shaped(layout, leaf, value)
        is_float = layout.dtypes[leaf].kind == "f"  # The writer checks that integers are whole.
        leaves.append(array.astype(layout.dtypes[leaf] if is_float else array.dtype)[()])
    return layout.join(leaves)


def observation_writer(layout: Layout, arrays: Sequence[np.ndarray]) -> Callable[[int, Any], None]:
    """A function that copies one env's observation into its row, never broadcast or truncated."""

    def leaf_writer(leaf: int) -> Callable[[int, Any], None]:
        array, shape = arrays[leaf], layout.shapes[leaf]
        label, (low, high) = (
            layout.label(leaf, "observation"),
            layout.ranges.get(leaf, (None, None)),
        )

        def write_leaf(index: int, value: Any) -> None:
            if getattr(value, "shape", None) != shape and (shape or type(value) is not int):
                value = shaped(layout, leaf, value)
            if low is not None and not (
                ((low <= value) & (value <= high)).all() if shape else low <= value <= high
            ):
                raise BadOutputError(layout.describe_outlier(leaf, value, "observation"))
            array[index] = value
            converted = type(value) is not int and getattr(value, "dtype", None) != array.dtype
            if converted and array.dtype.kind != "f" and (array[index] != value).any():
                raise BadOutputError(
                    f"the {label} does not fit its space's {array.dtype}: {brief(value)}"
                )

        return write_leaf

    writers = [leaf_writer(leaf) for leaf in range(len(arrays))]

    pairs = list(zip(writers, layout.paths, strict=True))

    def write_nested(index: int, observation: Any) -> None:
        for write, path in pairs:
            value = observation
            try:
                for key in path:
                    value = value[key]
            except (LookupError, TypeError):
                split_observation(layout, observation)  # It says what is wrong.
            write(index, value)

    return write_nested if layout.nested else writers[0]


def complete_reset(layer: Any) -> None:
    """Let an env or a wrapper whose `reset` lacks `seed` or `options` be called with both."""
    if "reset" not in vars(layer) and (missing := _missing_keywords(type(layer).reset)):
        layer.reset = functools.partial(_reset_without, layer, missing)


@functools.lru_cache(maxsize=256)
def _missing_keywords(reset: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(reset).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return frozenset(() if takes_any else {"seed", "options"} - parameters.keys())


def _reset_without(
    layer: Any, missing: frozenset[str], seed: int | None = None, options: Any = None
) -> Any:
    if options and "options" in missing:
        raise ConfigError(
            f"{type(layer).__name__}.reset takes no options, so it cannot be given "
            f"{brief(options)}. Write it as reset(self, *, seed=None, options=None)."
        )
    if seed is not None and "seed" in missing:
        layer.np_random = seeding.np_random(seed)[0]
    given = {"seed": seed, "options": options}
    return type(layer).reset(layer, **{name: given[name] for name in given.keys() - missing})
