"""The randomness of acting. It is drawn ahead, for many steps at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from canter.arrays import Array


class Noise(NamedTuple):
    """Draws for a batch of actions or, as integers, how many of each one action takes."""

    normal: Any = 0
    """For sampling continuous elements."""
    uniform: Any = 0
    """In [-1, 1], for acting at random."""
    gumbel: Any = 0
    """One for each choice of each discrete element."""
    added: Any = 0
    """Normal, for noise that is added to the chosen action."""

    def draw(self, source: Callable[[int, str, tuple[int, ...]], Array], *shape: int) -> "Noise":
        """These widths for a batch of `shape`, from `source(field, distribution, shape)`."""
        kinds = enumerate(("normal", "uniform", "gumbel", "normal"))
        return Noise(*(source(field, kind, (*shape, self[field])) for field, kind in kinds))

    def draw_numpy(self, rng: np.random.Generator, *shape: int) -> "Noise":
        def source(field: int, distribution: str, size: tuple[int, ...]) -> np.ndarray:
            arguments = (-1, 1) if distribution == "uniform" else (0, 1)
            return np.asarray(getattr(rng, distribution)(*arguments, size), np.float32)

        return self.draw(source, *shape)
