"""The replay buffer: a ring of raw transitions for each env."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.arrays import Array, Leaves, PerEnv
from canter.experience import Rollout
from canter.replay import numbering
from canter.replay.frames import Frames
from canter.spaces import Layout, is_image


class Rows(NamedTuple):
    """Every array starts with the axes (slot, env). Images are not among the leaves."""

    observation: Leaves
    action: Array
    reward: Array
    terminated: Array
    successor: Leaves
    episode: Array | None
    """Which of its env's episodes the row belongs to."""
    frame: Array | None
    """The number of the successor's newest frame."""


class Contents(NamedTuple):
    """Each env numbers its rows from 0, and row n is in slot n modulo the slots."""

    rows: Rows
    written: PerEnv
    frames: Frames | None
    index: Any
    """What the kind of replay keeps, to choose rows by."""


class Sample(NamedTuple):
    """A batch of transitions. `reward`, `terminated` and `counted` are (n_steps, batch)."""

    observation: Leaves
    action: Array
    reward: Array
    terminated: Array
    counted: Array
    """False for steps past the end of the episode, or of what has been stored."""
    successor: Leaves
    """Of the last step that counts."""
    weight: Array = None
    """Of each transition in a loss, if they differ."""
    note: Any = None
    """What the kind of replay needs to know about the sample later."""


