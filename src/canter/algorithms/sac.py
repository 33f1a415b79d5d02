"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.actor_critic import ActorCritic, td_sizes
from canter.algorithms.exploration import StateDependent
from canter.algorithms.interface import Carry, Metrics, Moment, Task
from canter.algorithms.off_policy import Batch
from canter.algorithms.optimizer import Trained, follow
from canter.arrays import Array, Leaves, Scalar
from canter.fields import parsed
from canter.networks.actors import Actor
from canter.networks.gaussian import LOG_STD, SquashedGaussian
from canter.networks.noise import Noise
from canter.networks.weights import Weights, pack, unpack
from canter.settings import Count, NonNegative, Positive, checked


class Networks(NamedTuple):
    actor: Trained
    critics: Trained
    targets: Array
    log_ent_coef: Trained


def _parse_ent_coef(name: str, value: Any) -> Any:
    if isinstance(value, str) and value.lower().startswith("auto"):
        if (value := value.lower()) != "auto":
            checked(name, value.removeprefix("auto_"), Positive)
        return value
    return checked(name, value, NonNegative)


def _parse_target_entropy(name: str, value: Any) -> Any:
    return "auto" if str(value).lower() == "auto" else checked(name, value, float)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(ActorCritic, StateDependent):
    """SAC, for bounded continuous actions."""

    default_net_arch = (256, 256)
    loss_names = ("actor_loss", "critic_loss", "ent_coef", "ent_coef_loss")

    ent_coef: str | float = parsed("auto", _parse_ent_coef)
    """The temperature: a number, `auto` to learn it, or `auto_0.1` to learn it from 0.1."""
    target_entropy: str | float = parsed("auto", _parse_target_entropy)
    """What a learned temperature aims for. `auto` is minus the number of action elements."""
    target_update_interval: Count = 1
    """Minibatches between updates of the target critics."""
    log_std_init: float = -3.0
    """With `use_sde`, the log of the first spread of the function's weights."""
    use_sde_at_warmup: bool = False
    """With `use_sde`, explore by it before `learning_starts` too."""

    def actor(self, task: Task) -> SquashedGaussian:
        parts = task.preprocessor, task.decoder, self.architecture(task.preprocessor)
        return SquashedGaussian(*parts, self.use_sde, self.use_expln)

    def init_networks(self, task: Task, rng: np.random.Generator) -> Networks:
        actor = self.actor(task)
        spread = np.full(actor.shapes.get(LOG_STD, 0), self.log_std_init, np.float32)
        vector = pack(actor.shapes, actor.network.init(rng) | {LOG_STD: spread})
        critics = self.critics(task).init(rng)
        first_ent_coef = float(str(self.ent_coef).partition("auto_")[2] or 1)
        temperature = Trained.start(np.full(1, math.log(first_ent_coef), np.float32))
        return Networks(Trained.start(vector), Trained.start(critics), critics, temperature)

    def warming_up(self, moment: Moment) -> Scalar:
        return False if self.use_sde and self.use_sde_at_warmup else super().warming_up(moment)

    def position(self, moment: Moment) -> tuple[Scalar, Array]:
        return (
            (moment.tick, moment.first[:, None]) if self.by_episodes else super().position(moment)
        )

    def explore(
        self,
        actor: Actor,
        weights: Weights,
        features: Leaves,
        carry: Carry,
        noise: Noise,
        moment: Moment,
    ) -> tuple[Array, Leaves, Carry]:
        if self.use_sde:
            noise, carry = self.hold(carry, noise, moment)
        return super().explore(actor, weights, features, carry, noise, moment)

    def critic_loss(
        self, outputs: Array, ahead: Array, bonus: Array, batch: Batch
    ) -> tuple[Scalar, Array]:
        """With each row's error. `ahead` is the target critics' outputs at the successors."""
        target = batch.reward + batch.discount * (self.worth(ahead) + bonus)
        loss = 0.5 * self.n_critics * batch.mean((outputs - target) ** 2)
        return loss, td_sizes(outputs, target)

    def descend(
        self, task: Task, networks: Networks, batch: Batch, key: Array, learning_rate: Scalar
    ) -> tuple[Networks, Metrics, Array]:
        """One step of the critics, then of the actor and the temperature."""
        actor, critics = self.actor(task), self.critics(task)
        weights = unpack(actor.shapes, networks.actor.vector)
        log_ent_coef = networks.log_ent_coef.vector[0]
        ent_coef = jnp.exp(log_ent_coef) if isinstance(self.ent_coef, str) else self.ent_coef
        # One state-dependent function serves the whole minibatch, and its successors too.
        draws = (1, 1) if self.use_sde else (2, len(batch.action))
        normal = jax.random.normal(key, (*draws, actor.noise.normal), jnp.float32)

        def act(weights: Weights, features: Leaves, normal: Array) -> tuple[Array, Array]:
            drawn = weights, actor(weights, features)[0], Noise(normal)
            return actor.sample(*drawn), actor.sample_log_prob(*drawn)

        next_action, next_log_prob = act(weights, batch.next_features, normal[-1])
        ahead = critics(unpack(critics.shapes, networks.targets), batch.next_features, next_action)

        def critic_loss(weights: Weights) -> tuple[Scalar, Array]:
            outputs = critics(weights, batch.features, batch.action)
            return self.critic_loss(outputs, ahead, -ent_coef * next_log_prob, batch)

        before = networks.critics.set_back(self.target_update_interval)
        trained, loss, error = critics.descend(before, critic_loss, learning_rate)
        losses = {"ent_coef": ent_coef, "critic_loss": loss}

        def actor_loss(weights: Weights) -> tuple[Scalar, Scalar]:
            action, log_prob = act(weights, batch.features, normal[0])
            outputs = critics(unpack(critics.shapes, trained.vector), batch.features, action)
            return jnp.mean(ent_coef * log_prob - self.worth(outputs)), -log_prob.mean()

        results, gradient = jax.value_and_grad(actor_loss, has_aux=True)(weights)
        losses["actor_loss"], entropy = results
        moved = networks.actor.descend(
            pack(actor.shapes, gradient), self.actor_rate(learning_rate, batch)
        )

        temperature = networks.log_ent_coef
        if isinstance(self.ent_coef, str):
            automatic = isinstance(self.target_entropy, str)
            excess = entropy - (-actor.n_continuous if automatic else self.target_entropy)
            losses["ent_coef_loss"] = log_ent_coef * excess
            temperature = temperature.descend(excess[None], learning_rate)

        due = trained.moments.count % self.target_update_interval == 0
        targets = follow(networks.targets, trained.vector, jnp.where(due, self.tau, 0.0))
        return Networks(moved, trained, targets, temperature), losses, error
