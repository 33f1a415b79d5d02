"""The description of an env, from which every copy of it is built."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, field
from pathlib import Path, PurePath
from types import MappingProxyType
from typing import Annotated, Any, NamedTuple, Self

import gymnasium
import numpy as np
from msgspec import Meta

from canter.arrays import detached
from canter.errors import ConfigError
from canter.importing import UNWRITABLE, module_of, reference, unwritable
from canter.settings import Count, Settings, merged

_Bounded = Annotated[int, Meta(ge=1, le=10_000)]
"""A size that multiplies an observation's, so a small file must not make it huge."""

_TUPLE, _PATH = "python_tuple", "python_path"


class WrapperConfig(NamedTuple):
    wrapper: str | Callable[..., Any]
    kwargs: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class ByIndex:
    """An env that is made by another factory at each place in a vector env."""

    factories: tuple[Callable[..., Any], ...]

    def __call__(self, **kwargs: Any) -> Any:
        return self.factories[0](**kwargs)


def refuse_several_agents(env: Any, name: str) -> None:
    """PettingZoo's envs have `step` and `reset` too, and would pass for those of the old Gym."""
    classes = (env if isinstance(env, type) else type(env)).__mro__
    if any(cls.__module__.startswith("pettingzoo.") for cls in classes) or (
        not isinstance(env, gymnasium.Env | type) and hasattr(env, "possible_agents")
    ):
        raise ConfigError(
            f"{name} is a PettingZoo env, with several agents, and canter trains one agent. "
            "Wrap it in a gymnasium.Env that plays the other agents itself."
        )


def _parse_id(name: str, value: Any) -> Any:
    refuse_several_agents(value, getattr(value, "__name__", type(value).__name__))
    if isinstance(value, str) or callable(value) or hasattr(value, "step"):
        return value
    raise ConfigError(f"an env is an id, a class, a factory or an EnvConfig, not {value!r}.")


def _parse_kwargs(name: str, value: Any) -> Mapping[str, Any]:
    value = {} if value is None else value
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ConfigError(f"{name} cannot be {value!r}. Expected names with values.")
    return MappingProxyType(detached(dict(value)))


def _parse_callable(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str) or callable(value):
        return value
    raise ConfigError(f"{name} cannot be {value!r}. Expected a callable or 'module:name'.")


def _parse_wrappers(name: str, value: Any) -> tuple[WrapperConfig, ...]:
    if not isinstance(value, list | tuple):
        value = [] if value is None else [value]
    wrappers = []
    for item in value:
        match item:
            case Mapping() if len(item) == 1:
                [(wrapper, kwargs)] = item.items()
            case [wrapper, Mapping() as kwargs]:
                pass
            case _:
                wrapper, kwargs = item, {}
        if not (isinstance(wrapper, str) or callable(wrapper)):
            raise ConfigError(
                f"{name} cannot hold {item!r}. A wrapper is a callable or 'module:name', "
                "alone, as (wrapper, kwargs) or as {wrapper: kwargs}."
            )
        wrappers.append(WrapperConfig(wrapper, _parse_kwargs(f"kwargs of {wrapper}", kwargs)))
    return tuple(wrappers)


