"""Proximal policy optimisation (Schulman et al., 2017)."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.fields import hidden_layers, scheduled, shaping, widths
from canter.algorithms.interface import Algorithm, Lens, Metrics, Task
from canter.algorithms.optimizer import Trained, clip_norm
from canter.algorithms.shuffle import permutation
from canter.arrays import Array, Leaves, PerStep, Scalar
from canter.experience import Rollout
from canter.networks.actors import Actor, GaussianCategorical, Noise
from canter.networks.mlp import MLP, Activation
from canter.networks.weights import Shapes, Weights, pack, unpack
from canter.returns import gae
from canter.schedules import Clock, Schedule
from canter.settings import Count, Fraction, NonNegative, Positive

_MEANS = "loss", "policy_gradient_loss", "value_loss", "entropy_loss", "approx_kl", "clip_fraction"


class Batch(NamedTuple):
    features: Array
    action: Array
    log_prob: Array
    value: Array
    advantage: Array
    counts: Array | None
    """Which rows are real, where some are padding or resets."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(Algorithm):
    """PPO with the clipped objective, for actions of any space."""

    on_policy = True

    learning_rate: Schedule = scheduled(3e-4)
    """Adam's step size."""
    n_steps: Count = shaping(2048)
    """Steps that each env takes between updates."""
    batch_size: Count = shaping(64)
    """Steps in a minibatch."""
    n_epochs: Count = 10
    """Passes over each rollout."""
    gamma: Fraction = 0.99
    """The discount."""
    gae_lambda: Fraction = 0.95
    """Trades the bias of advantages (at 0) for their variance (at 1)."""
    clip_range: Schedule = scheduled(0.2)
    """How far from 1 the ratio of probabilities can still gain."""
    clip_range_vf: Schedule | None = scheduled(None)
    """How far a value may move from what it was in the rollout."""
    normalize_advantage: bool = True
    """Standardise the advantages of each minibatch."""
    ent_coef: NonNegative = 0.0
    """The weight of the entropy bonus."""
    vf_coef: NonNegative = 0.5
    """The weight of the value loss."""
    max_grad_norm: Positive = 0.5
    """A longer gradient is shortened to this."""
    target_kl: Positive | None = None
    """End an update early when the policy has moved 1.5 times this far."""
    net_arch: Any = hidden_layers((64, 64), "vf")
    """Hidden widths: a list, or `{"pi": [...], "vf": [...]}`."""
    activation_fn: Activation = "tanh"
    """`tanh`, `relu`, `leaky_relu`, `elu` or `silu`."""
    ortho_init: bool = True
    """Start from orthogonal weights."""
    log_std_init: float = 0.0
    """The log of the first spread of continuous actions, where their bounds are -1 and 1."""

    @property
    def rollout_length(self) -> int:
        return self.n_steps

    def actor(self, task: Task) -> GaussianCategorical:
        hidden = widths(self.net_arch).actor
        return GaussianCategorical(task.encoder, task.decoder, hidden, self.activation_fn)

    def critic(self, task: Task) -> MLP:
        sizes = (task.encoder.size, *widths(self.net_arch).critic, 1)
        return MLP("critic", sizes, self.activation_fn)

    def shapes(self, task: Task) -> Shapes:
        return self.actor(task).shapes | self.critic(task).shapes

    def init(self, task: Task, rng: np.random.Generator) -> Trained:
        actor = self.actor(task)
        weights = actor.network.init(rng, 0.01 if self.ortho_init else None)
        weights |= self.critic(task).init(rng, 1.0 if self.ortho_init else None)
        weights[actor.LOG_STD] = np.full(actor.n_continuous, self.log_std_init, np.float32)
        return Trained.start(pack(self.shapes(task), weights))

    def actor_weights(self, task: Task, state: Trained) -> Weights:
        return unpack(self.shapes(task), state.vector)

    def value(self, task: Task, state: Trained, features: Array) -> Array:
        return self.critic(task)(unpack(self.shapes(task), state.vector), features)[:, 0]

    def explore(
        self, actor: Actor, weights: Weights, features: Array, noise: Noise, steps: Scalar
    ) -> tuple[Array, Array]:
        """The network's output is kept, and gives every log-probability later in one batch."""
        output = actor.network(weights, features)
        return actor.sample(weights, output, noise), output

    def loss(
        self, weights: Weights, task: Task, batch: Batch, clock: Clock
    ) -> tuple[Scalar, Array]:
        """The loss, and the statistics named in `_MEANS`."""
        actor, clip_range = self.actor(task), clock.value(self.clip_range)
        count = len(batch.value) if batch.counts is None else jnp.maximum(batch.counts.sum(), 1)

        def mean(x: Array) -> Scalar:
            return jnp.sum(x, where=batch.counts) / count

        advantage = batch.advantage
        if self.normalize_advantage:
            centred = advantage - mean(advantage)
            spread = jnp.sqrt(mean(centred**2) * count / jnp.maximum(count - 1, 1))
            advantage = jnp.where(count > 1, centred / (spread + 1e-8), advantage)

        output = actor.network(weights, batch.features)
        log_ratio = actor.log_prob(weights, output, batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - clip_range, 1 + clip_range)
        policy_loss = -mean(jnp.minimum(advantage * ratio, advantage * clipped))

        change = self.critic(task)(weights, batch.features)[:, 0] - batch.value
        if self.clip_range_vf is not None:
            limit = clock.value(self.clip_range_vf)
            change = jnp.clip(change, -limit, limit)
        value_loss = mean((batch.advantage - change) ** 2)

        entropy_loss = -mean(actor.entropy(weights, output))
        loss = policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss
        kl, share_clipped = (
            mean(ratio - 1 - log_ratio),
            mean(jnp.float32(abs(ratio - 1) > clip_range)),
        )
        return loss, jnp.stack([loss, policy_loss, value_loss, entropy_loss, kl, share_clipped])

    def update(
        self, task: Task, state: Trained, rollout: Rollout, lens: Lens, clock: Clock, key: Array
    ) -> tuple[Trained, Metrics]:
        data, shapes = self._prepare(task, state, rollout, lens), self.shapes(task)
        size = len(data.value)
        batch_size = min(self.batch_size, size)
        n_batches = -(-size // batch_size)
        learning_rate = clock.value(self.learning_rate)

        def learn_batch(carry: Any, batch: Batch) -> tuple[Any, None]:
            state, totals, count, stopped = carry
            weights = unpack(shapes, state.vector)
            gradient, means = jax.grad(self.loss, has_aux=True)(weights, task, batch, clock)
            gradient = clip_norm(pack(shapes, gradient), self.max_grad_norm)
            moved = state.descend(gradient, learning_rate, eps=1e-5)
            totals, count = totals + jnp.where(stopped, 0.0, means), count + ~stopped
            if self.target_kl is not None:
                stopped |= means[_MEANS.index("approx_kl")] > 1.5 * self.target_kl
                moved = jax.tree.map(lambda old, new: jnp.where(stopped, old, new), state, moved)
            return (moved, totals, count, stopped), None

        def learn_epoch(loop: tuple[Array, Any]) -> tuple[Array, Any]:
            epoch, carry = loop
            if n_batches == 1:
                return epoch + 1, learn_batch(carry, data)[0]
            batches = _minibatches(data, n_batches, batch_size, jax.random.fold_in(key, epoch))
            return epoch + 1, jax.lax.scan(learn_batch, carry, batches)[0]

        start = state, jnp.zeros(len(_MEANS), jnp.float32), jnp.int32(0), jnp.bool(False)
        _, (state, totals, count, _) = jax.lax.while_loop(
            lambda loop: (loop[0] < self.n_epochs) & ~loop[1][-1], learn_epoch, (0, start)
        )
        metrics = dict(zip(_MEANS, totals / count, strict=True)) | {
            "explained_variance": 1 - data.advantage.var() / (data.advantage + data.value).var(),
            "learning_rate": learning_rate,
            "clip_range": clock.value(self.clip_range),
        }
        if GaussianCategorical.LOG_STD in shapes:
            metrics["std"] = jnp.exp(
                unpack(shapes, state.vector)[GaussianCategorical.LOG_STD]
            ).mean()
        return state, metrics

    def _prepare(self, task: Task, state: Trained, rollout: Rollout, lens: Lens) -> Batch:
        """The whole rollout as one batch, with its values and advantages."""
        rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rollout)
        features = lens.features(rows.observation)
        value = self.value(task, state, features).reshape(rollout.reward.shape)
        next_value = _successor_values(
            rollout, value, lambda successor: self.value(task, state, lens.features(successor))
        )
        reward, ends = lens.reward(rollout.reward), (rollout.terminated, rollout.truncated)
        advantage = gae(reward, value, next_value, *ends, self.gamma, self.gae_lambda)
        log_prob = self.actor(task).log_prob(
            self.actor_weights(task, state), rows.extra, rows.action
        )
        return Batch(features, rows.action, log_prob, value.ravel(), advantage.ravel(), rows.valid)


