"""What every off-policy algorithm shares: replay, and when to learn from it."""

import abc
import dataclasses
import itertools
from collections.abc import Container
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from msgspec import Meta

from canter.algorithms.interface import Algorithm, Lens, Metrics, Task
from canter.arrays import Array, Leaves, Scalar
from canter.errors import ConfigError
from canter.experience import Rollout
from canter.fields import one_of, scheduled, shaping
from canter.replay.buffer import Buffer, Contents, Sample
from canter.replay.hindsight import Hindsight, relabel
from canter.replay.prioritized import Prioritized
from canter.replay.uniform import Replay
from canter.returns import n_step
from canter.schedules import Clock, Schedule
from canter.settings import Count, Fraction, Natural, checked


class Learned(NamedTuple):
    networks: Any
    losses: Array
    """The newest value of each of `loss_names`."""


class Stored(NamedTuple):
    contents: Contents
    waited: Array | None
    """If `train_freq` is in episodes, the steps and the episodes since the last update."""


class State(NamedTuple):
    learned: Learned
    stored: Stored


class Batch(NamedTuple):
    features: Leaves
    action: Array
    reward: Array
    discount: Array
    """The factor of the successor's value, which is 0 after a termination."""
    next_features: Leaves
    weight: Array | None = None
    steps: Scalar = np.inf
    """The env steps at which it is learned from."""

    def mean(self, losses: Array) -> Scalar:
        """Of losses whose last axis is the batch."""
        return jnp.mean(losses if self.weight is None else losses * self.weight)


