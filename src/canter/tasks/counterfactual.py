"""Counterfactual experience for reward machines (CRM)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import MultiBinary

from canter.arrays import Array, Leaves
from canter.errors import ConfigError
from canter.experience import Rollout
from canter.replay.buffer import Buffer, Contents, Sample
from canter.replay.uniform import Replay
from canter.schedules import Clock
from canter.spaces import Layout
from canter.tasks.machine_env import NEXT, OUTCOMES, REWARD, STATE, TERMINATED


def state_leaf(observations: Layout) -> int:
    """An action mask puts the observation one level down."""
    return next(n for n, path in enumerate(observations.paths) if path in ((STATE,), (0, STATE)))


@dataclasses.dataclass(frozen=True)
class Counterfactual(Replay):
    """Replays each step as it would have gone from any one of the machine's states."""

    kind = "counterfactual"
    info_keys = (OUTCOMES,)

    def check(self, observations: Layout, env_name: str) -> None:
        if not isinstance(
            dict(zip(observations.paths, observations.leaves, strict=True)).get((STATE,)),
            MultiBinary,
        ):
            raise ConfigError(
                f"these settings need the entry {STATE!r} that tasks.WithMachine adds, neither "
                f"stacked nor flattened, but {env_name} observes {observations}."
            )

    def empty(self, buffer: Buffer) -> Contents:
        states = buffer.observations.shapes[state_leaf(buffer.observations)][0]
        return buffer.empty()._replace(index=(buffer.column(np.float32, (states, 4)),))

    def kept(self, buffer: Buffer, rollout: Rollout) -> tuple[Array, ...]:
        """What wrappers outside the machine add to the real step, they add to all."""
        outcomes, real = rollout.extra[-1], rollout.observation[state_leaf(buffer.observations)]
        own = (outcomes * real[..., None]).sum(axis=2)
        ended = rollout.terminated & (own[..., TERMINATED] == 0)
        outcomes = outcomes.at[..., REWARD].add((rollout.reward - own[..., REWARD])[..., None])
        return (outcomes.at[..., TERMINATED].max(ended[..., None].astype(np.float32)),)

    def add(self, buffer: Buffer, contents: Contents, rollout: Rollout) -> Contents:
        rows = buffer.numbers(contents, rollout)
        index = buffer.write(contents.index, self.kept(buffer, rollout), *rows)
        return buffer.add(contents, rollout)._replace(index=index)

    def draw(self, buffer: Buffer, contents: Contents, bits: Array, clock: Clock) -> Sample:
        row, env = buffer.pick(buffer.oldest(contents), contents.written, bits[1])
        sample, leaf = buffer.sample(contents, row, env), state_leaf(buffer.observations)
        outcomes = buffer.read(contents.index[0], buffer.following(row), env)
        first = (bits[0] % outcomes.shape[2]).astype(jnp.int32)

        def follow(state: Array, step: tuple[Array, Array]) -> tuple[Array, Any]:
            outcome = step[0][jnp.arange(len(state)), state]
            return jnp.where(step[1], outcome[:, NEXT].astype(jnp.int32), state), outcome

        last, taken = jax.lax.scan(follow, first, (outcomes, sample.counted))

        def with_state(leaves: Leaves, state: Array) -> Leaves:
            one_hot = jax.nn.one_hot(state, outcomes.shape[2], dtype=leaves[leaf].dtype)
            return (*leaves[:leaf], one_hot, *leaves[leaf + 1 :])

        return sample._replace(
            observation=with_state(sample.observation, first),
            reward=taken[..., REWARD],
            terminated=taken[..., TERMINATED] > 0,
            successor=with_state(sample.successor, last),
        )
