"""What a collector hands to an algorithm."""

from typing import NamedTuple

from canter.arrays import Array, Leaves, PerStep


class Rollout(NamedTuple):
    """One cycle of raw experience. Every array starts with the axes (time, env).

    If actions are masked, the mask is one more leaf of each observation and successor.
    """

    observation: Leaves
    action: Array
    """As the learner chose it, before clipping and rescaling."""
    extra: Leaves
    """Whatever else the algorithm's `explore` returned, and then its `info_keys`."""
    reward: PerStep
    terminated: PerStep
    truncated: PerStep
    successor: Leaves
    """Where each action led, also where the episode ended."""
    first: PerStep
    """Whether the observation starts an episode."""
    valid: PerStep | None = None
    """False for a step that an env spent on a reset. None if there are no such steps."""
