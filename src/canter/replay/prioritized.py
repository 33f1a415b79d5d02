"""Prioritised replay (Schaul et al., 2016), the proportional kind."""

import dataclasses

import jax.numpy as jnp

from canter.arrays import Array
from canter.experience import Rollout
from canter.fields import scheduled
from canter.replay.buffer import Buffer, Contents, Sample
from canter.replay.sum_tree import SumTree
from canter.replay.uniform import Replay
from canter.schedules import Clock, Linear, Schedule
from canter.settings import Fraction, Positive


@dataclasses.dataclass(frozen=True)
class Prioritized(Replay):
    """Draws a transition more often the larger its last TD error was."""

    kind = "prioritized"

    alpha: Fraction = 0.6
    """A priority is the error to this power. A new transition has the highest yet."""
    beta: Schedule = scheduled(Linear(0.4, 1.0))
    """How far weights in the loss undo the bias: 1 is wholly. A minibatch's largest weight is 1."""
    eps: Positive = 1e-6
    """Added to each error."""

    def empty(self, buffer: Buffer) -> Contents:
        return buffer.empty()._replace(index=SumTree.empty(buffer.slots * buffer.n_envs))

    def add(self, buffer: Buffer, contents: Contents, rollout: Rollout) -> Contents:
        tree, added = contents.index, buffer.add(contents, rollout)
        rows, oldest = buffer.numbers(contents, rollout)[0], buffer.oldest(added)
        if contents.frames:  # Rows can lose their frames before they lose their slots.
            most = min(len(rows) * (1 + buffer.frame_stack), buffer.slots)
            lost = buffer.oldest(contents) + jnp.arange(most)[:, None]
            rows = jnp.concat([rows, lost])
        changed = (rows >= contents.written) | (rows < oldest)
        held = (rows >= added.written - buffer.slots) & (rows < added.written)
        leaf = rows % buffer.slots * buffer.n_envs + jnp.arange(buffer.n_envs)
        leaf = jnp.where(changed & held, leaf, tree.nowhere)
        priority = jnp.where(rows < oldest, 0.0, tree.highest)
        return added._replace(index=tree.set(leaf.ravel(), priority.ravel()))

    def draw(self, buffer: Buffer, contents: Contents, bits: Array, clock: Clock) -> Sample:
        size = bits.shape[1]
        leaf, priority = contents.index.find((jnp.arange(size) + bits[1] / 2.0**32) / size)
        slot, env = leaf // buffer.n_envs, leaf % buffer.n_envs
        newest = contents.written[env] - 1
        sample = buffer.sample(contents, newest - (newest - slot) % buffer.slots, env)
        weight = (priority.min() / priority) ** clock.value(self.beta)
        return sample._replace(weight=weight, note=leaf)

    def revise(self, contents: Contents, sample: Sample, error: Array) -> Contents:
        priority = (error + self.eps) ** self.alpha
        # The write must hang on everything read from the tree, or XLA copies the tree first.
        leaf = jnp.where(sample.weight >= 0, sample.note, contents.index.nowhere)
        return contents._replace(index=contents.index.set(leaf, priority))
