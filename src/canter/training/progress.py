"""Showing progress: a live bar on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from canter.training.reports import Report, crossed

_LINE_SECONDS = 30.0


class Bar:
    """It shows nothing unless the output is a terminal."""

    def __init__(self, total: int, status: str, done: int = 0) -> None:
        self._bar: Any = None
        self.shows = sys.stdout.isatty()
        if self.shows:
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            text = TextColumn("{task.description}", markup=False)
            self._bar = Progress(BarColumn(None), TaskProgressColumn(), text, refresh_per_second=5)
            self._task = self._bar.add_task(status, completed=done, total=total)

    def update(self, done: int, total: int, status: str) -> None:
        if self._bar:
            self._bar.update(self._task, completed=done, total=total, description=status)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            self._bar.stop()


@contextlib.contextmanager
def show_progress(steps: int, total: int) -> Iterator[Callable[[Report], None]]:
    status = _Status()
    if not sys.stdout.isatty():
        yield _Lines(status, steps, total)
        return
    with Bar(total, "compiling", steps) as bar:
        yield lambda report: bar.update(report.steps, report.target, status.describe(report))


def show_score(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


class _Status:
    def __init__(self) -> None:
        self._first: Report | None = None
        self._score: float | None = None

    def describe(self, report: Report) -> str:
        """Speed leaves out the first report, which holds the compilation."""
        first = self._first = self._first or report
        if report.steps > first.steps:
            speed = (report.steps - first.steps) / (report.seconds - first.seconds)
        else:
            speed = max(1, report.steps) / report.seconds
        if report.evaluation:
            self._score = report.evaluation.mean
        parts = [f"{speed:,.0f} steps/s"]
        if report.mean_return is not None:
            parts.append(f"return {show_score(report.mean_return)}")
        if report.success_rate is not None:
            parts.append(f"success {report.success_rate:.0%}")
        if self._score is not None:
            parts.append(f"eval {show_score(self._score)}")
        left = datetime.timedelta(seconds=round((report.target - report.steps) / speed))
        return "  ".join([*parts, f"{left} left"])


class _Lines:
    """One line for each tenth of the run and each evaluation, and at least two a minute."""

    def __init__(self, status: _Status, steps: int, total: int) -> None:
        self._status, self._frequency = status, max(1, total // 10)
        self._steps, self._shown_at = steps, time.monotonic()

    def __call__(self, report: Report) -> None:
        description = self._status.describe(report)
        due = report.evaluation or crossed(self._steps, report.steps, self._frequency)
        if due or time.monotonic() - self._shown_at > _LINE_SECONDS:
            self._steps, self._shown_at = report.steps, time.monotonic()
            total = f"{report.target:,}"
            print(f"{report.steps:{len(total)},}/{total} steps  {description}", flush=True)