@dataclasses.dataclass(frozen=True)
class EnvConfig(Settings):
    """An env and what is done to it, in the order of the fields below."""

    id: Any = field(metadata={"parse": _parse_id})
    """A registered id, `module:Id`, `module:Class`, a class or a factory."""
    _: KW_ONLY
    kwargs: Mapping[str, Any] = field(default_factory=dict, metadata={"parse": _parse_kwargs})
    """Passed to the env's constructor."""
    eval_kwargs: Mapping[str, Any] = field(default_factory=dict, metadata={"parse": _parse_kwargs})
    """Merged into `kwargs`, at any depth, for evaluation only."""
    initializer: Any = field(default=None, metadata={"parse": _parse_callable})
    """Called without arguments in each process, before that process builds its envs."""
    max_episode_steps: Count | None = None
    """A time limit, in place of the registered one."""
    wrappers: Any = field(default=(), metadata={"parse": _parse_wrappers})
    """Innermost first. Each is a callable or `module:name`, alone or with its kwargs."""
    filter_keys: tuple[str | int, ...] | None = None
    """The entries of a Dict or Tuple observation to keep."""
    grayscale: bool = False
    """Turn each RGB image to one channel."""
    resize: tuple[_Bounded, _Bounded] | None = None
    """The height and width of each image."""
    flatten: bool = False
    """Join the observation into one vector, as `gymnasium.spaces.flatten` does."""
    frame_stack: _Bounded | None = None
    """Stack this many observations on a new first axis, the newest last."""
    time_feature: bool = False
    """Add the fraction of the time limit that is left to the observation."""
    clip_actions: bool = False
    """Clip each action to the env's bounds."""
    rescale_actions: bool = False
    """Take actions in [-1, 1] and stretch them to the env's bounds."""
    reward_scale: float = 1.0
    """Multiplies the reward that is learned from. Scores stay raw."""
    monitor_keys: tuple[str, ...] = ()
    """Keys of an episode's last info to add to the monitor file."""

    @classmethod
    def of(cls, env: Any) -> "EnvConfig":
        return env if isinstance(env, EnvConfig) else cls(env)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        if lost := _find_unwritable(data):
            raise ConfigError(
                f"the env was given {lost}, which this file does not hold. "
                "Give that again with --env, --config or --set, or use the env from Python."
            )
        if "id" not in data:
            raise ConfigError("the env settings have no 'id'.")
        return cls(**{str(name): _typed(value) for name, value in data.items()})

    def to_dict(self) -> dict[str, Any]:
        data = {name: getattr(self, name) for name in self.names()}
        data["id"] = reference(self.id)
        data["initializer"] = self.initializer and reference(self.initializer)
        data["wrappers"] = [
            {name: kwargs} if isinstance(name := reference(wrapper), str) and kwargs else name
            for wrapper, kwargs in self.wrappers
        ]
        own = {name: list(data[name]) for name in data if type(data[name]) is tuple}
        return {name: _plain(value) for name, value in (data | own).items()}

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def arguments(self, *, evaluation: bool) -> dict[str, Any]:
        """A copy of the constructor's kwargs that an env is free to change."""
        arguments: dict[str, Any] = detached(
            merged(self.kwargs, self.eval_kwargs if evaluation else {})
        )
        return arguments

    @property
    def name(self) -> str:
        """What to call the env in messages and folder names."""
        if isinstance(self.id, str):
            return self.id
        env = getattr(self.id, "unwrapped", self.id) if self.is_instance else self.id
        env = getattr(env, "func", env)
        registered = getattr(getattr(env, "spec", None), "id", None)
        registered = env.env_name if hasattr(env, "advance_with_infos") else registered
        return str(registered or getattr(env, "__name__", type(env).__name__))

    @property
    def changes(self) -> set[str]:
        """The names of the settings that are not at their defaults."""
        plain = EnvConfig(self.id)
        return {name for name in self.names()[1:] if getattr(self, name) != getattr(plain, name)}

    @property
    def is_instance(self) -> bool:
        """Whether the env is one ready-made object, of which no copy can be built."""
        return hasattr(self.id, "step") and not (
            isinstance(self.id, type) or hasattr(self.id, "to_gymnasium")
        )

    @property
    def modules(self) -> list[str]:
        """The modules that building this env imports because the config names them."""
        names = [self.initializer, *(wrapper for wrapper, _ in self.wrappers)]
        if isinstance(self.id, str) and ":" in self.id:
            names.append(self.id)
        return sorted({module_of(name) for name in names if isinstance(name, str)})

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {name: getattr(self, name) for name in self.names()}
        fields["kwargs"], fields["eval_kwargs"] = dict(self.kwargs), dict(self.eval_kwargs)
        fields["wrappers"] = [(wrapper, dict(kwargs)) for wrapper, kwargs in self.wrappers]
        return _unpickle, (fields,)


def _unpickle(fields: dict[str, Any]) -> EnvConfig:
    return EnvConfig(**fields)


def without_text(data: Mapping[str, Any]) -> dict[str, Any]:
    """`to_dict` data for a file that gets passed on. Text in kwargs may be a key or a path."""

    def withhold(value: Any) -> Any:
        if isinstance(value, Mapping) and UNWRITABLE not in value:
            return {str(key): withhold(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(withhold, value))
        return {UNWRITABLE: "text"} if isinstance(value, str) else value

    wrappers = [x if isinstance(x, str) else withhold(x) for x in data.get("wrappers") or []]
    kwargs = {name: withhold(data.get(name)) for name in ("kwargs", "eval_kwargs")}
    return {**data, **kwargs, "wrappers": wrappers}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PurePath):
        return {_PATH: str(value)}
    if isinstance(value, Mapping) and all(type(key) in (str, int) for key in value):
        return {key: _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        items = [_plain(item) for item in value]
        return items if type(value) is list else {_TUPLE: items}
    return unwritable(value)


def _typed(value: Any) -> Any:
    """The reverse of `_plain`. To an env, `[0, 1]` is not `(0, 1)`."""
    if isinstance(value, list):
        return list(map(_typed, value))
    if not isinstance(value, dict):
        return value
    if value.keys() == {_TUPLE} and isinstance(value[_TUPLE], list):
        return tuple(_typed(value[_TUPLE]))
    if value.keys() == {_PATH} and isinstance(value[_PATH], str):
        return Path(value[_PATH])
    return {key: _typed(item) for key, item in value.items()}


def _find_unwritable(value: Any) -> str | None:
    if isinstance(value, Mapping):
        if UNWRITABLE in value:
            what = value[UNWRITABLE]
            return "text in its kwargs" if what == "text" else f"a Python object ({what})"
        value = list(value.values())
    if isinstance(value, list):
        return next(filter(None, map(_find_unwritable, value)), None)
    return None
