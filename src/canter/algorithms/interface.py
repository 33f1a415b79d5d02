"""What the loop needs of an algorithm: frozen settings, and pure functions over them."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Container, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from gymnasium.spaces import MultiBinary, Tuple

from canter.algorithms.architecture import NetworkSettings
from canter.arrays import Array, Leaves, PerEnv, Scalar
from canter.experience import Rollout
from canter.fields import register_settings
from canter.networks.actors import Actor
from canter.networks.advisers import Adviser
from canter.networks.critic import CriticForm
from canter.networks.decoder import Decoder
from canter.networks.noise import Noise
from canter.networks.preprocessor import CLIP, Preprocessor
from canter.networks.weights import Weights
from canter.schedules import Clock
from canter.settings import Fraction
from canter.spaces import Layout

Metrics: TypeAlias = dict[str, Scalar]
Carry: TypeAlias = dict[str, Array]
"""What acting keeps from step to step, with a row for each env."""


@dataclasses.dataclass(frozen=True)
class Task:
    """All that an algorithm knows of its envs. Equal tasks share compiled programs."""

    observations: Layout
    actions: Layout
    n_envs: int
    normalize_observations: bool
    masked: bool = False
    frame_stack: int = 1
    """How many frames each image is known to hold along its first axis, the newest last."""
    judge: Callable[[Array, Array], Any] | None = None
    """A compiled goal env's rewards and terminations, for batches of goals."""
    clip_observations: float = CLIP
    clip_rewards: float = CLIP
    advisers: tuple[Adviser, ...] = ()
    robust_normalize: bool = False
    image_axes: int | None = None
    module_digest: int | None = None
    """Of what the user's own modules compute, so that a changed one shares no program."""

    @functools.cached_property
    def preprocessor(self) -> Preprocessor:
        return Preprocessor(
            self.observations,
            self.normalize_observations,
            self.masked,
            self.clip_observations,
            self.advisers,
            self.robust_normalize,
            self.image_axes,
        )

    @functools.cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.actions)

    @functools.cached_property
    def inputs(self) -> Layout:
        """The observation, and after it any action mask."""
        if not self.masked:
            return self.observations
        return Layout(Tuple([self.observations.space, MultiBinary(sum(self.decoder.choices))]))

    @property
    def observation_bytes(self) -> int:
        """The size of one observation and its mask, as the learner holds them."""
        pairs = zip(self.inputs.shapes, self.inputs.learner_dtypes, strict=True)
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in pairs)


class Lens(NamedTuple):
    """Raw experience as the networks should see it, under the current statistics."""

    features: Callable[[Leaves], Leaves]
    reward: Callable[[Array], Array]


class Moment(NamedTuple):
    """When an action is taken."""

    tick: Scalar
    """Steps that each env has taken, apart from `earlier`."""
    first: PerEnv
    """Whether the observation starts an episode."""
    horizon: Scalar
    earlier: Scalar = 0
    """The steps of whole rollouts that `tick` leaves out, to stay within 32 bits."""

    @property
    def clock(self) -> Clock:
        return Clock((self.earlier + self.tick) * float(len(self.first)), self.horizon)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm(NetworkSettings, abc.ABC):
    """Settings are a pytree. Their numbers are traced, so a new value never recompiles, except
    for those made with `shaping`, which fix the shapes of arrays.
    """

    compares_with_acting: ClassVar[bool] = False
    """Whether `update` relies on computing the probabilities that `explore` did, unrounded."""

    gamma: Fraction = 0.99
    """The discount."""

    def __init_subclass__(cls) -> None:
        register_settings(cls)

    @classmethod
    def name(cls) -> str:
        return cls.__name__.lower()

    @property
    @abc.abstractmethod
    def rollout_length(self) -> int:
        """The steps that each env takes in a cycle."""

    @property
    @abc.abstractmethod
    def tolerates_lag(self) -> bool:
        """Whether envs may be stepped by an actor one update old, while that update runs."""

    def minibatches(self, task: Task) -> tuple[int, int]:
        """How many an update learns from at most, and the rows of each."""
        return 1, task.n_envs * self.rollout_length

    @property
    def info_keys(self) -> tuple[str, ...]:
        """The entries of each step's info that `update` needs."""
        return ()

    def rescaled(self, before: int, n_envs: int, given: Container[str]) -> dict[str, Any]:
        """Changes that suit a preset for `before` envs to `n_envs`. The user's, `given`, win."""
        return {}

    def fitted(self, metadata: Mapping[str, Any]) -> Self:
        """With any settings that follow from the env's metadata."""
        return self

    @abc.abstractmethod
    def check(self, task: Task, env_name: str) -> None:
        """Refuse a task that the algorithm cannot learn."""

    @abc.abstractmethod
    def actor(self, task: Task) -> Actor: ...

    @abc.abstractmethod
    def init(self, task: Task, rng: np.random.Generator) -> Any:
        """The first state, of NumPy arrays."""

    @abc.abstractmethod
    def actor_weights(self, task: Task, state: Any) -> Weights: ...

    def networks(self, state: Any) -> Any:
        """The part of the state that must stay finite."""
        return state

    def noise(self, task: Task) -> Noise:
        """How many draws `explore` takes for each action."""
        return self.actor(task).noise

    def observed(self, task: Task, rollout: Rollout) -> Leaves:
        """What the normaliser is to take its statistics from."""
        return rollout.observation

    def first_carry(self, task: Task) -> Carry:
        return {}

    @abc.abstractmethod
    def explore(
        self,
        actor: Any,
        weights: Weights,
        features: Leaves,
        carry: Carry,
        noise: Noise,
        moment: Moment,
    ) -> tuple[Array, Leaves, Carry]:
        """Actions to train on, arrays to keep with them, and the next carry.

        It runs on NumPy and on JAX.
        """

    @abc.abstractmethod
    def update(
        self, task: Task, state: Any, rollout: Rollout, lens: Lens, clock: Clock, key: Array
    ) -> tuple[Any, Metrics]:
        """Learn from one cycle's experience. A metric that is NaN is not logged."""

    @abc.abstractmethod
    def value(self, task: Task, state: Any, features: Leaves) -> Array:
        """The critic's estimate of the discounted return."""

    @abc.abstractmethod
    def frozen_critic(self, task: Task, state: Any) -> tuple[CriticForm, Weights]:
        """`value` as a part of a policy, under the names that `networks/critic.py` gives it."""
