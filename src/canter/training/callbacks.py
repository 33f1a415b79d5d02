"""What a callback is, and the ones that hold others."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from canter.envs.monitor import Episode
from canter.errors import ConfigError
from canter.settings import Count, checked
from canter.training.reports import Report, StepReport, crossed

if TYPE_CHECKING:
    from canter.training.agent import Agent

Callbacks: TypeAlias = "Callback | Callable[[Report], Any] | Iterable[Callbacks] | None"
"""A callback, a function of a `Report`, or lists of these to any depth."""


class Callback:
    """Override what you need. `on_report` and `on_step` stop the training by returning False."""

    agent: "Agent"
    """Set before `on_start`."""
    frequency: int = 0
    """Ask for a report whenever the steps pass a multiple of this."""
    needs_evaluation: bool = False
    """Have the run evaluated, even if it has no folder and no `eval_freq`."""

    next_step: int = 0
    """`on_step` may be left out until the env steps have reached this, which saves its cost."""

    def on_start(self) -> None:
        """At the start of each call of `learn`."""

    def on_report(self, report: Report) -> bool | None:
        """At each `log_freq`, evaluation and `frequency`, and several times a second besides."""

    def on_step(self, step: StepReport) -> bool | None:
        """After each step of the envs. It costs nothing unless it is overridden."""

    def on_end(self) -> None:
        """When `learn` ends, for whatever reason."""

    @property
    def frequencies(self) -> list[int]:
        return [self.frequency]

    @property
    def watches_steps(self) -> bool:
        return type(self).on_step is not Callback.on_step


class Group(Callback):
    """Passes everything on. Each callback gets its turn, even if one before it says to stop."""

    def __init__(self, *callbacks: Callbacks) -> None:
        self.callbacks = _flattened(callbacks)
        self._watchers = [each for each in self.callbacks if each.watches_steps]
        self.needs_evaluation = any(each.needs_evaluation for each in self.callbacks)

    def on_start(self) -> None:
        for callback in self.callbacks:
            callback.agent = self.agent
            callback.on_start()
        self._look_ahead()

    def _look_ahead(self) -> None:
        self.next_step = min((each.next_step for each in self._watchers), default=0)

    def on_report(self, report: Report) -> bool:
        return _go_on([callback.on_report(report) for callback in self.callbacks])

    def on_step(self, step: StepReport) -> bool:
        answers = [callback.on_step(step) for callback in self._watchers]
        self._look_ahead()
        return _go_on(answers)

    def on_end(self) -> None:
        for callback in self.callbacks:
            callback.on_end()

    @property
    def frequencies(self) -> list[int]:
        return [self.frequency, *(each for child in self.callbacks for each in child.frequencies)]

    @property
    def watches_steps(self) -> bool:
        return bool(self._watchers)


class Every(Group):
    """Passes a report on whenever the env steps pass a multiple of `steps`."""

    def __init__(self, steps: int, *callbacks: Callbacks) -> None:
        super().__init__(*callbacks)
        self.frequency = checked("steps", steps, Count)

    def on_start(self) -> None:
        self._steps = self.agent.steps
        self._episodes: list[Episode] = []
        super().on_start()

    def on_report(self, report: Report) -> bool:
        before, self._steps = self._steps, report.steps
        self._episodes += report.episodes
        if not crossed(before, report.steps, self.frequency):
            return True
        episodes, self._episodes = self._episodes, []
        return self._fire(dataclasses.replace(report, episodes=episodes))

    def _fire(self, report: Report) -> bool:
        return super().on_report(report)


class OnEvaluation(Group):
    """Passes on the reports that have an evaluation."""

    def __init__(self, *callbacks: Callbacks) -> None:
        super().__init__(*callbacks)
        self.needs_evaluation = True

    def on_report(self, report: Report) -> bool:
        return report.evaluation is None or super().on_report(report)


class OnNewBest(OnEvaluation):
    """Passes on the reports whose evaluation beats every one before."""

    def on_report(self, report: Report) -> bool:
        return not report.new_best or super().on_report(report)


class EveryStep(Callback):
    """Calls a function with each `StepReport`. If it returns False, training stops at once."""

    def __init__(self, function: Callable[[StepReport], Any]) -> None:
        if not callable(function):
            raise ConfigError(f"EveryStep takes a function of a StepReport, not {function!r}.")
        self._function = function

    def on_step(self, step: StepReport) -> bool | None:
        return self._function(step)


class _Function(Callback):
    def __init__(self, function: Callable[[Report], Any]) -> None:
        self._function = function

    def on_report(self, report: Report) -> bool | None:
        return self._function(report)


def _flattened(given: Any) -> list[Callback]:
    if isinstance(given, Callback):
        return [given]
    if callable(given) and not isinstance(given, type):
        return [_Function(given)]
    if isinstance(given, Iterable) and not isinstance(given, str):
        return [callback for item in given for callback in _flattened(item)]
    if given is None:
        return []
    raise ConfigError(
        f"a callback is a function of a Report, or an instance of canter.Callback, not {given!r}."
    )


def _go_on(answers: list[Any]) -> bool:
    """Only False stops, of Python or NumPy: a function may happen to return 0 or an empty list."""
    return not any(isinstance(answer, bool | np.bool_) and not answer for answer in answers)
