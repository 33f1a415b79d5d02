"""The kinds of field that algorithms' settings have, and how JAX sees them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple, TypeAlias

import jax
from msgspec import Meta

from canter.errors import ConfigError, unknown
from canter.schedules import Linear, parse_schedule
from canter.settings import Settings, checked

Widths: TypeAlias = tuple[Annotated[int, Meta(ge=1, le=65_536)], ...]


def shaping(default: Any, parse: Callable[[str, Any], Any] | None = None) -> Any:
    """A setting that fixes shapes, so that another value means another compilation."""
    return dataclasses.field(default=default, metadata={"static": True, "parse": parse})


def scheduled(default: float | None) -> Any:
    """A setting that may be a schedule. If its default is None, it may be None."""

    def parse(name: str, value: Any) -> Any:
        return None if value is None and default is None else parse_schedule(name, value)

    return dataclasses.field(default=default, metadata={"parse": parse})


class NetArch(NamedTuple):
    actor: tuple[int, ...]
    critic: tuple[int, ...]


def hidden_layers(default: tuple[int, ...], critic_key: str) -> Any:
    """A setting of hidden widths: one list for both networks, or `{"pi": ..., critic_key: ...}`."""

    def parse(name: str, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return checked(name, value, Widths)
        keys = "pi", critic_key
        for key in value:
            if key not in keys:
                raise unknown("key", key, keys, name)
        if len(value) != len(keys):
            raise ConfigError(f"{name} needs both 'pi' and {critic_key!r}, not {value!r}.")
        return _Separate({key: checked(f"{name}.{key}", value[key], Widths) for key in keys})

    return shaping(default, parse)


class _Separate(dict[str, tuple[int, ...]]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.items()))


def widths(setting: Any) -> NetArch:
    return NetArch(*setting.values()) if isinstance(setting, dict) else NetArch(setting, setting)


def register_settings(cls: type[Settings]) -> None:
    """Make a settings class a pytree whose leaves are its numbers and schedules."""

    @functools.cache
    def static_names() -> frozenset[str]:
        return frozenset(f.name for f in dataclasses.fields(cls) if f.metadata.get("static"))

    def flatten(settings: Any) -> tuple[list[Any], Any]:
        fixed, traced, static = [], {}, static_names()
        for name, value in vars(settings).items():
            if name in static or type(value) in (bool, str):
                fixed.append((name, value))
            else:
                traced[name] = value
        return list(traced.values()), (tuple(fixed), tuple(traced))

    def unflatten(structure: Any, leaves: Any) -> Any:
        settings = object.__new__(cls)  # Tracers would not pass the checks.
        fixed, names = structure
        vars(settings).update([*fixed, *zip(names, leaves, strict=True)])
        return settings

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)


register_settings(Linear)
