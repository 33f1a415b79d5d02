"""An actor of options, each of which can be chosen in one of several modes."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from canter.arrays import Array, Leaves, chosen, one_hot_of_highest
from canter.networks.actors import FORBIDDEN, Greedy
from canter.networks.weights import Weights


@dataclasses.dataclass(frozen=True)
class Hierarchical(Greedy):
    """At each step it takes the best of its mode's options, and that option's best action.

    The network does not see the mode, so one pass gives the values of every option.
    """

    kind = "hierarchical"
    leaf: int = 0
    """The part of the observation that is the mode, one-hot."""
    modes: Sequence[int] = ()
    """Of each option."""

    @property
    def _n_outputs(self) -> int:
        return len(self.modes) * (1 + self.decoder.choices[0])

    @functools.cached_property
    def _membership(self) -> np.ndarray:
        return np.eye(self.preprocessor.sizes[self.leaf], dtype=np.float32)[:, list(self.modes)]

    def values(self, weights: Weights, features: Leaves) -> tuple[Array, Array]:
        """Of each option, (batch, option), and of each action under it, (batch, option, action)."""
        blind = tuple(0 * x if index == self.leaf else x for index, x in enumerate(features))
        output, count = (
            self.network.head(weights, self.network.encode(weights, blind)),
            len(self.modes),
        )
        return output[:, :count], output[:, count:].reshape(len(output), count, -1)

    def available(self, scores: Array, features: Leaves) -> Array:
        """The scores of the options, with those of other modes lowest."""
        own = features[self.leaf].dot(self._membership) > 0
        return scores.__array_namespace__().where(own, scores, FORBIDDEN)

    def __call__(
        self, weights: Weights, features: Leaves, memory: Array | None = None
    ) -> tuple[Array, None]:
        options, actions = self.values(weights, features)
        return chosen(one_hot_of_highest(self.available(options, features)), actions), None
