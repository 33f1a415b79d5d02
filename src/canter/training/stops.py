"""Callbacks that end the training."""

import time

from canter.settings import Count, Natural, Positive, checked
from canter.training.callbacks import Callback
from canter.training.reports import Report, StepReport


class StopOnScore(Callback):
    """Stops at an evaluation whose mean return is at least `score`."""

    needs_evaluation = True

    def __init__(self, score: float) -> None:
        self.score: float = checked("score", score, float)

    def on_report(self, report: Report) -> bool:
        return report.evaluation is None or report.evaluation.mean < self.score


class StopOnNoImprovement(Callback):
    """Stops when that many evaluations in a row have not beaten the best, from `min_steps` on."""

    needs_evaluation = True

    def __init__(self, evaluations: int, *, min_steps: int = 0) -> None:
        self.evaluations: int = checked("evaluations", evaluations, Count)
        self.min_steps: int = checked("min_steps", min_steps, Natural)

    def on_report(self, report: Report) -> bool:
        if report.evaluation is None or report.steps < self.min_steps:
            return True
        return report.evaluations_since_best < self.evaluations


class StopAfterEpisodes(Callback):
    """Stops as soon as this call of `learn` has ended `per_env` times `n_envs` episodes."""

    def __init__(self, per_env: int) -> None:
        self.per_env: int = checked("per_env", per_env, Count)

    def on_start(self) -> None:
        self._left = self.per_env * self.agent.n_envs

    def on_step(self, step: StepReport) -> bool:
        self._left -= len(step.episodes)
        return self._left > 0


class StopAfterSeconds(Callback):
    """Stops at the first report after this call of `learn` has taken that long."""

    def __init__(self, seconds: float) -> None:
        self.seconds: float = checked("seconds", seconds, Positive)

    def on_start(self) -> None:
        self._deadline = time.monotonic() + self.seconds

    def on_report(self, report: Report) -> bool:
        return time.monotonic() < self._deadline
