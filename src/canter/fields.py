"""The kinds of field that algorithms' settings have, and how JAX sees them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax

from canter.errors import ConfigError, unknown
from canter.importing import plugins
from canter.schedules import Curve, Linear, Schedule, parse_schedule
from canter.settings import Settings, spelled


def shaping(default: Any, parse: Callable[[str, Any], Any] | None = None) -> Any:
    """A setting that fixes shapes, so that another value means another compilation."""
    return dataclasses.field(default=default, metadata={"static": True, "parse": parse})


def parsed(default: Any, parse: Callable[[str, Any], Any]) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse})


def scheduled(default: Schedule | None) -> Any:
    """A setting that may be a schedule. If its default is None, it may be None."""

    def parse(name: str, value: Any) -> Any:
        return None if value is None and default is None else parse_schedule(name, value)

    return parsed(default, parse)


@dataclasses.dataclass(frozen=True)
class Choice(Settings):
    """One of several kinds of a thing, each with settings of its own."""

    kind: ClassVar[str]
    """Its name in a config file."""

    def __init_subclass__(cls) -> None:
        register_settings(cls)

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind} | super().to_dict()


def one_of(default: Choice | None, *choices: type[Choice]) -> Any:
    """A setting that is a `Choice`, the name of its kind, or `{kind: name, ...}`."""
    kinds = {choice.kind: choice for choice in choices}

    def parse(name: str, value: Any) -> Any:
        if value is None or isinstance(value, choices):
            return value or default
        fields = {"kind": value} if isinstance(value, str) else value
        if not (isinstance(fields, Mapping) and isinstance(fields.get("kind"), str)):
            example = choices[-1]
            raise ConfigError(
                f"{name} cannot be {value!r}. Give one such as canter.{example.__name__}(), "
                f"which a file writes as {{kind: {example.kind}}} with any of its settings."
            )
        fields = {str(key): item for key, item in fields.items()}
        if (kind := spelled(fields.pop("kind"), kinds)) in kinds:
            return kinds[kind](**fields)
        if (kind := spelled(kind, others := plugins(name))) not in others:
            raise unknown(name, kind, [*kinds, *others])
        return others[kind]()(**fields)

    return parsed(default, parse)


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
jax.tree_util.register_static(Curve)
