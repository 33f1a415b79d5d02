"""Adding an entry to an observation. One that is no Dict becomes the entry `observation`."""

from collections.abc import Callable
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Dict

from canter.errors import ConfigError


def with_entry(
    space: Space[Any], key: str, entry: Space[Any]
) -> tuple[Dict, Callable[[Any, Any], dict[str, Any]]]:
    """The space, and a function of an observation and the entry's value."""
    if not isinstance(space, Dict):
        both = Dict([("observation", space), (key, entry)])
        return both, lambda observation, value: {"observation": observation, key: value}
    if key in space.spaces:
        raise ConfigError(f"the observation has an entry {key!r} already.")
    return Dict([*space.items(), (key, entry)]), lambda observation, value: {
        **observation,
        key: value,
    }
