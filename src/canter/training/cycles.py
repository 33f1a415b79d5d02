"""A count of cycles that does not wrap, though compiled programs have only 32-bit integers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.arrays import Array, Scalar
from canter.compiled.protocol import as_key

_EPOCH_CYCLES = 2**30


@jax.tree_util.register_static
class Epoch(int):
    """A count that was reached less than 2^32 cycles ago. It is a constant of the program."""


class Cycles(NamedTuple):
    low: Scalar
    """The lowest 32 bits of the count, as an int32 that may overflow."""
    epoch: Epoch

    @classmethod
    def of(cls, count: int) -> "Cycles":
        return cls(np.array(count % 2**32, np.uint32).view(np.int32), epoch_of(count))

    def __int__(self) -> int:
        return self.epoch + (int(self.low) - self.epoch) % 2**32

    def as_float(self) -> Scalar:
        return _as_float(*self._words())

    def key(self, key_data: Array) -> Array:
        """A random key for this cycle alone."""
        high, low = self._words()
        return jax.random.fold_in(as_key(key_data + high), low)

    def split(self, period: int) -> tuple[Scalar, Scalar]:
        """Two parts whose sum is the count: a float, and an int32 below `period`."""
        high, low = self._words()
        rest = low % period
        return _as_float(high, low - rest), rest.astype(jnp.int32)

    def _words(self) -> tuple[Scalar, Scalar]:
        low = jnp.asarray(self.low).astype(jnp.uint32)
        high, low_at_epoch = map(np.uint32, divmod(self.epoch, 2**32))
        return high + (low < low_at_epoch).astype(jnp.uint32), low


def _as_float(high: Scalar, low: Scalar) -> Scalar:
    return high.astype(jnp.float32) * 2.0**32 + low.astype(jnp.float32)


def epoch_of(count: int) -> Epoch:
    return Epoch(count - count % _EPOCH_CYCLES)
