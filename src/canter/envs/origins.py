"""Where an episode came from, so that a new copy of its env can be brought to the same state.

Pickling would run code on loading, and drops the state of MuJoCo and Box2D. But an env that is
reset with the same generators, and given the same actions, does the same again.
"""

import collections
import itertools
import random
import zlib
from collections.abc import KeysView
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from gymnasium.wrappers.utils import RunningMeanStd

from canter.arrays import detached
from canter.envs.footprint import is_users
from canter.envs.wrappers import Env, layers

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_OWN = "lasting state"
_NORMALIZERS = NormalizeObservation, NormalizeReward
_DEPTH, _MOST_ITEMS, _MOST_NUMBERS = 2, 64, 4096
"""How much of an attribute its digest covers."""


class Origin(NamedTuple):
    seed: int | None
    """Of the reset that began the episode."""
    lasting: dict[str, Any]
    """What `Lasting.get` gave just before that reset."""
    steps: int
    """Taken since."""
    score: float


def attribute_digests(env: Env) -> dict[str, int]:
    """Of the plain data that the user's layers hold, and Gymnasium's normalising wrappers."""
    found = {}
    for layer in layers(env):
        if is_users(type(layer).__module__) or isinstance(layer, _NORMALIZERS):
            for name, value in vars(layer).items():
                if name != "_np_random_seed":  # Gymnasium's note of a reset long ago.
                    found[f"{type(layer).__name__}.{name}"] = _digest(value, _DEPTH)
    return found


def _digest(value: Any, depth: int) -> int:
    if isinstance(value, int | float | np.generic):
        return zlib.crc32(repr(value.item() if isinstance(value, np.generic) else value).encode())
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return zlib.crc32(value.flat[:_MOST_NUMBERS].tobytes())
    if isinstance(value, RunningMeanStd) or is_users(type(value).__module__):
        value = {} if isinstance(value, gymnasium.Env) else getattr(value, "__dict__", {})
    if depth and isinstance(value, dict | list | tuple | collections.deque):
        items = itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
        return hash((len(value), *(_digest(item, depth - 1) for item in items))) % 2**32
    return 0


class Lasting:
    """What outlasts an env's episodes: the generators that it and its wrappers hold as attributes,
    and whatever their `get_lasting_state` methods give.
    """

    def __init__(self, env: Env) -> None:
        self._places: dict[str, tuple[Any, str]] = {}
        for depth, layer in enumerate(reversed(layers(env))):
            names = [name for name, x in vars(layer).items() if _has_state(x)]
            names += [_OWN] * hasattr(layer, "get_lasting_state")
            self._places |= {f"{depth}.{name}": (layer, name) for name in names}

    def keys(self) -> KeysView[str]:
        return self._places.keys()

    def get(self) -> dict[str, Any]:
        return {key: _get(*place) for key, place in self._places.items()}

    def generators(self) -> dict[str, Any]:
        return {key: _get(*place) for key, place in self._places.items() if place[1] != _OWN}

    def set(self, states: dict[str, Any]) -> None:
        for key, state in states.items():
            _set(*self._places[key], state)


def _has_state(value: Any) -> bool:
    return isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)


def _get(layer: Any, name: str) -> Any:
    if name == _OWN:
        return detached(layer.get_lasting_state())
    generator = getattr(layer, name, None)
    return generator_state(generator) if _has_state(generator) else None


def _set(layer: Any, name: str, state: Any) -> None:
    if name == _OWN:
        layer.set_lasting_state(state)
    else:
        set_generator_state(getattr(layer, name), state)


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
