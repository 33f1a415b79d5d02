"""What a worker does for a study: train runs to a number of steps, and score them."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from canter.envs.inspection import Inspection
from canter.errors import ConfigError, DivergedError
from canter.evaluation import Evaluation
from canter.policy import Policy
from canter.training.agent import Agent, learn_together
from canter.training.plan import make_plan
from canter.training.runtime import prepare_jax
from canter.tuning.race import Race
from canter.tuning.start import Changes, Start

RunKey = tuple[int, int]
"""The number of an entry, and a seed."""


class Failure(NamedTuple):
    """Settings that do not work. That is a result, and no reason to stop a study."""

    outcome: str
    reason: str


@dataclasses.dataclass
class _Run:
    agent: Agent
    evaluate: Callable[[Policy], Evaluation]
    race: Race | None


class Trainer:
    """It lives as long as the study, and so do the programs that it has compiled."""

    def __init__(
        self,
        start: Start,
        known: Inspection,
        width: int,
        target: float | None,
        *,
        compiled: bool,
        one_copy: bool,
    ) -> None:
        self._known, self._has_spoken = known, False
        self._one_copy = one_copy
        """Whether the env is scored on the copy that it trains on, since no other may be built."""
        self._start, self._width, self._target, self._compiled = start, width, target, compiled
        self._runs: dict[RunKey, _Run] = {}

    def advance(
        self, wanted: Mapping[RunKey, Changes], steps: int, last: bool
    ) -> dict[RunKey, float | Failure]:
        """Train each wanted run for `steps` more. Any other that is open has been given up."""
        self._close([key for key in self._runs if key not in wanted])
        keys = list(wanted)
        results: dict[RunKey, float | Failure] = {}
        for first in range(0, len(keys), self._width):
            failed = {
                entry for (entry, _), result in results.items() if isinstance(result, Failure)
            }
            batch = [key for key in keys[first : first + self._width] if key[0] not in failed]
            results |= self._advance({key: wanted[key] for key in batch}, steps)
            self._close(batch if last else [])
        return results

    def _advance(
        self, batch: Mapping[RunKey, Changes], steps: int
    ) -> dict[RunKey, float | Failure]:
        results: dict[RunKey, float | Failure] = {}
        for key in batch.keys() - self._runs.keys():
            try:
                self._open(key, batch[key])
            except ConfigError as error:
                if not batch[key]:
                    raise
                results[key] = Failure("invalid", str(error))
        runs = {key: self._runs[key] for key in batch if key not in results}
        errors = learn_together([run.agent for run in runs.values() if not run.race], steps)
        for key, run in runs.items():
            if run.race:
                try:
                    results[key] = run.race.advance(run.agent, run.evaluate, steps)
                except DivergedError as error:
                    errors[run.agent] = error
            if run.agent in errors:
                results[key] = Failure("diverged", str(errors[run.agent]))
            elif not run.race:
                results[key] = run.evaluate(run.agent.policy).mean
        return results

    def _open(self, key: RunKey, changes: Changes) -> None:
        own = self._start.changed(changes)
        settings: dict[str, Any] = vars(own.run) | {"seed": key[1], "eval_freq": 0}
        same_env = not any(name.partition(".")[0] == "env" for name in changes)
        if self._compiled and same_env:
            settings["backend"] = "compiled"  # The study has said so once.
        race = None if self._target is None else Race(self._target, own.run.steps or 1)
        prepare_jax()
        with contextlib.ExitStack() as resources:
            options: Any = {"resources": resources, "known": self._known if same_env else None}
            plan = make_plan(
                own.algorithm,
                own.env,
                settings,
                own.eval_env,
                evaluated=not self._one_copy,
                **options,
            )
            plan.inspector.quiet = same_env and self._has_spoken
            agent, self._has_spoken = Agent.from_plan(plan, resources), True
        try:
            self._runs[key] = _Run(
                agent, agent.evaluator(agent.envs if self._one_copy else None), race
            )
        except BaseException:
            agent.close()
            raise

    def _close(self, keys: list[RunKey]) -> None:
        for key in keys:
            if key in self._runs:
                self._runs.pop(key).agent.close()

    def close(self) -> None:
        self._close(list(self._runs))
