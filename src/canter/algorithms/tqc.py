"""Truncated quantile critics (Kuznetsov et al., 2020): SAC with critics of the whole return."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
from msgspec import Meta

from canter.algorithms.actor_critic import td_sizes
from canter.algorithms.interface import Task
from canter.algorithms.losses import quantile_huber
from canter.algorithms.off_policy import Batch, State
from canter.algorithms.sac import SAC
from canter.arrays import Array, Scalar
from canter.errors import ConfigError
from canter.fields import shaping
from canter.networks.critic import CriticForm
from canter.networks.weights import Weights
from canter.settings import Natural


@dataclasses.dataclass(frozen=True, kw_only=True)
class TQC(SAC):
    """TQC, for bounded continuous actions."""

    n_quantiles: Annotated[int, Meta(ge=1, le=4096)] = shaping(25)
    """Quantiles of the return that each critic learns."""
    top_quantiles_to_drop_per_net: Natural = 2
    """Targets pool the critics' quantiles, and leave out this many of the highest for each."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top_quantiles_to_drop_per_net >= self.n_quantiles:
            raise ConfigError(
                f"top_quantiles_to_drop_per_net is {self.top_quantiles_to_drop_per_net}, which "
                f"leaves none of the {self.n_quantiles} n_quantiles."
            )

    @property
    def critic_outputs(self) -> int:
        return self.n_quantiles

    def frozen_critic(self, task: Task, state: State) -> tuple[CriticForm, Weights]:
        form, weights = super().frozen_critic(task, state)
        return form._replace(lowest=False), weights

    def worth(self, outputs: Array) -> Array:
        return outputs.mean(axis=(0, 1))

    def critic_loss(
        self, outputs: Array, ahead: Array, bonus: Array, batch: Batch
    ) -> tuple[Scalar, Array]:
        pooled = ahead.reshape(-1, ahead.shape[2])
        dropped = self.top_quantiles_to_drop_per_net * self.n_critics
        shares = _all_but_highest(pooled, dropped) / jnp.float32(len(pooled) - dropped)
        targets = batch.reward + batch.discount * (pooled + bonus)
        loss = batch.mean(quantile_huber(outputs, targets, shares))
        return loss, td_sizes(outputs, (shares * targets).sum(axis=0))


def _all_but_highest(values: Array, count: Scalar) -> Array:
    """A mask along the first axis. The loss needs no order, and on a CPU a sort is slow."""
    place = jnp.arange(len(values))[:, None]

    def drop(_: Scalar, kept: Array) -> Array:
        left = jnp.where(kept, values, -jnp.inf)
        return kept & (place != jnp.where(left == left.max(axis=0), place, 0).max(axis=0))

    return jax.lax.fori_loop(0, count, drop, jnp.ones(values.shape, bool))
