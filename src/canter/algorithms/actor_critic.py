"""What SAC, TQC, TD3 and DDPG share: an actor of bounded actions, and critics that value them."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.exploration import NormalNoise, OrnsteinUhlenbeckNoise
from canter.algorithms.interface import Carry, Moment, Task
from canter.algorithms.off_policy import Batch, OffPolicy, State
from canter.algorithms.optimizer import Trained
from canter.arrays import Array, Leaves, Scalar, clip
from canter.errors import ConfigError
from canter.fields import one_of, shaping
from canter.networks.actors import Actor
from canter.networks.critic import CriticForm, named_for_a_policy
from canter.networks.network import Network
from canter.networks.noise import Noise
from canter.networks.weights import Shapes, Weights, pack, unpack
from canter.settings import Count, Natural


class Critics(NamedTuple):
    """Heads on one encoder. The weights of the heads are stacked along a first axis."""

    network: Network
    copies: int

    @property
    def shapes(self) -> Shapes:
        heads = {name: (self.copies, *shape) for name, shape in self.network.head.shapes.items()}
        return self.network.shapes | heads

    def init(self, rng: np.random.Generator) -> np.ndarray:
        encoder, head = self.network.encoder, self.network.head
        heads = jax.tree.map(
            lambda *x: np.stack(x), *[head.init(rng, None) for _ in range(self.copies)]
        )
        return pack(self.shapes, heads | (encoder.init(rng, None) if encoder else {}))

    def __call__(self, weights: Weights, features: Leaves, action: Array, first: int = 0) -> Array:
        """The outputs of every critic, or only of the `first` few, as (critic, output, batch)."""
        x = self.network.encode(weights, features)
        heads = {name: weights[name][: first or self.copies] for name in self.network.head.shapes}
        return jax.vmap(lambda head: self.network.judge(head, x, action))(heads).swapaxes(1, 2)

    def descend(
        self, critics: Trained, loss: Callable[[Weights], tuple[Scalar, Array]], rate: Scalar
    ) -> tuple[Trained, Scalar, Array]:
        """One step down `loss`, and its two results."""
        (value, error), slope = jax.value_and_grad(loss, has_aux=True)(
            unpack(self.shapes, critics.vector)
        )
        return critics.descend(pack(self.shapes, slope), rate), value, error


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCritic(OffPolicy):
    net_arch_after_cnn = (256, 256)
    net_arch_keys = ("pi", "qf")

    action_noise: NormalNoise | None = one_of(None, OrnsteinUhlenbeckNoise, NormalNoise)
    """`NormalNoise` or `OrnsteinUhlenbeckNoise`, added to the actions that are trained on."""
    n_critics: Count = shaping(2)
    """Critics. Targets take the lowest of their values."""
    actor_starts: Natural | None = None
    """Env steps for which only the critic learns. It spares an actor that is already good."""

    def check(self, task: Task, env_name: str) -> None:
        super().check(task, env_name)
        name, decoder = type(self).__name__, task.decoder
        if decoder.choices:
            one_choice = len(decoder.choices) == 1 and not decoder.n_continuous
            raise ConfigError(
                f"{name} needs continuous actions, but {env_name} has {task.actions}. "
                f"Use {'ppo, a2c or dqn' if one_choice else 'ppo or a2c'}."
            )
        if not decoder.bounded:
            raise ConfigError(
                f"{name} squashes actions into their bounds, but {env_name} has {task.actions}, "
                "which lacks some. Give the action space finite bounds, or use ppo or a2c."
            )
        if self.action_noise:
            self.action_noise.check(decoder.n_continuous, env_name)

    @property
    def critic_outputs(self) -> int:
        return 1

    def critics(self, task: Task) -> Critics:
        architecture = self.architecture(task.preprocessor, critic=True)
        outputs, actions = self.critic_outputs, task.decoder.n_continuous
        network = Network("critic", task.preprocessor, architecture, outputs, actions=actions)
        return Critics(network, self.n_critics)

    def actor_weights(self, task: Task, state: State) -> Weights:
        return unpack(self.actor(task).shapes, state.learned.networks.actor.vector)

    def actor_rate(self, learning_rate: Scalar, batch: Batch) -> Scalar:
        if self.actor_starts is None:
            return learning_rate
        return learning_rate * (batch.steps > self.actor_starts)

    def frozen_critic(self, task: Task, state: State) -> tuple[CriticForm, Weights]:
        critics = self.critics(task)
        weights = unpack(critics.shapes, np.asarray(state.learned.networks.critics.vector))
        heads = [
            {name: weights[name][copy] for name in critics.network.head.shapes}
            for copy in range(self.n_critics)
        ]
        hidden = self.architecture(task.preprocessor, critic=True).hidden
        form = CriticForm(hidden, self.n_critics, self.critic_outputs, takes_actions=True)
        return form, named_for_a_policy(weights, heads)

    def worth(self, outputs: Array) -> Array:
        """The value of each action, from the critics' outputs."""
        return outputs[:, 0].min(axis=0)

    def value(self, task: Task, state: State, features: Leaves) -> Array:
        actor, critics = self.actor(task), self.critics(task)
        action = actor.mode(actor(self.actor_weights(task, state), features)[0])
        weights = unpack(critics.shapes, state.learned.networks.critics.vector)
        return self.worth(critics(weights, features, action))

    def noise(self, task: Task) -> Noise:
        added = task.decoder.n_continuous if self.action_noise else 0
        return super().noise(task)._replace(added=added)

    def first_carry(self, task: Task) -> Carry:
        shape = task.n_envs, task.decoder.n_continuous
        drift = self.action_noise.first_carry(shape) if self.action_noise else {}
        return super().first_carry(task) | drift

    def warming_up(self, moment: Moment) -> Scalar:
        return moment.clock.steps < self.learning_starts

    def explore(
        self,
        actor: Actor,
        weights: Weights,
        features: Leaves,
        carry: Carry,
        noise: Noise,
        moment: Moment,
    ) -> tuple[Array, Leaves, Carry]:
        action = actor.sample(weights, actor(weights, features)[0], noise)
        action = action.__array_namespace__().where(self.warming_up(moment), noise.uniform, action)
        if self.action_noise:
            added, carry = self.action_noise(carry, noise.added, moment)
            action = clip(action + added, -1.0, 1.0)
        return action, (), carry


def td_sizes(outputs: Array, targets: Array) -> Array:
    """The size of each row's error, as a mean over the critics."""
    return jnp.mean(abs(outputs.mean(axis=1) - targets), axis=0)
