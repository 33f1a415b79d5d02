"""When a run writes a checkpoint to its folder."""

import atexit
import time
from collections.abc import Callable

from canter.training.reports import crossed

_MIN_SECONDS = 30.0
_REST = 50
"""Between checkpoints, training goes on for at least this many times as long as one takes."""


class Checkpoints:
    def __init__(self, write: Callable[[], None], frequency: int | None) -> None:
        """`frequency` is the `checkpoint_freq` setting."""
        self._write, self.frequency = write, frequency
        self._cost, self._written_at = 0.0, time.monotonic()
        self._wanted = self._at_an_end = self._behind = False

    def write(self) -> None:
        start = time.monotonic()
        self._wanted = self._at_an_end = self._behind = False
        atexit.unregister(self.catch_up)
        self._write()
        self._written_at = time.monotonic()
        self._cost = self._written_at - start

    def request(self) -> None:
        """For callbacks, which are told of a step before the logs have it."""
        self._wanted = True

    def after_report(self, before: int, steps: int) -> None:
        if self.frequency is None:
            due = self._rested(_MIN_SECONDS)
        else:
            due = crossed(before, steps, self.frequency)
        if due or self._wanted:
            self.write()

    def after_learning(self, *, completed: bool) -> None:
        """Of many short calls in a row, most leave theirs to `catch_up`, at the latest on exit."""
        if self.frequency == 0 and not self._wanted:
            return
        if completed and self._at_an_end and not self._rested(0):
            if not self._behind:
                atexit.register(self.catch_up)
            self._behind = True
        else:
            self.write()
            self._at_an_end = True

    def catch_up(self) -> None:
        if self._behind:
            self.write()

    def _rested(self, at_least: float) -> bool:
        return time.monotonic() - self._written_at >= max(at_least, _REST * self._cost)
