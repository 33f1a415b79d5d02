"""Any Gymnasium space as a flat tuple of arrays, and back."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from canter.arrays import Array, Leaves
from canter.errors import ConfigError, brief

Leaf: TypeAlias = Box | Discrete | MultiDiscrete | MultiBinary
Path: TypeAlias = tuple[Any, ...]

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
"""The keys of a goal env's observation."""
SENTINEL = 1e30
"""A number of this size or more stands for a missing value, as `np.finfo(np.float32).max` does."""
_LARGE_SIDE, _MOST_CODES = 16, 32
MASK = "action_mask"
"""The key of an action mask, in an info or in a Dict observation."""


class Layout:
    """A space, with its Dicts and Tuples opened into leaves in Gymnasium's order.

    Layouts of equal spaces are equal and hash alike, so compiled programs are shared.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        found = list(_walk(space, ()))
        if not found:
            raise ConfigError(f"the space {space} is empty.")
        self.paths = tuple(path for path, _ in found)
        self.leaves = tuple(leaf for _, leaf in found)
        self.shapes: tuple[tuple[int, ...], ...] = tuple(leaf.shape or () for leaf in self.leaves)
        self.dtypes = tuple(np.dtype(leaf.dtype) for leaf in self.leaves)
        self.learner_dtypes = tuple(
            dtype if dtype.itemsize < 4 else np.dtype("f4" if isinstance(leaf, Box) else "i4")
            for leaf, dtype in zip(self.leaves, self.dtypes, strict=True)
        )
        """Learners compute in 32 bits. Narrower types, such as an image's, stay as they are."""
        self.nested = self.paths != ((),)
        self.pictures = [
            n for n, x in enumerate(self.leaves) if is_image(x) and len(x.shape or ()) == 3
        ]
        """The leaves whose channels a policy takes either first or last."""
        self.ranges = {
            n: _range(x)
            for n, x in enumerate(self.leaves)
            if isinstance(x, Discrete | MultiDiscrete)
        }
        """The lowest and the highest value of each leaf that networks read as one-hot."""
        self.mask_leaves = [n for n, path in enumerate(self.paths) if path[:1] == (MASK,)]
        self._identity = json.dumps(describe(space))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __str__(self) -> str:
        """The space on one short line."""
        parts = [
            f"Box{leaf.shape}" if isinstance(leaf, Box) and len(str(leaf)) > 50 else str(leaf)
            for leaf in self.leaves
        ]
        return " ".join(str(self.join(parts)).replace("'", "").split())

    def split(self, value: Any) -> Leaves:
        """The leaves of one value, or of a batch in Gymnasium's form."""
        if not self.nested:
            return (value,)
        leaves = []
        for path in self.paths:
            leaf = value
            for key in path:
                leaf = leaf[key]
            leaves.append(leaf)
        return tuple(leaves)

    def join(self, leaves: Sequence[Array]) -> Any:
        return _assemble(self.space, iter(leaves)) if self.nested else leaves[0]

    def with_leaves(self, leaves: Sequence[Space[Any]]) -> Space[Any]:
        """The same nesting around other leaves."""
        return _as_space(self.join(leaves))

    def label(self, leaf: int, noun: str) -> str:
        """How a message names a leaf, such as `observation['goal']`."""
        return noun + "".join(f"[{key!r}]" for key in self.paths[leaf])

    def describe_outlier(self, leaf: int, value: Any, noun: str) -> str | None:
        """What to say of a discrete leaf's value, or batch of values, that is outside its space."""
        (low, high), value = self.ranges[leaf], np.asarray(value)
        if value.dtype.kind in "iu" and not value.ndim and low <= int(value) <= high:
            return None
        outside = ~((low <= value) & (value <= high) & (value % 1 == 0))
        if not outside.any():
            return None
        place = tuple(np.argwhere(outside)[0].tolist())
        element = place[len(place) - len(self.shapes[leaf]) :]
        return (
            f"the {self.label(leaf, noun)}{list(element) or ''} is {value[place]}, which is "
            f"outside its space, {self.leaves[leaf]}. Correct it, or widen the space."
        )

    def fits(self, other: "Layout") -> bool:
        """Whether a network built for one reads the other: bounds and precision may differ,
        and where a picture has its channels.
        """
        return self._signature() == other._signature()

    def in_own_order(self, leaves: Sequence[Array]) -> Leaves:
        """With each picture whose channels are at the other end turned around."""
        turned = list(leaves)
        for index in self.pictures:
            given, own = turned[index].shape[-3:], self.shapes[index]
            if given != own and _channels_first(given) == _channels_first(own):
                turned[index] = np.moveaxis(
                    turned[index], *(-3, -1)[:: 1 if given[0] < own[0] else -1]
                )
        return tuple(turned)

    def _signature(self) -> list[Any]:
        shapes = [
            _channels_first(x) if n in self.pictures else x for n, x in enumerate(self.shapes)
        ]
        return [
            (path, shape, is_image(leaf), None if isinstance(leaf, Box) else categories(leaf))
            for path, shape, leaf in zip(self.paths, shapes, self.leaves, strict=True)
        ]


