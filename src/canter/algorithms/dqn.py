"""Deep Q-learning (Mnih et al., 2015), with the double, dueling and quantile variants."""

import dataclasses
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from msgspec import Meta

from canter.algorithms.interface import Carry, Metrics, Moment, Task
from canter.algorithms.losses import huber, quantile_huber
from canter.algorithms.off_policy import Batch, Learned, OffPolicy, State, parse_train_freq
from canter.algorithms.optimizer import Trained, clip_norm, follow
from canter.arrays import Array, Leaves, Scalar
from canter.errors import ConfigError
from canter.fields import scheduled, shaping
from canter.networks.actors import Greedy
from canter.networks.critic import CriticForm, named_for_a_policy
from canter.networks.noise import Noise
from canter.networks.weights import Weights, pack, unpack
from canter.schedules import Clock, Schedule
from canter.settings import Count, Fraction, Positive


class Networks(NamedTuple):
    online: Trained
    target: Array
    target_age: Scalar
    """Env steps since the target was last due an update."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQN(OffPolicy):
    """DQN, for one discrete action."""

    default_net_arch = (64, 64)
    loss_names: ClassVar[tuple[str, ...]] = ("loss",)

    learning_rate: Schedule = scheduled(1e-4)
    batch_size: Count = shaping(32)
    tau: Fraction = 1.0
    train_freq: int | tuple[int, str] = shaping(4, parse_train_freq)
    target_update_interval: Annotated[int, Meta(ge=1, le=2**30)] = 10_000
    """Env steps between updates of the target network."""
    exploration_fraction: Fraction = 0.1
    """The share of the run over which the rate of random actions falls."""
    exploration_initial_eps: Fraction = 1.0
    """That rate at first."""
    exploration_final_eps: Fraction = 0.05
    """That rate at last."""
    max_grad_norm: Positive | None = 10.0
    """A longer gradient is shortened to this."""
    adam_eps: Positive = 1e-8
    """Added to the divisor of Adam's step."""
    initial_value: float = 0.0
    """Added to the first values. Above any return, it draws the agent to what it has not tried."""
    double: bool = False
    """The online network chooses the action that the target values (van Hasselt et al., 2016)."""
    dueling: bool = False
    """Learn a value of the state and an advantage of each action (Wang et al., 2016)."""
    n_quantiles: Annotated[int, Meta(ge=2, le=4096)] | None = shaping(None)
    """Learn this many quantiles of the return, as QR-DQN does (Dabney et al., 2018)."""

    def check(self, task: Task, env_name: str) -> None:
        super().check(task, env_name)
        if task.decoder.n_continuous or len(task.decoder.choices) != 1:
            advice = "ppo or a2c" if task.decoder.choices else "sac, tqc, td3, ddpg, ppo or a2c"
            raise ConfigError(
                f"DQN needs one discrete action, but {env_name} has {task.actions}. Use {advice}."
            )

    def actor(self, task: Task) -> Greedy:
        parts = task.preprocessor, task.decoder, self.architecture(task.preprocessor)
        return Greedy(*parts, self.dueling, self.n_quantiles or 1)

    def init_networks(self, task: Task, rng: np.random.Generator) -> Networks:
        actor = self.actor(task)
        weights = actor.network.init(rng)
        if self.initial_value:
            weights[f"actor.{len(actor.architecture.hidden)}.bias"] += self.initial_value
        vector = pack(actor.shapes, weights)
        return Networks(Trained.start(vector), vector, np.zeros((), np.int32))

    def actor_weights(self, task: Task, state: State) -> Weights:
        return unpack(self.actor(task).shapes, state.learned.networks.online.vector)

    def value(self, task: Task, state: State, features: Leaves) -> Array:
        return self.actor(task)(self.actor_weights(task, state), features)[0].max(axis=1)

    def frozen_critic(self, task: Task, state: State) -> tuple[CriticForm, Weights]:
        return CriticForm(), named_for_a_policy({}, [])

    def exploration_rate(self, clock: Clock) -> Scalar:
        done = clock.share(self.exploration_fraction * clock.horizon + 1e-9)
        return self.exploration_initial_eps * (1 - done) + self.exploration_final_eps * done

    def explore(
        self,
        actor: Greedy,
        weights: Weights,
        features: Leaves,
        carry: Carry,
        noise: Noise,
        moment: Moment,
    ) -> tuple[Array, Leaves, Carry]:
        clock, xp = moment.clock, noise.gumbel.__array_namespace__()
        rate = self.exploration_rate(clock) + (clock.steps < self.learning_starts)
        at_random, scores = noise.uniform < 2 * rate - 1, actor.masked(noise.gumbel, features)
        if xp is not np or not at_random.all():  # NumPy can spare itself the network.
            values = actor(weights, features)[0]
            scores = xp.where(at_random, scores, values)
        return actor.mode(scores), (), carry

    def pass_time(self, task: Task, learned: Learned) -> Learned:
        online, target, age = learned.networks
        due, age = jnp.divmod(age + task.n_envs * self.rollout_length, self.target_update_interval)
        tau = 1 - (1 - self.tau) ** due.astype(jnp.float32)
        target = jax.lax.cond(due > 0, lambda x: follow(x, online.vector, tau), lambda x: x, target)
        return learned._replace(networks=Networks(online, target, age))

    def descend(
        self, task: Task, networks: Networks, batch: Batch, key: Array, learning_rate: Scalar
    ) -> tuple[Networks, Metrics, Array]:
        actor = self.actor(task)
        online, target = (
            unpack(actor.shapes, x) for x in (networks.online.vector, networks.target)
        )

        def quantiles(weights: Weights, features: Leaves) -> Array:
            return actor.quantiles(weights, actor.network.encode(weights, features))

        def of_action(quantiles: Array, action: Array) -> Array:
            """Of shape (quantile, batch)."""
            chosen = action == jnp.arange(quantiles.shape[1])
            return jnp.sum(quantiles, axis=1, where=chosen[..., None]).T

        ahead = quantiles(target, batch.next_features)
        chooser = quantiles(online, batch.next_features) if self.double else ahead
        next_action = actor.mode(actor.masked(chooser.mean(axis=2), batch.next_features))
        targets = batch.reward + batch.discount * of_action(ahead, next_action)

        def loss(online: Weights) -> tuple[Scalar, Array]:
            taken = of_action(quantiles(online, batch.features), batch.action)
            if self.n_quantiles:
                shares = jnp.full_like(targets, 1 / self.n_quantiles)
                losses = quantile_huber(taken, targets, shares).sum(axis=0)
            else:
                losses = huber(targets - taken)
            return batch.mean(losses), abs(targets.mean(axis=0) - taken.mean(axis=0))

        (value, error), gradient = jax.value_and_grad(loss, has_aux=True)(online)
        moved = self.step(networks, pack(actor.shapes, gradient), learning_rate)
        return moved, {"loss": value}, error

    def step(self, networks: Networks, gradient: Array, learning_rate: Scalar) -> Networks:
        if self.max_grad_norm is not None:
            gradient = clip_norm(gradient, self.max_grad_norm)
        moved = networks.online.descend(
            gradient, learning_rate, optax.scale_by_adam(eps=self.adam_eps)
        )
        return networks._replace(online=moved)

    def metrics(self, learned: Learned, clock: Clock) -> Metrics:
        return super().metrics(learned, clock) | {"exploration_rate": self.exploration_rate(clock)}
