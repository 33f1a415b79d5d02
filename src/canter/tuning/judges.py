"""The two rounds of a study: the search, and the final on fresh seeds."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial, TrialState

from canter.intervals import mean_and_margin
from canter.tuning.heats import Entry
from canter.tuning.space import Space
from canter.tuning.trainer import Failure

FINISHED = TrialState.COMPLETE, TrialState.PRUNED
_RETRIES = 3


class TrialReport(NamedTuple):
    number: int
    outcome: str
    """`complete`, `pruned`, `diverged`, `invalid` or `failed`."""
    score: float | None
    """The mean over its seeds, at its last evaluation."""
    scores: list[float]
    steps: int
    seconds: float | None
    changes: dict[str, Any]
    """From the starting settings."""
    reason: str

    @classmethod
    def of(cls, trial: FrozenTrial) -> "TrialReport":
        noted, failed = trial.user_attrs, trial.state is TrialState.FAIL
        scores = noted.get("scores", [])
        return cls(
            trial.number,
            "failed" if failed else noted.get("outcome", trial.state.name.lower()),
            statistics.fmean(scores) if scores else None,
            scores,
            noted.get("steps", 0),
            round(trial.duration.total_seconds(), 3) if trial.duration else None,
            noted.get("changes", {}),
            noted.get("reason", "its study was killed" * failed),
        )


class Finalist(NamedTuple):
    trial: TrialReport
    scores: list[float]
    """On fresh seeds. Empty if any of them diverged."""

    @property
    def score(self) -> float:
        return statistics.fmean(self.scores) if self.scores else -float("inf")

    @property
    def margin(self) -> float:
        """Half the width of the score's 95% interval."""
        return float(mean_and_margin(self.scores or [0])[1])


class Search:
    """To Optuna, settings that diverge or cannot be used are pruned, so that it learns to avoid
    them. A trial fails only through no fault of its settings, and is then tried again.
    """

    def __init__(
        self,
        study: optuna.Study,
        space: Space,
        budget: int,
        seeds: Sequence[int],
        marks: Sequence[int],
        owner: str | None,
        tell: Callable[[TrialReport], None],
    ) -> None:
        """`owner` tells this study's trials from those of others that share its storage."""
        self._study, self._space, self._budget, self._seeds = study, space, budget, seeds
        self.marks, self._owner, self._tell = marks, owner, tell
        self._running: dict[int, Any] = {}
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            if owner is None or trial.user_attrs.get("owner", owner) == owner:
                self._try_again(trial)
                self._tell(TrialReport.of(study.tell(trial.number, state=TrialState.FAIL)))
        if not study.trials:
            study.enqueue_trial(space.first_parameters(), {"first": True})

    def wanted(self) -> int:
        counted = self._study.get_trials(deepcopy=False, states=[*FINISHED, TrialState.RUNNING])
        return max(0, self._budget - len(counted))

    def enter(self) -> Entry:
        trial = self._study.ask()
        self._running[trial.number] = trial
        if self._owner:
            trial.set_user_attr("owner", self._owner)
        changes = self._space.suggest(trial, first=trial.user_attrs.get("first", False))
        trial.set_user_attr("changes", changes)
        return Entry(changes, self._seeds, trial)

    def scored(self, entry: Entry, mark: int, scores: list[float]) -> bool:
        """The first trial is never pruned, since the others are to be measured against it."""
        trial, score = entry.trial, statistics.fmean(scores)
        trial.report(score, mark + 1)
        noted = {"scores": scores, "steps": self.marks[mark]}
        if mark + 1 == len(self.marks):
            self._end(trial, TrialState.COMPLETE, noted, score)
        elif trial.should_prune() and not trial.user_attrs.get("first"):
            self._end(trial, TrialState.PRUNED, noted)
        return trial.number in self._running

    def failed(self, entry: Entry, failure: Failure) -> None:
        self._end(entry.trial, TrialState.PRUNED, failure._asdict())

    def lost(self, entry: Entry, reason: str) -> None:
        self._fail(entry.trial, reason, 1)

    def abandon(self, reason: str) -> None:
        for trial in list(self._running.values()):
            self._fail(trial, reason)

    def _fail(self, trial: Any, reason: str, losses: int = 0) -> None:
        self._try_again(trial, losses)
        self._end(trial, TrialState.FAIL, {"reason": reason})

    def _try_again(self, trial: Any, losses: int = 0) -> None:
        first, losses = trial.user_attrs.get("first"), trial.user_attrs.get("losses", 0) + losses
        if losses <= _RETRIES:
            parameters = self._space.first_parameters() if first else trial.params
            self._study.enqueue_trial(parameters, {"first": bool(first), "losses": losses})

    def _end(
        self, trial: Any, state: TrialState, noted: dict[str, Any], score: float | None = None
    ) -> None:
        self._running.pop(trial.number, None)
        for key, value in noted.items():
            trial.set_user_attr(key, value)
        self._tell(TrialReport.of(self._study.tell(trial, score, state)))


class Final:
    """Its scores are kept in the study, so that a continued one trains only its new finalists."""

    def __init__(
        self, study: optuna.Study, trials: Sequence[TrialReport], seeds: Sequence[int], steps: int
    ) -> None:
        self._study, self._trials, self._seeds = study, trials, seeds
        self.marks: Sequence[int] = [steps]
        self._scores: dict[str, float | None] = dict(study.user_attrs.get("final_scores", {}))
        self._due = [
            (trial, seed)
            for trial in trials
            for seed in seeds
            if f"{trial.number}/{seed}" not in self._scores
        ]

    def wanted(self) -> int:
        return len(self._due)

    def enter(self) -> Entry:
        trial, seed = self._due.pop(0)
        return Entry(trial.changes, [seed], trial)

    def scored(self, entry: Entry, mark: int, scores: list[float]) -> bool:
        self._note(entry, scores[0])
        return False

    def failed(self, entry: Entry, failure: Failure) -> None:
        self._note(entry, None)

    def lost(self, entry: Entry, reason: str) -> None:
        self._due.append((entry.trial, entry.seeds[0]))

    def _note(self, entry: Entry, score: float | None) -> None:
        self._scores[f"{entry.trial.number}/{entry.seeds[0]}"] = score
        self._study.set_user_attr("final_scores", dict(self._scores))

    def ranking(self) -> list[Finalist]:
        """Best first."""
        finalists = []
        for trial in self._trials:
            scores: list[Any] = [self._scores[f"{trial.number}/{seed}"] for seed in self._seeds]
            finalists.append(Finalist(trial, [] if None in scores else scores))
        return sorted(finalists, key=lambda finalist: -finalist.score)
