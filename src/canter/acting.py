"""A plain function as something that acts on batches of leaves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from canter.arrays import Leaves
from canter.envs.vector.interface import checked_actions
from canter.spaces import Layout


def call_on_batch(
    function: Callable[[Any], Any], layout: Layout, observation: Leaves, *, batched: bool
) -> list[Any]:
    """The function's answer for each observation, or its one answer for the whole batch."""
    observation = tuple(leaf.copy() for leaf in observation)
    if batched:
        return [function(layout.join(observation))]
    return [function(layout.join(row)) for row in zip(*observation, strict=True)]


def action_leaves(layout: Layout, answers: list[Any], n_envs: int, *, batched: bool) -> Leaves:
    """The actions that `call_on_batch` gave, as one checked batch."""
    by_leaf = zip(*map(layout.split, answers), strict=True)
    given = [values[0] if batched else np.array(values) for values in by_leaf]
    return checked_actions(layout, given, n_envs)
