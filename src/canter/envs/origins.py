"""Where an episode came from, so that a new copy of its env can be brought to the same state.

Pickling would run code on loading, and drops the state of MuJoCo and Box2D. But an env that is
reset with the same generators, and given the same actions, does the same again.
"""

import random
from collections.abc import KeysView
from typing import Any, NamedTuple

import numpy as np

from canter.arrays import detached
from canter.envs.wrappers import Env, layers

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_OWN = "lasting state"


class Origin(NamedTuple):
    seed: int | None
    """Of the reset that began the episode."""
    lasting: dict[str, Any]
    """What `Lasting.get` gave just before that reset."""
    steps: int
    """Taken since."""
    score: float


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
