"""Global generators of its own for each env that may draw from `numpy.random` or `random`.

Otherwise its draws would hang on every other copy in the process, and on the program itself.
"""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import mtrand

use_bits: Callable[[Any], None] = mtrand.set_bit_generator
current_bits: Callable[[], Any] = mtrand.get_bit_generator
_GOLDEN = 0x9E3779B9
"""An odd step, so that an env's episodes have 2^32 different seeds."""


class GlobalGenerators:
    """Each episode starts them from a seed of its own, so two numbers are their whole state.

    Swapping NumPy's takes 0.3 µs, and is always done. Swapping Python's takes 14 µs.
    """

    def __init__(self, seed: int | None) -> None:
        self.bits: np.random.MT19937 | None = None
        """None until there is a seed. So long, the env draws from the process's generators."""
        self.drew = self.steps_drew = False
        """Whether the env has been seen to draw from Python's `random`, and within `step`."""
        self.position = [0, 0]
        """The seed, and the episodes since."""
        self._python: Any = None
        self._own_bits = np.random.MT19937(0)
        self.seed(seed)

    def seed(self, seed: int | None) -> None:
        """The constant keeps their numbers apart from those of a `RandomState(seed)`."""
        if seed is not None:
            self.bits, self.position = self._own_bits, [(int(seed) ^ 0x5BD1E995) % 2**32, 0]

    def start(self, function: Callable[..., Any], *, python: bool, **arguments: Any) -> Any:
        """Call something that begins an episode or builds the env, with `python` as `call` does."""
        if self.bits is None:
            return function(**arguments)
        first, episodes = self.position
        self.position, seed = [first, episodes + 1], (first + episodes * _GOLDEN) % 2**32
        outer = current_bits()
        use_bits(self.bits)
        try:
            np.random.seed(seed)
            self._python = seed + 2**32
            return self.call(function, **arguments) if python else function(**arguments)
        finally:
            use_bits(outer)

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Call a function with both generators swapped for the env's."""
        if self._python is None:
            return function(*arguments, **keywords)
        outer, outer_bits = random.getstate(), current_bits()
        use_bits(self.bits)
        try:
            before = self._enter()
            result = function(*arguments, **keywords)
            self._leave(before)
            return result
        finally:
            use_bits(outer_bits)
            random.setstate(outer)

    def step(self, step: Callable[[Any], Any], action: Any) -> Any:
        """For a caller that swaps NumPy's generator itself, and puts Python's back afterwards."""
        if self._python is None:
            return step(action)
        before = self._enter()
        result = step(action)
        self.steps_drew |= self._leave(before)
        return result

    def _enter(self) -> Any:
        if isinstance(self._python, int):
            random.seed(self._python)
            return None if self.steps_drew else random.getstate()
        random.setstate(self._python)
        return self._python

    def _leave(self, before: Any) -> bool:
        self._python = random.getstate()
        drew: bool = self.steps_drew or self._python != before
        self.drew |= drew
        return drew
