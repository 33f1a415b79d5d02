"""What the loop needs of an algorithm: frozen settings, and pure functions over them."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, TypeAlias

import jax
import numpy as np
from msgspec import Meta

from canter.arrays import Array, Leaves, Scalar
from canter.errors import ConfigError, unknown
from canter.experience import Rollout
from canter.networks.actors import Actor, Noise
from canter.networks.decoder import Decoder
from canter.networks.encoder import Encoder
from canter.networks.weights import Weights
from canter.schedules import Clock, Linear, parse_schedule
from canter.settings import Settings, checked
from canter.spaces import Layout

Metrics: TypeAlias = dict[str, Scalar]
Widths: TypeAlias = tuple[Annotated[int, Meta(ge=1, le=65_536)], ...]


@dataclasses.dataclass(frozen=True)
class Task:
    """All that an algorithm knows of its envs. Equal tasks share compiled programs."""

    observations: Layout
    actions: Layout
    n_envs: int
    normalize_observations: bool

    @functools.cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.observations, self.normalize_observations)

    @functools.cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.actions)


class Lens(NamedTuple):
    """Raw experience as the networks should see it, under the current statistics."""

    features: Callable[[Leaves], Array]
    reward: Callable[[Array], Array]


@dataclasses.dataclass(frozen=True)
class Algorithm(Settings, abc.ABC):
    """Settings are a pytree. Their numbers are traced, so a new value never recompiles, except
    for those made with `shaping`, which fix the shapes of arrays.
    """

    on_policy: ClassVar[bool]
    """If false, envs may be stepped by an actor one update old, while that update runs."""
    gamma: Any

    def __init_subclass__(cls) -> None:
        register_settings(cls)

    @classmethod
    def name(cls) -> str:
        return cls.__name__.lower()

    @property
    @abc.abstractmethod
    def rollout_length(self) -> int:
        """The steps that each env takes between updates."""

    def check(self, task: Task, env_name: str) -> None:
        """Refuse a task that the algorithm cannot learn."""

    @abc.abstractmethod
    def actor(self, task: Task) -> Actor: ...

    @abc.abstractmethod
    def init(self, task: Task, rng: np.random.Generator) -> Any:
        """The first state, of NumPy arrays."""

    @abc.abstractmethod
    def actor_weights(self, task: Task, state: Any) -> Weights: ...

    @abc.abstractmethod
    def explore(
        self, actor: Actor, weights: Weights, features: Array, noise: Noise, steps: Scalar
    ) -> tuple[Array, Any]:
        """Actions to train on, and anything to keep with them. Runs on NumPy and on JAX."""

    @abc.abstractmethod
    def update(
        self, task: Task, state: Any, rollout: Rollout, lens: Lens, clock: Clock, key: Array
    ) -> tuple[Any, Metrics]:
        """Learn from one cycle's experience. A metric that is NaN is not logged."""

    @abc.abstractmethod
    def value(self, task: Task, state: Any, features: Array) -> Array:
        """The critic's estimate of the discounted return."""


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


def net_arch(default: tuple[int, ...], critic_key: str) -> Any:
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
