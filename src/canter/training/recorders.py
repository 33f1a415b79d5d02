"""Callbacks that evaluate, save and log."""

import dataclasses
import logging
import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from canter.errors import ConfigError
from canter.evaluation import Evaluation
from canter.settings import Count, checked
from canter.training.callbacks import Callback, Callbacks, Every
from canter.training.evaluator import History
from canter.training.reports import Report, StepReport


class Evaluate(Every):
    """An evaluation beside the run's own, every `steps` env steps, on `env` or the run's.

    `callbacks` get the reports with its results, and the logs get them under `name`.
    """

    def __init__(
        self,
        steps: int,
        *callbacks: Callbacks,
        env: Any = None,
        episodes: int = 10,
        name: str = "test",
    ) -> None:
        super().__init__(steps, *callbacks)
        self.needs_evaluation = False
        self._env, self._count = env, checked("episodes", episodes, Count)
        self._name, self._history = checked("name", name, str), History()
        self._opened_by: object = None
        self.results: dict[int, Evaluation] = {}
        """By env steps."""

    def on_start(self) -> None:
        if self._opened_by is not self.agent:
            self._evaluate = self.agent.evaluator(self._env, self._count)
            self._opened_by, self._history, self.results = self.agent, History(), {}
        super().on_start()

    def _fire(self, report: Report) -> bool:
        result = self.results[report.steps] = self._evaluate(self.agent.policy)
        self._history.add(report.steps, result)
        self.agent.log(f"{self._name}/mean_reward", result.mean, at_once=True)
        self.agent.log(f"{self._name}/mean_ep_length", result.lengths)
        if result.success_rate is not None:
            self.agent.log(f"{self._name}/success_rate", result.success_rate)
        since_best = self._history.since_best
        return super()._fire(
            dataclasses.replace(report, evaluation=result, evaluations_since_best=since_best)
        )


class SaveEvery(Every):
    """Saves the whole run to `folder/<steps>` every `steps` env steps, and keeps them all."""

    def __init__(self, steps: int, folder: str | os.PathLike[str]) -> None:
        root = Path(folder).absolute()
        super().__init__(steps, lambda report: self.agent.save(root / str(report.steps)))


class LogInfos(Callback):
    """Serves the `log_infos` setting."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys, self._unseen = keys, set(keys)
        self._others: set[Any] | None = None

    def on_step(self, step: StepReport) -> None:
        infos = [info for info, valid in zip(step.infos, step.valid, strict=True) if valid]
        if self._unseen:
            self._others = (self._others or set()).union(*infos)
        for key in self._keys:
            values = [value for info in infos if (value := info.get(key)) is not None]
            for value in values:
                if not isinstance(value, numbers.Real | np.bool_):
                    raise ConfigError(f"log_infos takes numbers, but info[{key!r}] is {value!r}.")
            if values:
                self._unseen.discard(key)
                self.agent.log(f"info/{key}", values)

    def on_end(self) -> None:
        for key in sorted(self._unseen) if self._others is not None else ():
            given = ", ".join(sorted(map(str, self._others or ()))) or "nothing"
            logging.getLogger("canter").warning(
                "log_infos names %r, but the infos have held only: %s.", key, given
            )
        self._unseen.clear()
