"""A critic that is frozen into a policy. Like the actor, it runs without JAX."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from canter.arrays import Array, Leaves, chosen, one_hot_of_highest
from canter.networks.network import Architecture, Network
from canter.networks.preprocessor import Preprocessor
from canter.networks.weights import Shapes, Weights

SCALING = "critic.scale", "critic.offset"
"""From its output to the units of the env's reward."""


class CriticForm(NamedTuple):
    hidden: tuple[int, ...] = ()
    copies: Annotated[int, Meta(ge=0, le=10_000)] = 0
    """With none, the value is the actor's highest output."""
    outputs: int = 1
    takes_actions: bool = False
    lowest: bool = True
    """Whether the value is the lowest of the copies', or their mean."""


def named_for_a_policy(
    weights: Weights, heads: Sequence[Weights], scale: Any = 1.0, offset: Any = 0.0
) -> Weights:
    """From a learner's `encoder.*` among `weights`, and each copy's `critic.*`."""
    named = {f"critic.{name}": x for name, x in weights.items() if name.startswith("encoder.")}
    for copy, head in enumerate(heads):
        named |= {name.replace("critic", f"critic.{copy}", 1): x for name, x in head.items()}
    numbers = (np.array(x, np.float32).reshape(1) for x in (scale, offset))
    return named | dict(zip(SCALING, numbers, strict=True))


class Critic:
    def __init__(self, preprocessor: Preprocessor, actor: Architecture, actions: int) -> None:
        self._form = form = actor.critic
        parts = preprocessor, dataclasses.replace(actor, hidden=form.hidden), form.outputs
        options: Any = {"actions": actions * form.takes_actions, "encoder_name": "critic.encoder"}
        self._copies = [Network(f"critic.{n}", *parts, **options) for n in range(form.copies)]

    @property
    def shapes(self) -> Shapes:
        own = {name: shape for copy in self._copies for name, shape in copy.shapes.items()}
        return own | dict.fromkeys(SCALING, (1,))

    def __call__(self, weights: Weights, features: Leaves, actor: Any, output: Array) -> Array:
        """Of shape (batch, 1), for the action that the actor's output stands for."""
        value = self._raw(weights, features, actor, output)
        return value * weights[SCALING[0]] + weights[SCALING[1]]

    def _raw(self, weights: Weights, features: Leaves, actor: Any, output: Array) -> Array:
        if not self._copies:
            return chosen(one_hot_of_highest(output), output)
        x = self._copies[0].encode(weights, features)
        xp = x.__array_namespace__()
        if self._form.takes_actions:
            x = xp.concat([x, actor.mode(output)], axis=1)
        each = [copy.head(weights, x).mean(axis=1, keepdims=True) for copy in self._copies]
        if self._form.lowest:
            return functools.reduce(xp.minimum, each)
        return sum(each[1:], each[0]) / len(each)
