"""Policies and plain functions as things that act on batches of leaves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from canter.arrays import Leaves
from canter.envs.vector.interface import Envs, checked_actions
from canter.episodes import Situation
from canter.policy import Policy
from canter.spaces import Layout


def policy_actor(policy: Policy, rng: np.random.Generator | None) -> Callable[[Situation], Leaves]:
    """With `rng`, it samples. A recurrent policy forgets at the start of each episode."""
    memory = None

    def act(situation: Situation) -> Leaves:
        nonlocal memory
        if memory is not None and situation.first is not None:
            memory = memory * ~situation.first[:, None]
        action, memory = policy.act(situation.observation, memory, rng)
        return action

    return act


def function_actor(function: Callable[[Any], Any], envs: Envs) -> Callable[[Situation], Leaves]:
    """The function is asked only about envs that will be stepped."""
    layout = envs.action_layout

    def act(situation: Situation) -> Leaves:
        rows = np.flatnonzero((situation.playing >= 0) | (not envs.can_rest))
        observation = tuple(leaf[rows] for leaf in situation.observation)
        answers = call_on_batch(function, envs.observation_layout, observation, batched=False)
        spread = np.searchsorted(rows, np.arange(envs.num_envs)).clip(max=len(rows) - 1)
        return tuple(x[spread] for x in action_leaves(layout, answers, len(rows), batched=False))

    return act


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