@dataclasses.dataclass(frozen=True)
class Buffer:
    """The form of a buffer, and the functions over its `Contents`."""

    capacity: int
    """Transitions, over all envs."""
    n_envs: int
    observations: Layout
    action_size: int
    frame_stack: int = 1
    """How many frames lie along the first axis of each image."""
    n_steps: int = 1
    by_episode: bool = False
    """Whether rows note their episode even if `n_steps` is 1."""

    @property
    def slots(self) -> int:
        return max(1, self.capacity // self.n_envs)

    @functools.cached_property
    def _images(self) -> list[bool]:
        return [is_image(leaf) for leaf in self.observations.leaves]

    def _split(self, leaves: Any) -> tuple[Leaves, Leaves]:
        """The leaves that rows hold, and the images."""
        pairs = list(zip(leaves, self._images, strict=True))
        return tuple(x for x, image in pairs if not image), tuple(x for x, image in pairs if image)

    def column(self, dtype: Any, shape: tuple[int, ...] = (), slots: int = 0) -> np.ndarray:
        """Zeros that take no memory until they are put on a device."""
        return np.broadcast_to(np.zeros((), dtype), (slots or self.slots, self.n_envs, *shape))

    def empty(self) -> Contents:
        layout, depth, column = self.observations, self.frame_stack, self.column
        observation, images = self._split(map(column, layout.learner_dtypes, layout.shapes))
        written, frames = np.zeros(self.n_envs, np.int32), None
        if images:
            sizes = [math.prod(image.shape[2:]) // depth for image in images]
            rings = tuple(column(np.uint8, (size,), self.slots + depth) for size in sizes)
            frames = Frames(rings, column(np.int32, (), self.slots + depth), written, written)
        rows = Rows(
            observation,
            column(np.float32, (self.action_size,)),
            column(np.float32),
            column(bool),
            observation,
            column(np.int32) if self.by_episode or self.n_steps > 1 else None,
            column(np.int32) if images else None,
        )
        return Contents(rows, written, frames, None)

    def numbers(self, contents: Contents, rollout: Rollout) -> tuple[Array, Array]:
        """The row that each step of a rollout is to become, and whether it becomes one."""
        if rollout.valid is None:
            order = jnp.arange(len(rollout.reward), dtype=jnp.int32)[:, None]
            return contents.written + order, jnp.ones(rollout.reward.shape, bool)
        order = jnp.cumsum(rollout.valid, axis=0, dtype=jnp.int32) - 1
        return contents.written + order, rollout.valid

    def set_back(self, contents: Contents) -> Contents:
        """The same contents, with lower numbers if they were growing too large."""
        excess, frames = numbering.excess(contents.written, self.slots), contents.frames
        if frames:
            written = frames.written - numbering.excess(frames.written, len(frames.owner))
            frames = frames._replace(written=written, oldest=frames.oldest - excess)
        return contents._replace(written=contents.written - excess, frames=frames)

    def add(self, contents: Contents, rollout: Rollout) -> Contents:
        (observation, images), (successor, next_images) = map(
            self._split, (rollout.observation, rollout.successor)
        )
        envs, (row, valid) = jnp.arange(self.n_envs), self.numbers(contents, rollout)
        frames, frame, episode = contents.frames, None, None
        if frames:
            frames, frame = frames.add(
                images, next_images, row, rollout.first, valid, self.frame_stack
            )
            oldest = numbering.renumbered(frames.oldest, row[-1] + 1, self.slots)
            frames = frames._replace(oldest=oldest)
        if contents.rows.episode is not None:
            episode = self.read(contents.rows.episode, contents.written - 1, envs)
            episode += jnp.cumsum(rollout.first & valid, axis=0, dtype=jnp.int32)
            episode = numbering.wrapped_episode(episode, self.slots)
        new = Rows(
            observation,
            rollout.action,
            rollout.reward,
            rollout.terminated,
            successor,
            episode,
            frame,
        )
        rows = self.write(contents.rows, new, row, valid)
        return Contents(rows, row[-1] + 1, frames, contents.index)

    def write(self, rings: Any, values: Any, row: Array, valid: Array) -> Any:
        """A rollout's values, at the rows that `numbers` gave."""
        slot = jnp.where(valid & (row > row[-1] - self.slots), row % self.slots, self.slots)
        envs = jnp.arange(self.n_envs)
        return jax.tree.map(
            lambda ring, x: ring.at[slot, envs].set(x.astype(ring.dtype), mode="drop"),
            rings,
            values,
        )

    def oldest(self, contents: Contents) -> PerEnv:
        """Each env's first row that can still be read."""
        if contents.frames:
            return contents.frames.oldest
        return jnp.maximum(contents.written - self.slots, 0)

    def pick(self, start: PerEnv, stop: PerEnv, bits: Array) -> tuple[Array, Array]:
        """Rows and their envs, evenly from between `start` and `stop`, by random uint32 `bits`."""
        ends = jnp.cumsum(jnp.maximum(stop - start, 0))
        place = (bits % jnp.maximum(ends[-1], 1).astype(jnp.uint32)).astype(jnp.int32)
        method = "compare_all" if self.n_envs <= 64 else "scan"
        env = jnp.searchsorted(ends[:-1], place, side="right", method=method)
        return stop[env] - ends[env] + place, env

    def read(self, rings: Any, row: Array, env: Array) -> Any:
        slot = row % self.slots
        return jax.tree.map(lambda ring: ring.at[slot, env].get(mode="promise_in_bounds"), rings)

    def following(self, row: Array) -> Array:
        """The rows of an n-step return from each of `row`, as (n_steps, batch)."""
        return row + jnp.arange(self.n_steps, dtype=jnp.int32)[:, None]

    def sample(self, contents: Contents, row: Array, env: Array) -> Sample:
        rows, steps = contents.rows, self.following(row)
        counted, last = jnp.ones(steps.shape, bool), row
        if self.n_steps > 1:
            episode = self.read(rows.episode, steps, env)
            counted = (episode == episode[0]) & (steps < contents.written[env])
            last = row + counted[1:].sum(axis=0)
        return Sample(
            self._observed(contents, rows.observation, row, env, newest=-1),
            self.read(rows.action, row, env),
            self.read(rows.reward, steps, env),
            self.read(rows.terminated, steps, env),
            counted,
            self._observed(contents, rows.successor, last, env, newest=0),
        )

    def _observed(
        self, contents: Contents, rings: Leaves, row: Array, env: Array, newest: int
    ) -> Leaves:
        leaves = self.read(rings, row, env)
        if not contents.frames:
            return leaves
        frame = self.read(contents.rows.frame, row, env) + newest
        others, images = iter(leaves), iter(contents.frames.read(frame, env, self.frame_stack))
        return tuple(
            next(images).reshape(len(row), *shape) if image else next(others)
            for image, shape in zip(self._images, self.observations.shapes, strict=True)
        )

    def leaf(self, rings: Leaves, index: int) -> Array:
        """Of the rings of an observation, that of a leaf which is no image."""
        return rings[index - sum(self._images[:index])]
