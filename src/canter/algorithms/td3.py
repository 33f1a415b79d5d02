"""TD3 (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016) as TD3 without its three cures."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.actor_critic import ActorCritic, td_sizes
from canter.algorithms.interface import Metrics, Task
from canter.algorithms.off_policy import Batch
from canter.algorithms.optimizer import Trained, follow
from canter.arrays import Array, Leaves, Scalar
from canter.fields import scheduled, shaping
from canter.networks.actors import Deterministic
from canter.networks.weights import Weights, pack, unpack
from canter.schedules import Schedule
from canter.settings import Count, NonNegative


class Networks(NamedTuple):
    actor: Trained
    target_actor: Array
    targets: Array
    critics: Trained


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3(ActorCritic):
    """TD3, for bounded continuous actions. It explores by `action_noise` alone."""

    default_net_arch = (400, 300)
    loss_names = ("actor_loss", "critic_loss")

    learning_rate: Schedule = scheduled(1e-3)
    policy_delay: Count = 2
    """Minibatches between updates of the actor and the targets."""
    target_policy_noise: NonNegative = 0.2
    """The standard deviation of the noise on the target's action."""
    target_noise_clip: NonNegative = 0.5
    """The limit of that noise."""

    def actor(self, task: Task) -> Deterministic:
        return Deterministic(task.preprocessor, task.decoder, self.architecture(task.preprocessor))

    def init_networks(self, task: Task, rng: np.random.Generator) -> Networks:
        actor = self.actor(task)
        vector, critics = pack(actor.shapes, actor.network.init(rng)), self.critics(task).init(rng)
        return Networks(Trained.start(vector), vector, critics, Trained.start(critics))

    def descend(
        self, task: Task, networks: Networks, batch: Batch, key: Array, learning_rate: Scalar
    ) -> tuple[Networks, Metrics, Array]:
        actor, critics = self.actor(task), self.critics(task)

        def act(weights: Weights, features: Leaves) -> Array:
            return actor.mode(actor(weights, features)[0])

        noise = self.target_policy_noise * jax.random.normal(key, batch.action.shape, jnp.float32)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        next_action = act(unpack(actor.shapes, networks.target_actor), batch.next_features) + noise
        targets = unpack(critics.shapes, networks.targets)
        ahead = critics(targets, batch.next_features, jnp.clip(next_action, -1.0, 1.0))
        target = batch.reward + batch.discount * self.worth(ahead)

        def critic_loss(weights: Weights) -> tuple[Scalar, Array]:
            outputs = critics(weights, batch.features, batch.action)
            return self.n_critics * batch.mean((outputs - target) ** 2), td_sizes(outputs, target)

        before = networks.critics.set_back(self.policy_delay)
        trained, loss, error = critics.descend(before, critic_loss, learning_rate)

        def actor_loss(weights: Weights) -> Scalar:
            judge = unpack(critics.shapes, trained.vector)
            return -critics(judge, batch.features, act(weights, batch.features), first=1).mean()

        def improve(_: Scalar, delayed: tuple[Trained, Array, Array, Scalar]) -> tuple[Array, ...]:
            old, target_actor, targets, _ = delayed
            loss, gradient = jax.value_and_grad(actor_loss)(unpack(actor.shapes, old.vector))
            new = old.descend(pack(actor.shapes, gradient), self.actor_rate(learning_rate, batch))
            target_actor = follow(target_actor, new.vector, self.tau)
            return new, target_actor, follow(targets, trained.vector, self.tau), loss

        # A loop of one turn or none works in place, where a conditional would copy its arrays.
        due = (trained.moments.count % self.policy_delay == 0).astype(jnp.int32)
        *delayed, last = jax.lax.fori_loop(0, due, improve, (*networks[:3], jnp.float32(np.nan)))
        return Networks._make([*delayed, trained]), {"actor_loss": last, "critic_loss": loss}, error


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPG(TD3):
    """DDPG: one critic, an actor that learns at every minibatch, and no noise on targets."""

    n_critics: Count = shaping(1)
    policy_delay: Count = 1
    target_policy_noise: NonNegative = 0.0