def parse_train_freq(name: str, value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return checked(name, value, Count)
    value = [each.lower() if isinstance(each, str) else each for each in value]
    count, unit = checked(name, value, tuple[Count, Literal["step", "episode"]])
    return count if unit == "step" else (count, unit)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    loss_names: ClassVar[tuple[str, ...]]

    learning_rate: Schedule = scheduled(3e-4)
    """Adam's step size, for everything that is learned."""
    buffer_size: Annotated[int, Meta(ge=1, le=2**30)] = shaping(1_000_000)
    """Transitions that replay holds, over all envs."""
    learning_starts: Natural = 100
    """Env steps of uniformly random actions before the first update."""
    batch_size: Count = shaping(256)
    """Transitions in a minibatch."""
    tau: Fraction = 0.005
    """How far the target networks move toward the learned ones at each of their updates."""
    train_freq: Any = shaping(1, parse_train_freq)
    """Steps that each env takes between updates, or its episodes as `[1, episode]`."""
    gradient_steps: Annotated[int, Meta(ge=-1)] = 1
    """Minibatches in each update. -1 means one for each env step."""
    n_steps: Annotated[int, Meta(ge=1, le=1000)] = shaping(1)
    """Rewards that a target sums before it bootstraps."""
    replay: Replay = one_of(Replay(), Replay, Hindsight, Prioritized)
    """`uniform`, `Prioritized`, `Hindsight` or `tasks.Counterfactual`."""

    @property
    def by_episodes(self) -> bool:
        return isinstance(self.train_freq, tuple)

    @property
    def rollout_length(self) -> int:
        return 1 if self.by_episodes else self.train_freq

    @property
    def tolerates_lag(self) -> bool:
        return True

    def minibatches(self, task: Task) -> tuple[int, int]:
        steps = task.n_envs * self.rollout_length
        return steps if self.gradient_steps < 0 else self.gradient_steps, self.batch_size

    def rescaled(self, before: int, n_envs: int, given: Container[str]) -> dict[str, Any]:
        """The env steps between updates stay about the same, and so do the minibatches a step."""
        if self.by_episodes or "gradient_steps" in given:
            return {}
        cycle, nearest = before * self.train_freq, max(1, round(before * self.train_freq / n_envs))
        if self.gradient_steps <= 0:
            return {"train_freq": nearest}
        for train_freq in [self.train_freq] if "train_freq" in given else itertools.count(nearest):
            exact = self.gradient_steps * n_envs * train_freq / cycle
            if abs(round(exact) - exact) <= 0.05 * exact:
                break
        return {"train_freq": train_freq, "gradient_steps": max(1, round(exact))}

    @property
    def info_keys(self) -> tuple[str, ...]:
        return self.replay.info_keys

    def check(self, task: Task, env_name: str) -> None:
        self.replay.check(task.observations, env_name)
        if self.buffer_size < task.n_envs:
            raise ConfigError(f"buffer_size {self.buffer_size} is less than one step of every env.")

    def buffer(self, task: Task) -> Buffer:
        action_size = task.decoder.n_continuous + len(task.decoder.choices)
        form = task.n_envs, task.inputs, action_size, task.frame_stack, self.n_steps
        return Buffer(self.buffer_size, *form, self.replay.by_episode)

    def observed(self, task: Task, rollout: Rollout) -> Leaves:
        return self.replay.observed(self.buffer(task), rollout)

    @abc.abstractmethod
    def init_networks(self, task: Task, rng: np.random.Generator) -> Any: ...

    def init(self, task: Task, rng: np.random.Generator) -> State:
        losses = np.full(len(self.loss_names), np.nan, np.float32)
        waited = np.zeros(2, np.int32) if self.by_episodes else None
        stored = Stored(self.replay.empty(self.buffer(task)), waited)
        return State(Learned(self.init_networks(task, rng), losses), stored)

    def networks(self, state: State) -> Any:
        return state.learned.networks

    @abc.abstractmethod
    def descend(
        self, task: Task, networks: Any, batch: Batch, key: Array, learning_rate: Scalar
    ) -> tuple[Any, Metrics, Array]:
        """Learn from one minibatch. Also gives losses, and the size of each row's TD error."""

    def update(
        self, task: Task, state: State, rollout: Rollout, lens: Lens, clock: Clock, key: Array
    ) -> tuple[State, Metrics]:
        """`training/staged.py` takes these same steps from Python."""
        stored, count = self.store(task, state.stored, rollout, clock)

        def learn_one(index: Array, carry: tuple[Learned, Any]) -> tuple[Learned, Any]:
            contents = stored.contents._replace(index=carry[1])
            sample = self.draw(task, contents, clock, key, index)
            if task.judge:
                sample = relabel(sample, task.judge)
            learned, error = self.learn(task, carry[0], sample, lens, clock, key, index)
            return learned, self.replay.revise(contents, sample, error).index

        start = self.pass_time(task, state.learned), stored.contents.index
        learned, index = jax.lax.fori_loop(0, count, learn_one, start)
        stored = stored._replace(contents=stored.contents._replace(index=index))
        return State(learned, stored), self.metrics(learned, clock)

    def store(
        self, task: Task, stored: Stored, rollout: Rollout, clock: Clock
    ) -> tuple[Stored, Scalar]:
        """Add a rollout to replay, and count the minibatches that are due."""
        buffer, steps, waited = self.buffer(task), rollout.reward.size, stored.waited
        contents = self.replay.add(buffer, self.replay.set_back(buffer, stored.contents), rollout)
        due = (clock.steps > self.learning_starts) & self.replay.ready(buffer, contents)
        if waited is not None:
            steps += waited[0]
            episodes = waited[1] + (rollout.terminated | rollout.truncated).sum(dtype=jnp.int32)
            enough = episodes >= self.train_freq[0] * task.n_envs
            due, waited = due & enough, jnp.where(enough, 0, jnp.stack([steps, episodes]))
        count = jnp.where(self.gradient_steps < 0, steps, self.gradient_steps)
        return Stored(contents, waited), jnp.where(due, count, 0)

    def pass_time(self, task: Task, learned: Learned) -> Learned:
        """What a cycle's env steps do to the networks, before any minibatch."""
        return learned

    def draw(
        self, task: Task, contents: Contents, clock: Clock, key: Array, index: Scalar
    ) -> Sample:
        bits = jax.random.bits(_keys(key, index)[0], (2, self.batch_size), jnp.uint32)
        return self.replay.draw(self.buffer(task), contents, bits, clock)

    def learn(
        self,
        task: Task,
        learned: Learned,
        sample: Sample,
        lens: Lens,
        clock: Clock,
        key: Array,
        index: Scalar,
    ) -> tuple[Learned, Array]:
        returns = n_step(lens.reward(sample.reward), sample.terminated, sample.counted, self.gamma)
        features, next_features = map(lens.features, (sample.observation, sample.successor))
        batch = Batch(features, sample.action, *returns, next_features, sample.weight, clock.steps)
        networks, losses, error = self.descend(
            task, learned.networks, batch, _keys(key, index)[1], clock.value(self.learning_rate)
        )
        new = jnp.stack([jnp.float32(losses.get(name, np.nan)) for name in self.loss_names])
        return Learned(networks, jnp.where(jnp.isnan(new), learned.losses, new)), error

    def metrics(self, learned: Learned, clock: Clock) -> Metrics:
        losses = dict(zip(self.loss_names, learned.losses, strict=True))
        return losses | {"learning_rate": clock.value(self.learning_rate)}


def _keys(key: Array, index: Scalar) -> Array:
    """For one minibatch: a key for its rows, and one for its update."""
    return jax.random.split(jax.random.fold_in(key, index))
