"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

import dataclasses
import math
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from msgspec import Meta

from canter.algorithms.fields import hidden_layers, scheduled, shaping, widths
from canter.algorithms.interface import Algorithm, Lens, Metrics, Task
from canter.algorithms.optimizer import Trained
from canter.arrays import Array, Scalar
from canter.errors import ConfigError
from canter.experience import Rollout
from canter.networks.actors import Actor, Noise, SquashedGaussian
from canter.networks.mlp import MLP, Activation
from canter.networks.weights import Shapes, Weights, pack, unpack
from canter.replay.uniform import Replay
from canter.returns import td_target
from canter.schedules import Clock, Schedule
from canter.settings import Count, Fraction, Natural, NonNegative, Positive, checked


class Networks(NamedTuple):
    actor: Trained
    critics: Trained
    targets: Array
    log_ent_coef: Trained


class State(NamedTuple):
    networks: Networks
    replay: Replay


class Batch(NamedTuple):
    features: Array
    action: Array
    reward: Array
    terminated: Array
    next_features: Array


def _parse_ent_coef(name: str, value: Any) -> Any:
    if isinstance(value, str) and value.startswith("auto"):
        if value != "auto":
            checked(name, value.removeprefix("auto_"), Positive)
        return value
    return checked(name, value, NonNegative)