def _range(leaf: Discrete | MultiDiscrete) -> tuple[Any, Any]:
    if isinstance(leaf, Discrete):
        return int(leaf.start), int(leaf.start) + int(leaf.n) - 1
    return leaf.start, leaf.start + (leaf.nvec - 1)


def same_but_for_ones(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether two shapes differ only by axes of length one, as (1, 3) and (3,) do."""
    return [size for size in shape if size != 1] == [size for size in other if size != 1]


def _channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    last = len(shape) == 3 and shape[2] < min(shape[:2])
    return (shape[2], *shape[:2]) if last else shape


def is_image(space: Space[Any]) -> bool:
    """Bytes in two or more dimensions that span 0 to 255, in any channel order."""
    return (
        isinstance(space, Box)
        and space.dtype == np.uint8
        and len(space.shape) >= 2
        and bool((space.low == 0).all() and (space.high == 255).all())
    )


def picture_axis(shape: tuple[int, ...]) -> tuple[int, int]:
    """The first of an array's largest two neighbouring axes, and the shorter side of those."""
    sides = [sorted(pair) for pair in itertools.pairwise(shape)] or [[0, 0]]
    axis = max(range(len(sides)), key=lambda axis: (sides[axis][0], -sides[axis][1]))
    return axis, sides[axis][0]


def is_large_image(space: Space[Any]) -> bool:
    """A smaller one is most often a board of codes, which is learned sooner as a vector."""
    return is_image(space) and picture_axis(space.shape or ())[1] >= _LARGE_SIDE


def holds_codes(images: np.ndarray) -> bool:
    """Whether bytes that are not all alike lie as close together as a board's codes do."""
    return 0 < int(images.max()) - int(images.min()) < _MOST_CODES


def describe_not_finite(label: str, value: np.ndarray) -> str:
    place = np.argwhere(~np.isfinite(value))[0].tolist()
    where = f" at {place}" if place else ""
    return f"the {label} holds NaN or infinity: {value[tuple(place)]}{where}."


def has_bounds(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Which elements have both. Envs often write `finfo.max` for a bound that they do not have."""
    return (low.astype(float) > -1e18) & (high.astype(float) < 1e18)


def categories(leaf: Discrete | MultiDiscrete | MultiBinary) -> tuple[list[int], list[int]]:
    """For each element of a discrete leaf, its number of choices and the first of them."""
    if isinstance(leaf, MultiBinary):
        size = int(np.prod(leaf.shape))
        return [2] * size, [0] * size
    counts = leaf.n if isinstance(leaf, Discrete) else leaf.nvec
    return np.ravel(counts).tolist(), np.ravel(leaf.start).tolist()


def choices(actions: Layout) -> list[int]:
    """How many choices each discrete element has."""
    return [n for leaf in actions.leaves if not isinstance(leaf, Box) for n in categories(leaf)[0]]


def checked_mask(masks: Any, counts: Sequence[int], batch: int) -> np.ndarray:
    """A batch of action masks as (batch, choices). Each is flat, or in parts by element."""
    try:
        if not (isinstance(masks, np.ndarray) and masks.dtype != object):
            masks = np.array([np.concatenate([np.ravel(part) for part in mask]) for mask in masks])
        allowed = masks.reshape(batch, sum(counts)) != 0
        if masks.dtype.kind not in "biuf" or (masks.reshape(allowed.shape) != allowed).any():
            raise ValueError
    except (TypeError, ValueError):
        raise ConfigError(
            f"an action mask must be {sum(counts)} ones and zeros, one for each choice. "
            f"For {batch} observation{'s' * (batch > 1)} there is {brief(masks)}."
        ) from None
    if not np.logical_or.reduceat(allowed, np.cumsum([0, *counts[:-1]]), axis=1).all():
        raise ConfigError("an action mask forbids every choice.")
    return allowed.view(np.int8)


def mask_in(observations: Layout, leaves: Sequence[Array], counts: Sequence[int]) -> Array:
    """The masks in a batch of Dict observations, as (batch, choices). Of a stack, the newest."""
    parts = [leaves[index] for index in observations.mask_leaves]
    sizes = [math.prod(part.shape[1:]) for part in parts]
    if sum(sizes) != sum(counts) == sum(math.prod(part.shape[2:]) for part in parts):
        parts = [part[:, part.shape[1] - 1] for part in parts]
    rows = [part.reshape(len(part), -1) for part in parts]
    return rows[0].__array_namespace__().concat(rows, axis=1)


def random_allowed(
    actions: Layout, leaves: Sequence[Array], masks: np.ndarray, rng: np.random.Generator
) -> Leaves:
    """A batch of actions, with each discrete element drawn again from what its mask allows."""
    scores, start, result = np.where(masks, rng.random(masks.shape), -1), 0, list(leaves)
    for index, leaf in enumerate(actions.leaves):
        if not isinstance(leaf, Box):
            columns = []
            for count, first in zip(*categories(leaf), strict=True):
                columns.append(first + scores[:, start : start + count].argmax(axis=1))
                start += count
            drawn = np.array(columns, leaf.dtype).T
            result[index] = drawn.reshape(len(masks), *actions.shapes[index])
    return tuple(result)


def is_allowed(actions: Layout, leaves: Sequence[Array], mask: np.ndarray) -> bool:
    """Whether a checked mask allows one action."""
    start = 0
    for leaf, value in zip(actions.leaves, leaves, strict=True):
        if not isinstance(leaf, Box):
            for count, first, choice in zip(*categories(leaf), np.ravel(value), strict=True):
                if not mask[start + int(choice) - first]:
                    return False
                start += count
    return True


def describe(space: Any) -> dict[str, Any]:
    """The space as JSON data, from which `restore` makes it again."""
    if isinstance(space, Dict):
        items = [[key, describe(item)] for key, item in space.spaces.items()]
        return {"type": "Dict", "items": items}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "items": [describe(item) for item in space.spaces]}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "shape": [int(size) for size in space.shape]}
    if isinstance(space, Box):
        kind = "Box"
        fields = {"shape": list(space.shape), "low": _bound(space.low), "high": _bound(space.high)}
    elif isinstance(space, Discrete):
        kind, fields = "Discrete", {"n": int(space.n), "start": int(space.start)}
    else:
        kind, fields = "MultiDiscrete", {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
    return {"type": kind, "dtype": np.dtype(space.dtype).name, **fields}


def restore(data: dict[str, Any]) -> Space[Any]:
    if np.dtype(data.get("dtype")).kind not in "biuf":  # One element of text may be any size.
        raise ValueError(f"it has a space of {brief(data['dtype'])}, which is not of numbers")
    match data["type"]:
        case "Dict":
            return Dict([(key, restore(item)) for key, item in data["items"]])
        case "Tuple":
            return Tuple([restore(item) for item in data["items"]])
        case "MultiBinary":
            return MultiBinary(data["shape"][0] if len(data["shape"]) == 1 else data["shape"])
        case "Discrete":
            return Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return MultiDiscrete(data["nvec"], dtype=data["dtype"], start=data["start"])
        case "Box":
            low, high = (
                np.full(data["shape"], np.array(data[side], object).astype(data["dtype"]))
                for side in ("low", "high")
            )
            return Box(low, high, dtype=data["dtype"])
    raise ValueError(f"unknown kind of space {data['type']!r}")


def _bound(bound: np.ndarray) -> Any:
    """One number where all are alike. Infinities become text, since JSON has none."""
    if bound.size and (bound == bound.flat[0]).all():
        bound = np.asarray(bound.flat[0])
    return np.where(np.isfinite(bound), bound.astype(object), bound.astype(str)).tolist()


def _walk(space: Space[Any], path: Path) -> Iterator[tuple[Path, Leaf]]:
    if isinstance(space, Dict):
        for key, item in space.spaces.items():
            yield from _walk(item, (*path, key))
    elif isinstance(space, Tuple):
        for index, item in enumerate(space.spaces):
            yield from _walk(item, (*path, index))
    elif isinstance(space, Leaf):
        yield path, space
    else:
        where = "".join(f"[{key!r}]" for key in path)
        raise ConfigError(
            f"canter cannot batch a {type(space).__name__} space{where and ' at ' + where}. "
            "Use Box, Discrete, MultiDiscrete and MultiBinary in any Dict or Tuple, "
            "or leave it out with the env setting filter_keys."
        )


def _assemble(space: Space[Any], leaves: Iterator[Array]) -> Any:
    if isinstance(space, Dict):
        return {key: _assemble(item, leaves) for key, item in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(_assemble(item, leaves) for item in space.spaces)
    return next(leaves)


def _as_space(nest: Any) -> Space[Any]:
    if isinstance(nest, dict):
        return Dict([(key, _as_space(item)) for key, item in nest.items()])
    return Tuple(map(_as_space, nest)) if isinstance(nest, tuple) else nest
