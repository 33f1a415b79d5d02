"""The one training loop: a generator of reports."""

import collections
import statistics
import time
from collections.abc import Generator, Sequence
from typing import Any

from canter.arrays import all_finite
from canter.envs.monitor import SUCCESS, Episode, success_rate
from canter.errors import DivergedError, EnvError
from canter.signals import Interrupted
from canter.training.callbacks import Callback
from canter.training.collector import Collector
from canter.training.reports import Report, StepReport

_REPORT_SECONDS = 0.2
_RECENT_EPISODES = 100


class Loop:
    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self._recent: collections.deque[Episode] = collections.deque(maxlen=_RECENT_EPISODES)
        self.seconds = 0.0
        self.healthy = True
        """False once training has diverged."""
        self.settled = True
        """False while a cycle is under way, or if one was cut off."""

    def reports(
        self,
        target: int,
        horizon: int,
        frequencies: Sequence[int],
        watcher: Callback | None = None,
    ) -> Generator[Report, None, None]:
        """Run whole cycles until `target` steps are taken, or the collector is interrupted.

        There is a report whenever one of the frequencies fires, and several a second besides.
        The watcher interrupts by giving False. An error in it is raised after the next report.
        """
        collector, pace = self.collector, 1
        per_cycle, began = collector.steps_per_cycle, time.perf_counter() - self.seconds
        target = -(-target // per_cycle) * per_cycle
        errors: list[Exception] = []

        def watch(step: StepReport) -> None:
            assert watcher
            self.settled = True
            try:
                if not watcher.on_step(step):
                    collector.interrupt()
                collector.watch_from = watcher.next_step
            except Exception as error:
                errors.append(error)
                collector.interrupt()
            finally:
                self.settled = False

        collector.watch, collector.watch_from = (watch, watcher.next_step) if watcher else (None, 0)
        while (steps := collector.learned_steps) < target and not collector.interrupted:
            stop = min([target, *((steps // each + 1) * each for each in frequencies if each)])
            start = time.perf_counter()
            episodes = self._run(min(pace, -(-(stop - steps) // per_cycle)), horizon)
            if not self.healthy:
                raise collector.diverged()
            now, cycles = time.perf_counter(), (collector.learned_steps - steps) // per_cycle
            pace = max(1, min(8 * pace, int(cycles * _REPORT_SECONDS / (now - start))))
            self.seconds = now - began
            try:
                yield self._report(target, episodes)
            finally:
                if errors:
                    raise errors[0]

    def _run(self, cycles: int, horizon: int) -> list[Episode]:
        self.settled = False
        try:
            episodes = self.collector.run(cycles, horizon)
        except DivergedError:
            self.healthy = False
            raise
        except (EnvError, Interrupted):
            self.settled = self.collector.outlives_its_envs
            raise
        finally:
            self.healthy &= all_finite(self.collector.summary.policy())
        self.settled = True
        return episodes

    def _report(self, target: int, episodes: list[Episode]) -> Report:
        recent = self._recent
        recent.extend(episodes)
        return Report(
            steps=self.collector.steps,
            target=target,
            seconds=self.seconds,
            episodes=episodes,
            mean_return=statistics.fmean(episode.score for episode in recent) if recent else None,
            mean_length=statistics.fmean(episode.length for episode in recent) if recent else None,
            success_rate=success_rate(recent),
            metrics=self.collector.summary.metrics(),
        )

    def notes(self) -> dict[str, Any]:
        recent = [[each.score, each.length, success_rate([each])] for each in self._recent]
        return {"seconds": self.seconds, "recent": recent}

    def restore(self, notes: dict[str, Any]) -> None:
        self.seconds = notes["seconds"]
        for score, length, success in notes["recent"]:
            self._recent.append(Episode(0, score, length, {SUCCESS: success}))
