"""Hierarchical reinforcement learning for reward machines (Toro Icarte et al., 2022)."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from msgspec import Meta

from canter.algorithms.dqn import DQN
from canter.algorithms.interface import Carry, Lens, Moment, Task
from canter.algorithms.losses import huber
from canter.algorithms.off_policy import Learned, State
from canter.arrays import Array, Leaves, Scalar, chosen, one_hot_of_highest
from canter.errors import ConfigError
from canter.experience import Rollout
from canter.fields import one_of, shaping
from canter.networks.hierarchical import Hierarchical
from canter.networks.noise import Noise
from canter.networks.weights import Weights, pack, unpack
from canter.replay.buffer import Buffer, Contents, Sample
from canter.replay.uniform import Replay
from canter.returns import n_step
from canter.schedules import Clock
from canter.tasks.counterfactual import Counterfactual, state_leaf
from canter.tasks.machine_env import EDGE, EDGES, NEXT, REWARD, TERMINATED


@dataclasses.dataclass(frozen=True)
class OptionReplay(Counterfactual):
    """Draws the real steps from one to the end of its option, or the first `n_steps` of them."""

    kind = "options"

    def empty(self, buffer: Buffer) -> Contents:
        contents = super().empty(buffer)
        return contents._replace(index=(*contents.index, buffer.column(np.int32)))

    def kept(self, buffer: Buffer, rollout: Rollout) -> tuple[Array, ...]:
        return *super().kept(buffer, rollout), rollout.extra[0]

    def draw(self, buffer: Buffer, contents: Contents, bits: Array, clock: Clock) -> Sample:
        """Its note is the first step's outcomes, option and successor."""
        row, env = buffer.pick(buffer.oldest(contents), contents.written, bits[1])
        sample, leaf = buffer.sample(contents, row, env), state_leaf(buffer.observations)
        states = buffer.read(
            buffer.leaf(contents.rows.observation, leaf), buffer.following(row), env
        )
        options = buffer.read(contents.index[1], buffer.following(row), env)
        over = (states != states[0]).any(axis=2) | (options != options[0])
        counted = sample.counted & (jnp.cumsum(over, axis=0) == 0)
        single = dataclasses.replace(buffer, n_steps=1)
        near, far = (single.sample(contents, x, env) for x in (row, row + counted[1:].sum(axis=0)))
        note = *buffer.read(contents.index, row, env), near.successor
        return sample._replace(counted=counted, successor=far.successor, note=note)


def _parse_options(name: str, value: Any) -> Any:
    return value and tuple(map(tuple, value))


