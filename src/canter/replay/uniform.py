"""Uniform replay, which the other kinds refine."""

import dataclasses
from typing import ClassVar

from canter.arrays import Array, Leaves, Scalar
from canter.experience import Rollout
from canter.fields import Choice
from canter.replay.buffer import Buffer, Contents, Sample
from canter.schedules import Clock
from canter.spaces import Layout


@dataclasses.dataclass(frozen=True)
class Replay(Choice):
    """Draws every stored transition equally often."""

    kind = "uniform"
    by_episode: ClassVar[bool] = False
    """Whether it needs rows to note their episode."""

    info_keys: ClassVar[tuple[str, ...]] = ()
    """The entries of each step's info that it needs, at the end of a rollout's `extra`."""

    def check(self, observations: Layout, env_name: str) -> None:
        """Refuse an env that it cannot serve."""

    def empty(self, buffer: Buffer) -> Contents:
        return buffer.empty()

    def set_back(self, buffer: Buffer, contents: Contents) -> Contents:
        """Keep the numbers of rows within 32 bits. It changes nothing that is drawn."""
        return buffer.set_back(contents)

    def add(self, buffer: Buffer, contents: Contents, rollout: Rollout) -> Contents:
        return buffer.add(contents, rollout)

    def observed(self, buffer: Buffer, rollout: Rollout) -> Leaves:
        """Observations like those that samples will hold."""
        return rollout.observation

    def ready(self, buffer: Buffer, contents: Contents) -> Scalar:
        """Whether there is anything to draw."""
        return contents.written.any()

    def draw(self, buffer: Buffer, contents: Contents, bits: Array, clock: Clock) -> Sample:
        """With replacement, by random uint32 `bits` of shape (2, batch)."""
        rows = buffer.pick(buffer.oldest(contents), contents.written, bits[1])
        return buffer.sample(contents, *rows)

    def revise(self, contents: Contents, sample: Sample, error: Array) -> Contents:
        """Take note of the size of each transition's TD error."""
        return contents
