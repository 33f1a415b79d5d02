"""Proximal policy optimisation (Schulman et al., 2017)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from canter.algorithms.interface import Lens, Metrics, Task
from canter.algorithms.on_policy import Batch, OnPolicy, State
from canter.algorithms.shuffle import permutation
from canter.arrays import Array, Scalar
from canter.experience import Rollout
from canter.fields import scheduled, shaping
from canter.networks.weights import Weights
from canter.schedules import Clock, Schedule
from canter.settings import Count, Positive

_MEANS = "loss", "policy_gradient_loss", "value_loss", "entropy_loss", "approx_kl", "clip_fraction"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(OnPolicy):
    """PPO with the clipped objective, for actions of any space."""

    batch_size: Count = shaping(64)
    """Steps in a minibatch. With an LSTM they are sequences, as long as this or `n_steps`."""
    n_epochs: Count = 10
    """Passes over each rollout."""
    clip_range: Schedule = scheduled(0.2)
    """How far from 1 the ratio of probabilities can still gain."""
    clip_range_vf: Schedule | None = scheduled(None)
    """How far a value may move from what it was in the rollout."""
    target_kl: Positive | None = None
    """End an update early when the policy has moved 1.5 times this far."""

    @property
    def tolerates_lag(self) -> bool:
        return False

    @property
    def rule(self) -> Any:
        return optax.scale_by_adam(eps=1e-5)

    def minibatches(self, task: Task) -> tuple[int, int]:
        size = task.n_envs * self.n_steps
        return self.n_epochs * -(-size // self.batch_size), min(size, self.batch_size)

    def loss(
        self, weights: Weights, task: Task, batch: Batch, clock: Clock
    ) -> tuple[Scalar, Array]:
        """The loss, and the statistics named in `_MEANS`."""
        actor, clip_range, mean = self.actor(task), clock.value(self.clip_range), batch.mean
        advantage = self.advantages(batch)
        output, value, _ = self.evaluate(task, weights, batch.features, batch.first, batch.memory)

        log_ratio = actor.log_prob(weights, output, batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - clip_range, 1 + clip_range)
        policy_loss = -mean(jnp.minimum(advantage * ratio, advantage * clipped))

        change = value - batch.value
        if self.clip_range_vf is not None:
            limit = clock.value(self.clip_range_vf)
            change = jnp.clip(change, -limit, limit)
        value_loss = mean((batch.error - change) ** 2)

        entropy_loss = -mean(actor.entropy(weights, output))
        loss = policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss
        kl = mean(ratio - 1 - log_ratio)
        share_clipped = mean(jnp.float32(abs(ratio - 1) > clip_range))
        return loss, jnp.stack([loss, policy_loss, value_loss, entropy_loss, kl, share_clipped])

    def update(
        self, task: Task, state: State, rollout: Rollout, lens: Lens, clock: Clock, key: Array
    ) -> tuple[State, Metrics]:
        data, moved_on = self.prepare(task, state, rollout, lens)

        def learn_batch(carry: Any, batch: Batch) -> tuple[Any, None]:
            weights, totals, count, stopped = carry
            moved, means = self.descend(task, weights, batch, clock)
            totals, count = totals + jnp.where(stopped, 0.0, means), count + ~stopped
            if self.target_kl is not None:
                stopped |= means[_MEANS.index("approx_kl")] > 1.5 * self.target_kl
                moved = jax.tree.map(lambda old, new: jnp.where(stopped, old, new), weights, moved)
            return (moved, totals, count, stopped), None

        def refreshed(weights: Any) -> Batch:
            """With the advantages and targets of the policy and the critic as they are now."""
            now = moved_on._replace(weights=weights, memory=state.memory)
            fresh = self.prepare(task, now, rollout, lens, absorb=False)[0]
            gap = fresh.error + fresh.value - data.value
            return data._replace(advantage=fresh.advantage, gap=gap, memory=fresh.memory)

        def learn_epoch(loop: tuple[Array, Any]) -> tuple[Array, Any]:
            epoch, carry = loop
            rows = data
            if self.vtrace:
                rows = jax.lax.cond(epoch > 0, refreshed, lambda _: data, carry[0])
            if self.batch_size >= len(data.value):
                return epoch + 1, learn_batch(carry, rows._replace(memory=state.memory))[0]
            batches = self._shuffled(rows, task.n_envs, jax.random.fold_in(key, epoch))
            return epoch + 1, jax.lax.scan(learn_batch, carry, batches)[0]

        start = state.weights, jnp.zeros(len(_MEANS), jnp.float32), jnp.int32(0), jnp.bool(False)
        _, (weights, totals, count, _) = jax.lax.while_loop(
            lambda loop: (loop[0] < self.n_epochs) & ~loop[1][-1], learn_epoch, (0, start)
        )
        state = moved_on._replace(weights=weights)
        metrics = dict(zip(_MEANS, totals / count, strict=True))
        metrics["clip_range"] = clock.value(self.clip_range)
        return state, metrics | self.metrics(task, state, data, clock)

    def _shuffled(self, data: Batch, n_envs: int, key: Array) -> Batch:
        """The rows, cut into sequences and shuffled into (n_batches, rows). Without an LSTM, a
        sequence is one step. Short sequences and a short last minibatch are padded.
        """
        size = len(data.value)
        length = 1 if data.memory is None else min(self.batch_size, size // n_envs)
        count, width = -(-size // (n_envs * length)) * n_envs, self.batch_size // length
        n_batches = -(-count // width)
        order = jnp.pad(
            permutation(key, count), (0, n_batches * width - count), constant_values=count
        )
        start = order.reshape(n_batches, width)
        if length > 1:
            start = start // n_envs * n_envs * length + start % n_envs
        row = (start[:, None] + n_envs * jnp.arange(length)[:, None]).reshape(n_batches, -1)

        def take(x: Any, row: Array) -> Any:
            return jax.tree.map(lambda x: x.at[row].get(mode="clip"), x)

        batches = take(data._replace(memory=None), row)._replace(memory=take(data.memory, start))
        if row.size == size:
            return batches
        real = row < size
        return batches._replace(counts=real if batches.counts is None else real & batches.counts)