def _parse_target_entropy(name: str, value: Any) -> Any:
    return value if value == "auto" else checked(name, value, float)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(Algorithm):
    """SAC, for bounded continuous actions."""

    on_policy = False

    learning_rate: Schedule = scheduled(3e-4)
    """Adam's step size, for the actor, the critics and the temperature."""
    buffer_size: Count = shaping(1_000_000)
    """Transitions that replay holds, over all envs."""
    learning_starts: Natural = 100
    """Env steps of uniformly random actions before the first update."""
    batch_size: Count = shaping(256)
    """Transitions in a minibatch."""
    tau: Fraction = 0.005
    """How far the target critics move toward the critics at each of their updates."""
    gamma: Fraction = 0.99
    """The discount."""
    train_freq: Count = shaping(1)
    """Steps that each env takes between updates."""
    gradient_steps: Annotated[int, Meta(ge=-1)] = 1
    """Minibatches in each update. -1 means one for each env step."""
    ent_coef: str | float = dataclasses.field(default="auto", metadata={"parse": _parse_ent_coef})
    """The temperature: a number, `auto` to learn it, or `auto_0.1` to learn it from 0.1."""
    target_update_interval: Count = 1
    """Minibatches between updates of the target critics."""
    target_entropy: str | float = dataclasses.field(
        default="auto", metadata={"parse": _parse_target_entropy}
    )
    """What a learned temperature aims for. `auto` is minus the number of action elements."""
    net_arch: Any = hidden_layers((256, 256), "qf")
    """Hidden widths: a list, or `{"pi": [...], "qf": [...]}`."""
    activation_fn: Activation = "relu"
    """`tanh`, `relu`, `leaky_relu`, `elu` or `silu`."""
    n_critics: Count = shaping(2)
    """Critics, of which the lowest value is used."""

    @property
    def rollout_length(self) -> int:
        return self.train_freq

    def check(self, task: Task, env_name: str) -> None:
        if task.decoder.choices:
            raise ConfigError(
                f"SAC needs continuous actions, but {env_name} has {task.actions}. Use ppo."
            )
        if not task.decoder.bounded:
            raise ConfigError(
                f"SAC squashes actions into their bounds, but {env_name} has {task.actions}, "
                "which lacks some. Give the action space finite bounds, or use ppo."
            )

    def actor(self, task: Task) -> SquashedGaussian:
        hidden = widths(self.net_arch).actor
        return SquashedGaussian(task.encoder, task.decoder, hidden, self.activation_fn)

    def critic(self, task: Task) -> MLP:
        sizes = (task.encoder.size + task.decoder.n_continuous, *widths(self.net_arch).critic, 1)
        return MLP("critic", sizes, self.activation_fn)

    def critic_shapes(self, task: Task) -> Shapes:
        """The critics' weights are stacked along a first axis."""
        return {name: (self.n_critics, *shape) for name, shape in self.critic(task).shapes.items()}

    def init(self, task: Task, rng: np.random.Generator) -> State:
        actor = self.actor(task)
        actor_vector = pack(actor.shapes, actor.network.init(rng))
        each = [self.critic(task).init(rng) for _ in range(self.n_critics)]
        critics = pack(self.critic_shapes(task), jax.tree.map(lambda *x: np.stack(x), *each))
        first_ent_coef = float(str(self.ent_coef).partition("auto_")[2] or 1)
        temperature = Trained.start(np.full(1, math.log(first_ent_coef), np.float32))
        return State(
            Networks(Trained.start(actor_vector), Trained.start(critics), critics, temperature),
            Replay.empty(self.buffer_size, task.n_envs, task.observations, actor.n_continuous),
        )

    def actor_weights(self, task: Task, state: State) -> Weights:
        return unpack(self.actor(task).shapes, state.networks.actor.vector)

    def value(self, task: Task, state: State, features: Array) -> Array:
        actor = self.actor(task)
        action = actor.mode(actor.network(self.actor_weights(task, state), features))
        critics = unpack(self.critic_shapes(task), state.networks.critics.vector)
        return self._q(task, critics, features, action).min(axis=0)

    def explore(
        self, actor: Actor, weights: Weights, features: Array, noise: Noise, steps: Scalar
    ) -> tuple[Array, None]:
        action = actor.sample(weights, actor.network(weights, features), noise)
        xp = action.__array_namespace__()
        return xp.where(steps < self.learning_starts, noise.uniform, action), None

    def _q(self, task: Task, critics: Weights, features: Array, action: Array) -> Array:
        """Of shape (critic, batch)."""
        inputs = jnp.concat([features, action], axis=1)
        return jax.vmap(self.critic(task), in_axes=(0, None))(critics, inputs)[..., 0]

    def _act(
        self, task: Task, weights: Weights, features: Array, normal: Array
    ) -> tuple[Array, Array]:
        actor, noise = self.actor(task), Noise(normal, None, None)
        output = actor.network(weights, features)
        return actor.sample(weights, output, noise), actor.sample_log_prob(weights, output, noise)

    def descend(
        self, task: Task, networks: Networks, batch: Batch, normal: Array, learning_rate: Scalar
    ) -> tuple[Networks, Metrics]:
        """One step of the critics, then the actor and the temperature.

        `normal` is the noise of the actions taken at the observations and at their successors.
        """
        actor_shapes, critic_shapes = self.actor(task).shapes, self.critic_shapes(task)
        actor = unpack(actor_shapes, networks.actor.vector)
        log_ent_coef = networks.log_ent_coef.vector[0]
        ent_coef = jnp.exp(log_ent_coef) if isinstance(self.ent_coef, str) else self.ent_coef

        next_action, next_log_prob = self._act(task, actor, batch.next_features, normal[1])
        targets = unpack(critic_shapes, networks.targets)
        next_q = self._q(task, targets, batch.next_features, next_action).min(axis=0)
        next_value = next_q - ent_coef * next_log_prob
        target = td_target(batch.reward, batch.terminated, next_value, self.gamma)

        def critic_loss(critics: Weights) -> Scalar:
            errors = self._q(task, critics, batch.features, batch.action) - target
            return 0.5 * jnp.sum(errors**2) / len(target)

        metrics = {"ent_coef": ent_coef, "learning_rate": learning_rate}
        weights = unpack(critic_shapes, networks.critics.vector)
        metrics["critic_loss"], gradient = jax.value_and_grad(critic_loss)(weights)
        critics = networks.critics.descend(pack(critic_shapes, gradient), learning_rate)

        def actor_loss(actor: Weights) -> tuple[Scalar, Scalar]:
            action, log_prob = self._act(task, actor, batch.features, normal[0])
            q = self._q(task, unpack(critic_shapes, critics.vector), batch.features, action)
            return jnp.mean(ent_coef * log_prob - q.min(axis=0)), -log_prob.mean()

        (metrics["actor_loss"], entropy), gradient = jax.value_and_grad(actor_loss, has_aux=True)(
            actor
        )
        moved = networks.actor.descend(pack(actor_shapes, gradient), learning_rate)

        temperature = networks.log_ent_coef
        if isinstance(self.ent_coef, str):
            automatic = isinstance(self.target_entropy, str)
            excess = entropy - (-task.decoder.n_continuous if automatic else self.target_entropy)
            metrics["ent_coef_loss"] = log_ent_coef * excess
            temperature = temperature.descend(excess[None], learning_rate)

        due = critics.adam.count % self.target_update_interval == 0
        tau = jnp.where(due, self.tau, 0.0)
        targets = networks.targets + tau * (critics.vector - networks.targets)
        return Networks(moved, critics, targets, temperature), metrics

    def update(
        self, task: Task, state: State, rollout: Rollout, lens: Lens, clock: Clock, key: Array
    ) -> tuple[State, Metrics]:
        replay = state.replay.add(rollout)
        learning_rate = clock.value(self.learning_rate)

        def learn_batch(index: Array, carry: tuple[Networks, Any]) -> tuple[Networks, Metrics]:
            row_key, noise_key = jax.random.split(jax.random.fold_in(key, index))
            rows = replay.sample(jax.random.bits(row_key, (2, self.batch_size), jnp.uint32))
            features, next_features = map(lens.features, (rows.observation, rows.successor))
            batch = Batch(
                features, rows.action, lens.reward(rows.reward), rows.terminated, next_features
            )
            normal = jax.random.normal(noise_key, (2, *rows.action.shape), jnp.float32)
            return self.descend(task, carry[0], batch, normal, learning_rate)

        count = jnp.where(self.gradient_steps < 0, rollout.reward.size, self.gradient_steps)
        count = jnp.where(clock.steps > self.learning_starts, count, 0)
        names = ["actor_loss", "critic_loss", "ent_coef", "learning_rate"]
        names += ["ent_coef_loss"] * isinstance(self.ent_coef, str)
        start = state.networks, dict.fromkeys(names, jnp.float32(jnp.nan))
        networks, metrics = jax.lax.fori_loop(0, count, learn_batch, start)
        return State(networks, replay), metrics
