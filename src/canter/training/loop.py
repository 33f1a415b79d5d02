"""The one training loop: a generator of reports."""

import collections
import contextlib
import dataclasses
import signal
import statistics
import threading
import time
from collections.abc import Generator, Iterator, Sequence

from canter.arrays import all_finite
from canter.envs.monitor import Episode, success_rate
from canter.errors import DivergedError
from canter.evaluation import Evaluation
from canter.training.collector import Collector

_REPORT_SECONDS = 0.2
_RECENT_EPISODES = 100


@dataclasses.dataclass(frozen=True)
class Report:
    """Where training stands. Callbacks, logs and the progress bar all read these."""

    steps: int
    """Env steps so far, over all envs and all calls of `learn`."""
    target: int
    """The steps at which this call of `learn` ends."""
    seconds: float
    """Wall time spent in `learn` so far."""
    episodes: Sequence[Episode]
    """Those that ended since the report before."""
    mean_return: float | None
    """Raw, over the last 100 episodes, as are the next two."""
    mean_length: float | None
    success_rate: float | None
    metrics: dict[str, float]
    """The algorithm's losses and rates at its last update. NaN before it has any."""
    evaluation: Evaluation | None = None
    """Present if the policy was evaluated at this step."""

    @property
    def last(self) -> bool:
        return self.steps >= self.target


def crossed(before: int, after: int, frequency: int) -> bool:
    """A frequency fires on passing a multiple of itself. 0 never fires."""
    return frequency > 0 and after // frequency > before // frequency


class Loop:
    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self._recent: collections.deque[Episode] = collections.deque(maxlen=_RECENT_EPISODES)
        self._seconds = 0.0
        self.healthy = True
        """False once training has diverged."""

    def reports(
        self, target: int, horizon: int, frequencies: Sequence[int]
    ) -> Generator[Report, None, None]:
        """Run whole cycles until `target` steps are taken.

        There is a report whenever one of the frequencies fires, and several a second besides.
        """
        collector, pace = self.collector, 1
        per_cycle, began = collector.steps_per_cycle, time.perf_counter() - self._seconds
        target = -(-target // per_cycle) * per_cycle
        with _ctrl_c_deferred(collector):
            while (steps := collector.steps) < target and not collector.interrupted:
                stop = min([target, *((steps // each + 1) * each for each in frequencies if each)])
                start = time.perf_counter()
                episodes = self._run(min(pace, -(-(stop - steps) // per_cycle)), horizon)
                if not self.healthy:
                    raise collector.diverged()
                now, cycles = time.perf_counter(), (collector.steps - steps) // per_cycle
                pace = max(1, min(8 * pace, int(cycles * _REPORT_SECONDS / (now - start))))
                self._seconds = now - began
                yield self._report(target, episodes)

    def _run(self, cycles: int, horizon: int) -> list[Episode]:
        try:
            return self.collector.run(cycles, horizon)
        except DivergedError:
            self.healthy = False
            raise
        finally:
            self.healthy &= all_finite(self.collector.summary.policy())

    def _report(self, target: int, episodes: list[Episode]) -> Report:
        recent = self._recent
        recent.extend(episodes)
        return Report(
            steps=self.collector.steps,
            target=target,
            seconds=self._seconds,
            episodes=episodes,
            mean_return=statistics.fmean(episode.score for episode in recent) if recent else None,
            mean_length=statistics.fmean(episode.length for episode in recent) if recent else None,
            success_rate=success_rate(recent),
            metrics=self.collector.summary.metrics(),
        )


@contextlib.contextmanager
def _ctrl_c_deferred(collector: Collector) -> Iterator[None]:
    """Hold the first Ctrl-C until the run's state is whole. A second one acts at once."""
    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )

    def interrupt(*_: object) -> None:
        collector.interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    collector.interrupted = False
    if ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if collector.interrupted:
        raise KeyboardInterrupt
