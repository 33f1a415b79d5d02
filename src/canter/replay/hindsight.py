"""Hindsight experience replay (Andrychowicz et al., 2017)."""

import dataclasses
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np

from canter.arrays import Array, Leaves, PerEnv, Scalar
from canter.experience import Rollout
from canter.fields import shaping
from canter.replay import numbering
from canter.replay.buffer import Buffer, Contents, Sample
from canter.replay.uniform import Replay
from canter.schedules import Clock
from canter.settings import Count
from canter.spaces import ACHIEVED, DESIRED, Layout

_LONGEST_WAIT = 10_000
"""An episode that has not ended after this many steps is drawn from as far as it goes."""

Judge: TypeAlias = Callable[[Array, Array], tuple[Array, Array | None]]
"""From batches of achieved and desired goals to rewards and, if the env tells, terminations."""


class Episodes(NamedTuple):
    last: Array
    """For each episode, in the slot of its number, its last row so far."""
    finished: PerEnv
    """The rows before this one may be drawn."""
    began: PerEnv
    """The first row of the newest episode."""


@dataclasses.dataclass(frozen=True)
class Hindsight(Replay):
    """Replays transitions as if the goal had been one that their episode went on to achieve."""

    kind = "hindsight"
    by_episode = True

    goal_selection_strategy: Literal["future", "final", "episode"] = "future"
    """The goal is achieved at this step or a later one, at the last, or at any."""
    n_sampled_goal: Count = shaping(4)
    """Relabelled transitions for each real one in a minibatch."""

    def empty(self, buffer: Buffer) -> Contents:
        zeros = np.zeros(buffer.n_envs, np.int32)
        return buffer.empty()._replace(index=Episodes(buffer.column(np.int32), zeros, zeros))

    def set_back(self, buffer: Buffer, contents: Contents) -> Contents:
        lowered, (last, finished, began) = buffer.set_back(contents), contents.index
        excess = contents.written - lowered.written
        index = Episodes(last, finished - excess, jnp.maximum(began - excess, 0))
        return lowered._replace(index=index)

    def add(self, buffer: Buffer, contents: Contents, rollout: Rollout) -> Contents:
        (row, valid), added = buffer.numbers(contents, rollout), buffer.add(contents, rollout)
        envs, (last, finished, began) = jnp.arange(buffer.n_envs), contents.index
        stored = valid & (row >= added.written - buffer.slots)
        episode = buffer.read(added.rows.episode, row, envs)
        slot = jnp.where(stored, episode % buffer.slots, buffer.slots)
        last = last.at[slot, envs].set(0, mode="drop").at[slot, envs].max(row, mode="drop")
        began = jnp.maximum(began, jnp.where(valid & rollout.first, row, 0).max(axis=0))
        ended = jnp.where(valid & (rollout.terminated | rollout.truncated), row + 1, 0).max(axis=0)
        finished = jnp.maximum(finished, jnp.maximum(ended, began))
        too_long = (added.written - began >= _LONGEST_WAIT) | (began < buffer.oldest(added))
        finished = jnp.where(too_long, added.written, finished)
        return added._replace(index=Episodes(last, finished, began))

    def observed(self, buffer: Buffer, rollout: Rollout) -> Leaves:
        """With achieved goals among the desired. The spread of real goals alone may be 0."""
        leaves, (achieved, desired) = list(rollout.observation), _goal_leaves(buffer.observations)
        leaves[desired] = jnp.concat([leaves[desired], rollout.successor[achieved]])
        return tuple(leaves)

    def ready(self, buffer: Buffer, contents: Contents) -> Scalar:
        return (contents.index.finished > buffer.oldest(contents)).any()

    def draw(self, buffer: Buffer, contents: Contents, bits: Array, clock: Clock) -> Sample:
        """The first rows have new goals. `relabel` must then give them their rewards."""
        oldest, rows = buffer.oldest(contents), contents.rows
        row, env = buffer.pick(oldest, contents.index.finished, bits[1])
        sample = buffer.sample(contents, row, env)
        count = len(row) * self.n_sampled_goal // (self.n_sampled_goal + 1)
        row, env, bits = row[:count], env[:count], bits[0, :count]

        def last_row(episode: Array) -> Array:
            stored = buffer.read(contents.index.last, episode, env)
            return numbering.renumbered(stored, contents.written[env], buffer.slots)

        episode = buffer.read(rows.episode, row, env)
        last = last_row(episode)
        start = last if self.goal_selection_strategy == "final" else row
        if self.goal_selection_strategy == "episode":
            after_previous = last_row(episode - 1) + (episode > 1)
            start = jnp.clip(after_previous, oldest[env], row)
        source = start + (bits % (last - start + 1).astype(jnp.uint32)).astype(jnp.int32)

        achieved, desired = _goal_leaves(buffer.observations)
        ring = buffer.leaf(rows.successor, achieved)
        goal = buffer.read(ring, source, env)

        def with_goal(leaves: Leaves) -> Leaves:
            changed = leaves[desired].at[:count].set(goal)
            return (*leaves[:desired], changed, *leaves[desired + 1 :])

        return sample._replace(
            observation=with_goal(sample.observation),
            successor=with_goal(sample.successor),
            note=(buffer.read(ring, buffer.following(row), env), goal),
        )


def relabel(sample: Sample, judge: Judge) -> Sample:
    """Recompute the outcomes of the rows with new goals, in NumPy or in JAX."""
    achieved, goal = sample.note
    xp, (n_steps, count) = goal.__array_namespace__(), achieved.shape[:2]
    if not count:
        return sample._replace(note=None)
    desired = xp.broadcast_to(goal, achieved.shape)
    reward, terminated = judge(*(x.reshape(-1, *goal.shape[1:]) for x in (achieved, desired)))

    def replaced(old: Array, new: Array | None) -> Array:
        if new is None:
            return old
        return xp.concat([new.reshape(n_steps, count).astype(old.dtype), old[:, count:]], axis=1)

    return sample._replace(
        reward=replaced(sample.reward, reward),
        terminated=replaced(sample.terminated, terminated),
        note=None,
    )


def _goal_leaves(observations: Layout) -> tuple[int, int]:
    """An action mask puts the observation one level down."""
    keys = [path[-1] if path[:-1] in ((), (0,)) else None for path in observations.paths]
    return keys.index(ACHIEVED), keys.index(DESIRED)
