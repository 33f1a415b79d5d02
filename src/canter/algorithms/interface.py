"""What the loop needs of an algorithm: frozen settings, and pure functions over them."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from canter.algorithms.fields import register_settings
from canter.arrays import Array, Leaves, Scalar
from canter.experience import Rollout
from canter.networks.actors import Actor, Noise
from canter.networks.decoder import Decoder
from canter.networks.encoder import Encoder
from canter.networks.weights import Weights
from canter.schedules import Clock
from canter.settings import Settings
from canter.spaces import Layout

Metrics: TypeAlias = dict[str, Scalar]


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
