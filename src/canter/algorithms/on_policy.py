"""What PPO and A2C share: the actor and the critic, acting, and turning rollouts into batches."""

import abc
import dataclasses
import math
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.architecture import Width
from canter.algorithms.exploration import StateDependent
from canter.algorithms.interface import Carry, Lens, Metrics, Moment, Task
from canter.algorithms.optimizer import Trained, clip_norm
from canter.arrays import Array, Leaves, PerStep, Scalar
from canter.errors import ConfigError
from canter.experience import Rollout
from canter.fields import scheduled, shaping
from canter.moments import Moments
from canter.networks.critic import CriticForm, named_for_a_policy
from canter.networks.gaussian import LOG_STD, GaussianCategorical
from canter.networks.mlp import Activation
from canter.networks.network import Architecture, Network
from canter.networks.noise import Noise
from canter.networks.preprocessor import Preprocessor
from canter.networks.weights import Shapes, Weights, pack, unpack
from canter.returns import gae, vtrace
from canter.schedules import Clock, Schedule
from canter.settings import Count, Fraction, Natural, NonNegative, Positive


class State(NamedTuple):
    weights: Trained
    targets: Moments | None = None
    """Of the value targets so far, if the critic learns them standardised."""
    memory: Array | None = None
    """Of the LSTMs, where the next rollout starts: (env, network, width)."""


