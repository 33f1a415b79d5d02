"""How much memory a description stands for, worked out before anything is built from it."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from canter.storage.limits import TooLargeError

SPARE_ELEMENTS = 2**22
"""How many more inputs and units than weights a network may have. Most have far fewer."""
PART = 256
"""What a leaf of a space or a layer counts as, since each takes time to build however small."""
_MAX_AXES = 32


def elements(shape: Iterable[Any]) -> int:
    """An empty axis counts as one, or it would hide the lengths of the others."""
    count = 1
    for axis, length in enumerate(map(operator.index, shape)):
        if length < 0 or axis >= _MAX_AXES:
            raise ValueError(f"it has a shape with a negative length, or over {_MAX_AXES} axes")
        count *= max(1, length)
    return count


def space_size(space: Mapping[str, Any]) -> tuple[int, int]:
    """The leaves of a described space, and its elements. Each choice of a discrete one counts."""
    match space["type"]:
        case "Dict" | "Tuple":
            items = space["items"]
            sizes = [space_size(x[1] if space["type"] == "Dict" else x) for x in items]
            return sum(leaves for leaves, _ in sizes), sum(size for _, size in sizes)
        case "Discrete":
            return 1, elements([space["n"]])
        case "MultiDiscrete":
            return 1, sum(elements([n]) for n in np.ravel(np.array(space["nvec"], object)))
    return 1, elements(space["shape"])


def space_cost(space: Mapping[str, Any]) -> int:
    leaves, size = space_size(space)
    return PART * leaves + size


def require_backed(size: int, weights: int, spare: int = SPARE_ELEMENTS) -> None:
    if size > weights + spare:
        asked = f"{size:,}" if size < 10**18 else "over 10^18"
        raise TooLargeError(
            f"its spaces and layers have {asked} elements, and a file of {weights:,} weights may "
            f"describe {weights + spare:,}"
        )
