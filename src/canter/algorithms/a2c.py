"""Advantage actor-critic, the synchronous form of A3C (Mnih et al., 2016)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from canter.algorithms.interface import Lens, Metrics, Task
from canter.algorithms.on_policy import Batch, OnPolicy, State
from canter.arrays import Array, Scalar
from canter.experience import Rollout
from canter.fields import scheduled, shaping
from canter.networks.weights import Weights
from canter.schedules import Clock, Schedule
from canter.settings import Count, Fraction, Positive


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2C(OnPolicy):
    """A2C, for actions of any space."""

    learning_rate: Schedule = scheduled(7e-4)
    n_steps: Count = shaping(5)
    gae_lambda: Fraction = 1.0
    normalize_advantage: bool = False
    use_rms_prop: bool = True
    """Optimise with RMSprop, or else with Adam."""
    rms_prop_eps: Positive = 1e-5
    """Added to the divisor of RMSprop's step."""
    rms_prop_like_tf: bool = False
    """As TensorFlow does, add that under the root, and start the mean square at 1."""

    @property
    def tolerates_lag(self) -> bool:
        return self.vtrace

    @property
    def rule(self) -> Any:
        if self.use_rms_prop:
            return optax.scale_by_rms(0.99, self.rms_prop_eps, eps_in_sqrt=self.rms_prop_like_tf)
        return optax.scale_by_adam(eps=1e-5)

    def init(self, task: Task, rng: np.random.Generator) -> State:
        state = super().init(task, rng)
        if self.use_rms_prop and self.rms_prop_like_tf:
            state.weights.moments.nu.fill(1)
        return state

    def loss(
        self, weights: Weights, task: Task, batch: Batch, clock: Clock
    ) -> tuple[Scalar, Metrics]:
        actor, advantage = self.actor(task), self.advantages(batch)
        output, value, _ = self.evaluate(task, weights, batch.features, batch.first, batch.memory)
        log_prob = actor.log_prob(weights, output, batch.action)
        if self.vtrace:
            advantage *= jnp.exp(jnp.minimum(jax.lax.stop_gradient(log_prob) - batch.log_prob, 0))
        losses = {
            "policy_loss": -batch.mean(advantage * log_prob),
            "value_loss": batch.mean((batch.error - (value - batch.value)) ** 2),
            "entropy_loss": -batch.mean(actor.entropy(weights, output)),
        }
        weighted = self.ent_coef * losses["entropy_loss"] + self.vf_coef * losses["value_loss"]
        return losses["policy_loss"] + weighted, losses

    def update(
        self, task: Task, state: State, rollout: Rollout, lens: Lens, clock: Clock, key: Array
    ) -> tuple[State, Metrics]:
        data, moved_on = self.prepare(task, state, rollout, lens)
        batch = data._replace(memory=state.memory)
        weights, losses = self.descend(task, state.weights, batch, clock)
        state = moved_on._replace(weights=weights)
        return state, losses | self.metrics(task, state, data, clock)