@dataclasses.dataclass(frozen=True, kw_only=True)
class HRM(DQN):
    """An option for each edge of a reward machine, and a controller that picks among them."""

    loss_names = ("option_loss", "controller_loss")

    n_steps: Annotated[int, Meta(ge=1, le=1000)] = shaping(8)
    """Rewards that the controller sums before it bootstraps, unless the option ends sooner."""
    replay: Replay = one_of(OptionReplay(), OptionReplay)
    """HRM has its own."""
    r_max: float = 1.0
    """Added to an option's reward when it leaves its state by its own edge."""
    r_min: float = 0.0
    """Added when it leaves by another."""
    self_loops: bool = False
    """Whether an edge that stays in its state gets an option too."""
    options: Any = shaping(None, _parse_options)
    """The state and the edge of each. They are read from the env."""

    def fitted(self, metadata: Mapping[str, Any]) -> Self:
        edges = metadata.get(EDGES, ())
        exits = {source for source, target in edges if source != target}
        options = [
            (source, number)
            for number, (source, target) in enumerate(edges)
            if source != target or self.self_loops or source not in exits
        ]
        return dataclasses.replace(self, options=options)

    def check(self, task: Task, env_name: str) -> None:
        super().check(task, env_name)
        if (
            self.dueling
            or self.n_quantiles
            or self.heads
            or task.masked
            or not isinstance(self.replay, OptionReplay)
        ):
            raise ConfigError("HRM takes no dueling, n_quantiles, heads, masks or other replay.")

    def actor(self, task: Task) -> Hierarchical:
        parts = task.preprocessor, task.decoder, self.architecture(task.preprocessor)
        modes = tuple(state for state, _ in self.options)
        return Hierarchical(*parts, leaf=state_leaf(task.observations), modes=modes)

    def value(self, task: Task, state: State, features: Leaves) -> Array:
        actor = self.actor(task)
        options, _ = actor.values(self.actor_weights(task, state), features)
        return actor.available(options, features).max(axis=1)

    def frozen_critic(self, task: Task, state: State) -> Any:
        raise ConfigError("an HRM agent cannot be frozen.")

    def noise(self, task: Task) -> Noise:
        return Noise(uniform=2, gumbel=len(self.options) + task.decoder.choices[0])

    def first_carry(self, task: Task) -> Carry:
        return {name: np.zeros(task.n_envs, np.int32) for name in ("held", "state")}

    def explore(
        self,
        actor: Any,
        weights: Weights,
        features: Leaves,
        carry: Carry,
        noise: Noise,
        moment: Moment,
    ) -> tuple[Array, Leaves, Carry]:
        """The best option is taken anew at each step, as the policy does. But on entering a state,
        one may be drawn at random, which is then held until the machine leaves that state.
        """
        clock, count = moment.clock, len(self.options)
        rate = self.exploration_rate(clock) + (clock.steps < self.learning_starts)
        at_random, (options, actions) = (
            noise.uniform < 2 * rate - 1,
            actor.values(weights, features),
        )
        state = features[actor.leaf].argmax(axis=1).astype(np.int32)
        drawn, best = (
            actor.available(x, features).argmax(axis=1) for x in (noise.gumbel[:, :count], options)
        )
        entering = moment.first | (state != carry["state"])
        held = np.where(entering, np.where(at_random[:, 0], drawn, -1), carry["held"])
        option = np.where(held < 0, best, held).astype(np.int32)
        scores = np.where(
            at_random[:, 1:], noise.gumbel[:, count:], actions[np.arange(len(option)), option]
        )
        return actor.mode(scores), (option,), {"held": held, "state": state}

    def learn(
        self,
        task: Task,
        learned: Learned,
        sample: Sample,
        lens: Lens,
        clock: Clock,
        key: Array,
        index: Scalar,
    ) -> tuple[Learned, Array]:
        actor, networks, (outcomes, option, successor) = (
            self.actor(task),
            learned.networks,
            sample.note,
        )
        online, target = (
            unpack(actor.shapes, x) for x in (networks.online.vector, networks.target)
        )
        features, near, far = map(lens.features, (sample.observation, successor, sample.successor))
        chooser = online if self.double else target

        states, edges = map(np.array, zip(*self.options, strict=True))
        own = outcomes[:, states]
        left = own[..., NEXT] != states
        bonus = jnp.where(left, jnp.where(own[..., EDGE] == edges, self.r_max, self.r_min), 0)
        best = jax.nn.one_hot(
            actor.values(chooser, near)[1].argmax(axis=2), task.decoder.choices[0]
        )
        ahead = (best * actor.values(target, near)[1]).sum(axis=2)
        going = ~left & (own[..., TERMINATED] == 0)
        option_targets = lens.reward(own[..., REWARD]) + bonus + self.gamma * going * ahead

        taken = jax.nn.one_hot(option, len(states))
        fresh = one_hot_of_highest(actor.available(actor.values(chooser, far)[0], far))
        ahead = chosen(fresh, actor.values(target, far)[0])[:, 0]
        reward, discount = n_step(
            lens.reward(sample.reward), sample.terminated, sample.counted, self.gamma
        )

        def loss(online: Weights) -> tuple[Scalar, tuple[Array, Array]]:
            options, actions = actor.values(online, features)
            action = sample.action[:, None] == jnp.arange(actions.shape[2])
            error = reward + discount * ahead - chosen(taken, options)[:, 0]
            losses = (
                huber(option_targets - (action * actions).sum(axis=2)).sum(axis=1),
                huber(error),
            )
            means = jnp.stack([each.mean() for each in losses])
            return means.sum(), (means, abs(error))

        gradient, (losses, error) = jax.grad(loss, has_aux=True)(online)
        moved = self.step(networks, pack(actor.shapes, gradient), clock.value(self.learning_rate))
        return Learned(moved, losses), error
