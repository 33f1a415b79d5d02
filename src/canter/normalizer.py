"""Running statistics of observations and returns.

They belong to the run, not to the env: replay holds raw data, and the policy carries a frozen copy.
"""

from typing import NamedTuple

import numpy as np

from canter.arrays import Array, Leaves, PerStep, Scalar, clip
from canter.networks.preprocessor import CLIP, Preprocessor
from canter.networks.weights import Weights
from canter.returns import accumulate


class Moments(NamedTuple):
    count: Scalar
    mean: Array
    variance: Array
    lost_count: Scalar
    lost_mean: Array
    """What float32 rounded off the sums (Kahan). Without it a mean near 1,000 soon stops moving."""

    @classmethod
    def empty(cls, size: int) -> "Moments":
        zero, zeros = np.zeros((), np.float32), np.zeros(size, np.float32)
        return cls(zero, zeros, zeros + 1, zero.copy(), zeros.copy())

    def absorb(self, rows: Array) -> "Moments":
        """Take in an array of shape (rows, size)."""
        xp = rows.__array_namespace__()
        origin = xp.where(self.count > 0, self.mean, rows[0])
        offsets = rows - origin  # Exact for a constant, which so gets a variance of exactly 0.
        count, lost_count = _add(self.count, self.lost_count, len(rows))
        share, shift = len(rows) / count, offsets.mean(axis=0)
        spread = ((offsets - shift) ** 2).mean(axis=0)
        variance = self.variance + share * (spread + (1 - share) * shift**2 - self.variance)
        variance = xp.where(self.count > 0, variance, spread)
        mean, lost_mean = _add(origin, self.lost_mean, share * shift)
        return Moments(count, mean, variance, lost_count, lost_mean)

    @property
    def scale(self) -> Array:
        return 1 / self.variance.__array_namespace__().sqrt(self.variance + 1e-8)


def _add(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    term = term + lost
    result = total + term
    return result, term - (result - total)


class Normalizer(NamedTuple):
    observations: dict[int, Moments]
    """By leaf of the observation."""
    returns: Moments | None
    running_return: Array | None
    """Each env's discounted return so far in its episode."""

    @classmethod
    def empty(cls, preprocessor: Preprocessor, n_envs: int, *, rewards: bool) -> "Normalizer":
        observations = {
            leaf: Moments.empty(preprocessor.shapes[mean][0])
            for leaf, (mean, _) in preprocessor.normalized.items()
        }
        if not rewards:
            return cls(observations, None, None)
        return cls(observations, Moments.empty(1), np.zeros(n_envs, np.float32))

    def absorb(
        self, observation: Leaves, reward: PerStep, ended: PerStep, gamma: Scalar
    ) -> "Normalizer":
        """Take in a rollout, whose arrays start with the axes (time, env)."""
        observations = {
            leaf: moments.absorb(
                observation[leaf].reshape(-1, len(moments.mean)).astype(np.float32)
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
        mean, variance = self.returns.mean[0], self.returns.variance[0]
        return (clip(variance, (mean / 5) ** 2, np.inf) + 1e-8) ** -0.5

    def reward(self, reward: Array, limit: float = CLIP) -> Array:
        """Rewards are scaled and never shifted, so their sign is kept."""
        return reward if self.returns is None else clip(reward * self.reward_scale, -limit, limit)