def _successor_values(
    rollout: Rollout, value: PerStep, critic: Callable[[Leaves], Array]
) -> PerStep:
    """Most successors are the next step's observation. The critic sees only the others."""
    envs = jnp.arange(value.shape[1])

    def fill_one_per_env(loop: tuple[PerStep, PerStep]) -> tuple[PerStep, PerStep]:
        next_value, missing = loop
        step = jnp.where(missing.any(axis=0), missing.argmax(axis=0), len(value) - 1)
        found = critic(tuple(leaf[step, envs] for leaf in rollout.successor))
        return next_value.at[step, envs].set(found), missing.at[step, envs].set(False)

    start = jnp.roll(value, -1, axis=0), (rollout.truncated & ~rollout.terminated).at[-1].set(True)
    return jax.lax.while_loop(lambda loop: loop[1].any(), fill_one_per_env, start)[0]


def _minibatches(data: Batch, n_batches: int, batch_size: int, key: Array) -> Batch:
    """The rows shuffled into (n_batches, batch_size). A short last minibatch is padded."""
    size, padded = len(data.value), n_batches * batch_size
    order = jnp.pad(permutation(key, size), (0, padded - size)).reshape(n_batches, batch_size)
    batches: Batch = jax.tree.map(lambda x: x.at[order].get(mode="promise_in_bounds"), data)
    if padded == size:
        return batches
    real = jnp.arange(padded).reshape(order.shape) < size
    return batches._replace(counts=real if batches.counts is None else real & batches.counts)
