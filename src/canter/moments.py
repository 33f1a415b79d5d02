"""Running statistics of rows of numbers, in NumPy or JAX."""

from typing import NamedTuple

import numpy as np

from canter.arrays import Array, Scalar
from canter.spaces import SENTINEL

_FAR_OUT = 1000
"""A value that is this many times as large as every other of its feature is a sentinel too."""
_TINY = 1e-30


class Moments(NamedTuple):
    """The mean and the variance, with the usual 1e-8 added to that."""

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

    def scale_above(self, least_std: Array) -> Array:
        xp = self.variance.__array_namespace__()
        return (xp.maximum(self.variance, least_std**2) + 1e-8) ** -0.5

    def standing_for(self, mean: np.ndarray, scale: np.ndarray, count: float) -> "Moments":
        variance = np.maximum(scale.astype(float) ** -2 - 1e-8, 0)
        return self._replace(count=np.float32(count), mean=mean, variance=np.float32(variance))


class RobustMoments(NamedTuple):
    """The mean and the standard deviation, which follow the data's units at any size.

    Nothing is added to the variance, and nothing of the data's own size is squared.
    """

    count: Array
    mean: Array
    std: Array
    lost_mean: Array
    peak: Array | None
    """The largest size of a value that has counted. None if sentinels count too."""

    @classmethod
    def empty(cls, size: int, *, sentinels: bool = True) -> "RobustMoments":
        count, mean, std, lost_mean, peak = np.zeros((5, size), np.float32)
        return cls(count, mean, std, lost_mean, peak if sentinels else None)

    def absorb(self, rows: Array) -> "RobustMoments":
        """Take in an array of shape (rows, size), without its sentinels."""
        xp = rows.__array_namespace__()
        counted, peak = self._without_sentinels(rows)
        added = counted.sum(axis=0, dtype=np.float32)
        highest = xp.where(counted, rows, -SENTINEL).max(axis=0)
        origin = xp.where((self.count > 0) | (added == 0), self.mean, highest)
        offsets = xp.where(counted, rows, origin) - origin
        unit = xp.maximum(xp.maximum(abs(offsets).max(axis=0), self.std), _TINY)
        offsets, count = offsets / unit, self.count + added
        share, shift = added / xp.maximum(count, 1), offsets.sum(axis=0) / xp.maximum(added, 1)
        squares = xp.where(counted, offsets - shift, 0) ** 2
        variance = (1 - share) * ((self.std / unit) ** 2 + share * shift**2)
        variance += squares.sum(axis=0) / xp.maximum(count, 1)
        mean, lost_mean = _add(origin, self.lost_mean, share * shift * unit)
        return RobustMoments(count, mean, xp.sqrt(variance) * unit, lost_mean, peak)

    def _without_sentinels(self, rows: Array) -> tuple[Array, Array | None]:
        xp, size = rows.__array_namespace__(), abs(rows)
        if self.peak is None:
            return xp.ones(rows.shape, bool), None
        possible = size < SENTINEL
        size = xp.where(possible, size, 0)
        top = size.max(axis=0)
        rest = xp.maximum(xp.where(size < top, size, 0).max(axis=0), self.peak)
        far_out = (rest > 0) & (top / _FAR_OUT > rest)
        return possible & ~(far_out & (size == top)), xp.where(far_out, rest, xp.maximum(top, rest))

    @property
    def scale(self) -> Array:
        return self.scale_above(0.0)

    def scale_above(self, least_std: Array) -> Array:
        """It is 1 until a feature has varied."""
        xp = self.std.__array_namespace__()
        std = xp.maximum(self.std, least_std)
        return 1 / xp.where(std > _TINY, std, 1)

    def standing_for(self, mean: np.ndarray, scale: np.ndarray, count: float) -> "RobustMoments":
        counts = np.full(len(mean), count, np.float32)
        peak = None if self.peak is None else abs(mean) + 1 / scale
        return self._replace(count=counts, mean=mean, std=1 / scale, peak=peak)


class Extent(NamedTuple):
    """The range of an image's bytes, as the shift and the whole factor that stretch it most."""

    lowest: Array
    highest: Array

    @classmethod
    def empty(cls) -> "Extent":
        return cls(np.full(1, 255, np.float32), np.zeros(1, np.float32))

    def absorb(self, rows: Array) -> "Extent":
        xp = rows.__array_namespace__()
        low, high = (x.astype(np.float32) for x in (rows.min(), rows.max()))
        return Extent(xp.minimum(self.lowest, low), xp.maximum(self.highest, high))

    @property
    def mean(self) -> Array:
        return self.lowest * (self.scale > 1)

    @property
    def scale(self) -> Array:
        xp, width = self.lowest.__array_namespace__(), self.highest - self.lowest
        return xp.where(width > 0, xp.floor(255.5 / xp.maximum(width, 1)), 1)

    def standing_for(self, mean: np.ndarray, scale: np.ndarray, count: float) -> "Extent":
        return Extent(mean, mean + 255 // scale)


def _add(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    term = term + lost
    result = total + term
    return result, term - (result - total)