class Batch(NamedTuple):
    """Steps along the first axis. With an LSTM, whole sequences in the order (time, sequence)."""

    features: Leaves
    action: Array
    log_prob: Array
    """Under the policy that acted."""
    value: Array
    """The critic's output before the update."""
    advantage: Array
    gap: Array | None
    """The critic's target less `value`. None if that is the advantage."""
    counts: Array | None
    """Which rows are real, where some are padding or resets."""
    first: Array | None = None
    memory: Array | None = None
    """Before each step, or once the rows are a minibatch, before each sequence."""

    @property
    def error(self) -> Array:
        return self.advantage if self.gap is None else self.gap

    @property
    def count(self) -> Scalar:
        return len(self.value) if self.counts is None else jnp.maximum(self.counts.sum(), 1)

    def mean(self, x: Array) -> Scalar:
        return jnp.sum(x, where=self.counts) / self.count


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicy(StateDependent):
    default_net_arch = (64, 64)
    net_arch_keys = ("pi", "vf")
    compares_with_acting = True

    learning_rate: Schedule = scheduled(3e-4)
    """The optimiser's step size."""
    n_steps: Count = shaping(2048)
    """Steps that each env takes between updates."""
    gae_lambda: Fraction = 0.95
    """Trades the bias of advantages (at 0) for their variance (at 1)."""
    vtrace: bool = False
    """Weight advantages and value targets by importance (V-trace). PPO then computes them again
    before each epoch, and A2C steps its envs while it learns."""
    normalize_advantage: bool = True
    """Standardise the advantages of each minibatch."""
    normalize_value: bool = False
    """Have the critic learn returns that are standardised by their running mean and spread."""
    ent_coef: NonNegative = 0.0
    """The weight of the entropy bonus."""
    vf_coef: NonNegative = 0.5
    """The weight of the value loss."""
    max_grad_norm: Positive = 0.5
    """A longer gradient is shortened to this."""
    activation_fn: Activation = "tanh"
    lstm_hidden_size: Width | None = shaping(None)
    """Makes the policy recurrent: the actor and the critic each get an LSTM this wide."""
    enable_critic_lstm: bool = True
    """If false, only the actor gets one, which halves the cost."""
    ortho_init: bool = True
    """Start from orthogonal weights."""
    log_std_init: float = 0.0
    """The log of the first spread of continuous actions, where their bounds are -1 and 1."""
    actor_starts: Natural | None = None
    """Env steps for which only the critic learns. It spares an actor that is already good."""

    @property
    def rollout_length(self) -> int:
        return self.n_steps

    def rescaled(self, before: int, n_envs: int, given: Container[str]) -> dict[str, Any]:
        """The rollout keeps its size, and so each step is learned from as often."""
        return {"n_steps": max(1, round(self.n_steps * before / n_envs))}

    @property
    @abc.abstractmethod
    def rule(self) -> Any:
        """The optimiser."""

    def check(self, task: Task, env_name: str) -> None:
        if self.use_sde and task.decoder.choices:
            raise ConfigError(
                f"use_sde needs continuous actions, but {env_name} has {task.actions}."
            )

    def architecture(self, preprocessor: Preprocessor, *, critic: bool = False) -> Architecture:
        memory = None if critic and not self.enable_critic_lstm else self.lstm_hidden_size
        plain = super().architecture(preprocessor, critic=critic)
        return dataclasses.replace(plain, lstm_hidden_size=memory)

    def actor(self, task: Task) -> GaussianCategorical:
        parts = task.preprocessor, task.decoder, self.architecture(task.preprocessor)
        return GaussianCategorical(*parts, self.use_sde, self.use_sde and self.use_expln)

    def critic(self, task: Task) -> Network:
        """It shares the actor's encoder."""
        architecture = self.architecture(task.preprocessor, critic=True)
        return Network("critic", task.preprocessor, architecture, 1)

    def shapes(self, task: Task) -> Shapes:
        return self.actor(task).shapes | self.critic(task).shapes

    def init(self, task: Task, rng: np.random.Generator) -> State:
        actor, critic, shapes = self.actor(task), self.critic(task), self.shapes(task)
        weights = actor.network.init(rng, 0.01 if self.ortho_init else None)
        for part in filter(None, (critic.lstm, critic.head)):
            weights |= part.init(rng, 1.0 if self.ortho_init else None)
        weights[LOG_STD] = np.full(shapes.get(LOG_STD, 0), self.log_std_init, np.float32)
        blanks = [lstm.blank(task.n_envs) for lstm in (actor.network.lstm, critic.lstm) if lstm]
        return State(
            Trained.start(pack(shapes, weights), self.rule),
            Moments.empty(1) if self.normalize_value else None,
            np.stack(blanks, axis=1) if blanks else None,
        )

    def actor_weights(self, task: Task, state: State) -> Weights:
        return unpack(self.shapes(task), state.weights.vector)

    def value(self, task: Task, state: State, features: Leaves, memory: Array = None) -> Array:
        critic, weights = self.critic(task), self.actor_weights(task, state)
        x, _ = critic.remember(weights, critic.encode(weights, features), memory)
        return _as_return(state, critic.head(weights, x)[:, 0])

    def frozen_critic(self, task: Task, state: State) -> tuple[CriticForm, Weights]:
        weights = unpack(self.shapes(task), np.asarray(state.weights.vector))
        head = {name: weights[name] for name in self.critic(task).head.shapes}
        targets = state.targets
        scaling = (1 / targets.scale, targets.mean) if targets else ()
        hidden = self.architecture(task.preprocessor, critic=True).hidden
        return CriticForm(hidden, 1), named_for_a_policy(weights, [head], *scaling)

    def first_carry(self, task: Task) -> Carry:
        lstm = self.actor(task).network.lstm
        return super().first_carry(task) | ({"memory": lstm.blank(task.n_envs)} if lstm else {})

    def explore(
        self,
        actor: GaussianCategorical,
        weights: Weights,
        features: Leaves,
        carry: Carry,
        noise: Noise,
        moment: Moment,
    ) -> tuple[Array, Leaves, Carry]:
        """The output is kept, and gives every log-probability later in one batch. So is a CNN's,
        for the values. V-trace needs neither, since the learner's weights may not be these.
        """
        x = encoded = actor.network.encode(weights, features)
        if self.lstm_hidden_size:
            x, memory = actor.network.remember(weights, x, carry["memory"] * ~moment.first[:, None])
            carry = carry | {"memory": memory}
        output = actor.output(weights, x, features)
        if self.use_sde:
            noise, carry = self.hold(carry, noise, moment)
        action = actor.sample(weights, output, noise)
        if self.vtrace:
            return action, (actor.log_prob(weights, output, action),), carry
        return action, (output, encoded) if actor.network.encodes_images_alone else (output,), carry

    def evaluate(
        self,
        task: Task,
        weights: Weights,
        features: Leaves,
        first: Array,
        memory: Array | None,
        encoded: Array = None,
    ) -> tuple[Array, Array, Array | None]:
        """For each step, the actor's output, the critic's, and any memory after it."""
        actor, critic = self.actor(task), self.critic(task)
        x = y = critic.encode(weights, features) if encoded is None else encoded
        if memory is not None and actor.network.lstm:
            steps, first = x.reshape(-1, len(memory), x.shape[1]), first.reshape(-1, len(memory))
            each = [
                lstm.unroll(weights, steps, memory[:, index], first).reshape(len(x), -1)
                for index, lstm in enumerate(filter(None, (actor.network.lstm, critic.lstm)))
            ]
            x, memory = actor.network.lstm.output(each[0]), jnp.stack(each, axis=1)
            y = critic.lstm.output(each[1]) if critic.lstm else y
        return actor.output(weights, x, features), critic.head(weights, y)[:, 0], memory

    def prepare(
        self, task: Task, state: State, rollout: Rollout, lens: Lens, *, absorb: bool = True
    ) -> tuple[Batch, State]:
        """The rollout as one batch, and the state with its statistics and memory moved on."""
        actor, weights = self.actor(task), self.actor_weights(task, state)
        shape, rows = rollout.reward.shape, jax.tree.map(_as_rows, rollout)
        features, (kept, *encoded) = lens.features(rows.observation), rows.extra
        output, value, after = self.evaluate(
            task, weights, features, rows.first, state.memory, *encoded
        )
        log_prob = kept if self.vtrace else actor.log_prob(weights, kept, rows.action)

        def successor_value(step: Array, env: Array) -> Array:
            successor = lens.features(tuple(leaf[step, env] for leaf in rollout.successor))
            memory = None if after is None else after[step * shape[1] + env, -1]
            return self.value(task, state, successor, memory)

        estimate = _as_return(state, value).reshape(shape)
        next_estimate = _successor_values(rollout, estimate, successor_value)
        terms = (
            lens.reward(rollout.reward),
            estimate,
            next_estimate,
            rollout.terminated,
            rollout.truncated,
        )
        if self.vtrace:
            log_ratio = (actor.log_prob(weights, output, rows.action) - log_prob).reshape(shape)
            gap, advantage = map(jnp.ravel, vtrace(*terms, log_ratio, self.gamma, self.gae_lambda))
        else:
            gap, advantage = None, gae(*terms, self.gamma, self.gae_lambda).ravel()
        batch = Batch(features, rows.action, log_prob, value, advantage, gap, rows.valid)

        if state.targets is not None:
            target = estimate.ravel() + batch.error
            targets = state.targets.absorb(target[:, None]) if absorb else state.targets
            gap = (target - targets.mean) * targets.scale - value
            batch = batch._replace(gap=gap, advantage=advantage * targets.scale)
            state = state._replace(targets=targets)
        if after is not None and state.memory is not None:
            before = jnp.concat([state.memory, after[: -shape[1]]])
            batch = batch._replace(first=rows.first, memory=before)
            state = state._replace(memory=after[-shape[1] :])
        return batch, state

    def advantages(self, batch: Batch) -> Array:
        if not self.normalize_advantage:
            return batch.advantage
        count, centred = batch.count, batch.advantage - batch.mean(batch.advantage)
        spread = jnp.sqrt(batch.mean(centred**2) * count / jnp.maximum(count - 1, 1))
        return jnp.where(count > 1, centred / (spread + 1e-8), batch.advantage)

    @abc.abstractmethod
    def loss(self, weights: Weights, task: Task, batch: Batch, clock: Clock) -> tuple[Scalar, Any]:
        """With its statistics."""

    def descend(
        self, task: Task, weights: Trained, batch: Batch, clock: Clock
    ) -> tuple[Trained, Any]:
        shapes = self.shapes(task)
        slope = jax.grad(self.loss, has_aux=True)
        gradient, statistics = slope(unpack(shapes, weights.vector), task, batch, clock)
        gradient = clip_norm(pack(shapes, gradient), self.max_grad_norm)
        rate = clock.value(self.learning_rate)
        if self.actor_starts is not None:  # The actor's weights come first.
            held = sum(map(math.prod, self.actor(task).shapes.values()))
            rate *= (jnp.arange(len(gradient)) >= held) | (clock.steps > self.actor_starts)
        return weights.descend(gradient, rate, self.rule), statistics

    def metrics(self, task: Task, state: State, data: Batch, clock: Clock) -> Metrics:
        metrics = {
            "explained_variance": 1 - data.error.var() / (data.error + data.value).var(),
            "learning_rate": clock.value(self.learning_rate),
        }
        if LOG_STD in self.shapes(task):
            metrics["std"] = self.actor(task).spread(self.actor_weights(task, state)).mean()
        return metrics


def _as_rows(x: Array) -> Array:
    return x.reshape(-1, *x.shape[2:])


def _as_return(state: State, output: Array) -> Array:
    return output if state.targets is None else output / state.targets.scale + state.targets.mean


def _successor_values(
    rollout: Rollout, value: PerStep, critic: Callable[[Array, Array], Array]
) -> PerStep:
    """Most successors are the next step's observation. `critic(step, env)` sees only the others."""
    envs = jnp.arange(value.shape[1])

    def fill_one_per_env(loop: tuple[PerStep, PerStep]) -> tuple[PerStep, PerStep]:
        next_value, missing = loop
        step = jnp.where(missing.any(axis=0), missing.argmax(axis=0), len(value) - 1)
        return next_value.at[step, envs].set(critic(step, envs)), missing.at[step, envs].set(False)

    start = jnp.roll(value, -1, axis=0), (rollout.truncated & ~rollout.terminated).at[-1].set(True)
    return jax.lax.while_loop(lambda loop: loop[1].any(), fill_one_per_env, start)[0]
