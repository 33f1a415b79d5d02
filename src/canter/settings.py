"""Frozen dataclasses whose fields are checked against their annotations."""

import dataclasses
import functools
import math
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Self, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta

from canter.errors import ConfigError, brief, unknown
from canter.importing import reference, unwritable

Count: TypeAlias = Annotated[int, Meta(ge=1)]
Natural: TypeAlias = Annotated[int, Meta(ge=0)]
Positive: TypeAlias = Annotated[float, Meta(gt=0)]
NonNegative: TypeAlias = Annotated[float, Meta(ge=0)]
Fraction: TypeAlias = Annotated[float, Meta(ge=0, le=1)]


def checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the annotated type, so that `1e6` is an integer and `"0.5"` a number."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, str):
        value = spelled(value, _choices(annotation))
    try:
        result = msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        choices = _choices(annotation)
        if choices and isinstance(value, str):
            raise unknown(name, value, choices) from None
        reason = str(error).replace("`", "").replace(" | ", " or ").replace("$", name)
        raise ConfigError(f"{name} cannot be {brief(value)}. {reason}.") from None
    if isinstance(result, float) and not math.isfinite(result):
        raise ConfigError(f"{name} cannot be {brief(value)}. Expected a finite number.")
    return result


def plain_name(name: object) -> str:
    """Without letter case and separators, so that `LeakyReLU` is `leaky_relu`."""
    return re.sub(r"[\s_-]", "", str(name)).lower()


def spelled(name: str, known: Iterable[object]) -> Any:
    """The one of `known` that a name stands for, however it was typed. Else the name itself."""
    return next((each for each in known if plain_name(each) == plain_name(name)), name)


def _choices(annotation: Any) -> tuple[str, ...]:
    parts = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return parts
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return tuple(choice for part in parts for choice in _choices(part)) if is_union else ()


def _read_annotations(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


_annotations: Callable[[Any], dict[str, Any]] = functools.cache(_read_annotations)


@dataclasses.dataclass(frozen=True)
class Settings:
    """Refuses unknown names and impossible values when it is made.

    A field may have a `parse` function in its metadata, which then replaces the type check.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        for name in kwargs:
            if name not in _annotations(cls):
                raise unknown("setting", name, _annotations(cls), cls.__name__)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if parse := field.metadata.get("parse"):
                value = parse(field.name, value)
            else:
                value = checked(field.name, value, _annotations(type(self))[field.name])
            object.__setattr__(self, field.name, value)

    @classmethod
    def names(cls) -> list[str]:
        return list(_annotations(cls))

    def to_dict(self) -> dict[str, Any]:
        """Plain data from which the same settings can be made again."""
        return {name: as_data(getattr(self, name)) for name in self.names()}


def as_data(value: Any) -> Any:
    if isinstance(value, Settings):
        return value.to_dict()
    if type(value) is tuple and any(map(callable, value)):
        return list(map(as_data, value))
    value = reference(value) if callable(value) else value
    return unwritable(value) if callable(value) else msgspec.to_builtins(value)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, mapping by mapping. Neither is changed."""
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both else value
    return result


def nested(changes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Values under names such as `env.kwargs.g` as mappings, each laid over those before."""
    result: dict[str, Any] = {}
    for name, value in changes:
        for key in reversed(name.split(".")):
            value = {key: value}
        result = merged(result, value)
    return result
