"""Running statistics of observations and returns.

They belong to the run, not to the env: replay holds raw data, and the policy carries a frozen copy.
"""

from typing import NamedTuple

import numpy as np

from canter.arrays import Array, Leaves, PerStep, Scalar, clip
from canter.moments import Extent, Moments, RobustMoments
from canter.networks.preprocessor import CLIP, Offsets, Preprocessor
from canter.networks.weights import Weights
from canter.returns import accumulate
from canter.spaces import SENTINEL

_NARROW = 1024
"""A feature gets an offset if its size is this many times its range."""


class Normalizer(NamedTuple):
    observations: dict[int, Moments | RobustMoments | Extent]
    """By leaf of the observation."""
    returns: Moments | RobustMoments | None
    running_return: Array | None
    """Each env's discounted return so far in its episode."""

    @classmethod
    def empty(cls, preprocessor: Preprocessor, n_envs: int, *, rewards: bool) -> "Normalizer":
        robust = preprocessor.robust
        observations = {
            leaf: Extent.empty()
            if preprocessor.images[leaf]
            else (RobustMoments if robust else Moments).empty(preprocessor.sizes[leaf])
            for leaf in preprocessor.normalized
        }
        if not rewards:
            return cls(observations, None, None)
        returns = RobustMoments.empty(1, sentinels=False) if robust else Moments.empty(1)
        return cls(observations, returns, np.zeros(n_envs, np.float32))

    def absorb(
        self, observation: Leaves, reward: PerStep, ended: PerStep, gamma: Scalar
    ) -> "Normalizer":
        """Take in a rollout, whose arrays start with the axes (time, env)."""
        observations = {
            leaf: moments.absorb(
                observation[leaf]
                if isinstance(moments, Extent)
                else observation[leaf].reshape(-1, len(moments.mean)).astype(np.float32)
            )
            for leaf, moments in self.observations.items()
        }
        if self.returns is None:
            return self._replace(observations=observations)
        xp = reward.__array_namespace__()
        fresh = xp.concat([xp.zeros_like(ended[:1]), ended[:-1]])
        running = accumulate(
            reward, xp.where(fresh, 0.0, gamma), self.running_return, reverse=False
        )
        returns = self.returns.absorb(running.reshape(-1, 1))
        return Normalizer(observations, returns, xp.where(ended[-1], 0.0, running[-1]))

    def weights(self, preprocessor: Preprocessor) -> Weights:
        """The statistics as the preprocessor reads them."""
        weights: Weights = {}
        for leaf, (mean, scale) in preprocessor.normalized.items():
            weights |= {mean: self.observations[leaf].mean, scale: self.observations[leaf].scale}
        return weights

    @property
    def reward_scale(self) -> Scalar:
        """One over the spread of the discounted return, which counts as at least a fifth of its
        mean. Otherwise rewards such as 1,000 ± 1 would all be clipped to the same number.
        """
        if self.returns is None:
            return 1.0
        return self.returns.scale_above(abs(self.returns.mean) / 5)[0]

    def reward(self, reward: Array, limit: float = CLIP) -> Array:
        """Rewards are scaled and never shifted, so their sign is kept."""
        return reward if self.returns is None else clip(reward * self.reward_scale, -limit, limit)


def find_offsets(preprocessor: Preprocessor, observations: Leaves) -> Offsets:
    """What to subtract from features, such as 1.7e9 ± 10, that float32 would round too coarsely.

    `observations` are raw, with any leading axes. Advisers read them raw, so those allow none.
    """
    offsets = {}
    for leaf in (
        preprocessor.normalized if preprocessor.robust and not preprocessor.advisers else ()
    ):
        dtype = preprocessor.layout.dtypes[leaf]
        if dtype.itemsize >= 4 and dtype != np.float32:
            rows = np.reshape(observations[leaf], (-1, preprocessor.sizes[leaf])).astype(float)
            real = abs(rows) < SENTINEL
            low = rows.min(axis=0, where=real, initial=SENTINEL)
            high = rows.max(axis=0, where=real, initial=-SENTINEL)
            if (narrow := (low <= high) & (_NARROW * (high - low) < abs(low))).any():
                offsets[leaf] = np.where(narrow, low, 0).reshape(preprocessor.layout.shapes[leaf])
    return offsets
