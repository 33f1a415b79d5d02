"""The two rounds of a study: the search, and the final on fresh seeds."""

import contextlib
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import optuna
from optuna.exceptions import ExperimentalWarning, UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from canter.intervals import mean_and_margin
from canter.tuning import database
from canter.tuning.heats import Entry
from canter.tuning.space import Space
from canter.tuning.trainer import Failure

FINISHED = TrialState.COMPLETE, TrialState.PRUNED
_RETRIES = 3
_POLL_SECONDS = 0.5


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


def is_whole(trial: FrozenTrial) -> bool:
    """Whether a stored trial has all that a report and a final need."""
    try:
        report = TrialReport.of(trial)
    except TypeError:
        return False
    lacks_results = report.score is None or "changes" not in trial.user_attrs
    return isinstance(report.changes, dict) and not (report.outcome == "complete" and lacks_results)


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
        tell: Callable[[TrialReport], None],
        heartbeat: database.Heartbeat | None,
        owner: str | None,
    ) -> None:
        """A study in a database has a `heartbeat`. `owner` stands for a folder that this command
        has locked, so running trials that bear it are from a command that is gone.
        """
        self._study, self._space, self._budget, self._seeds = study, space, budget, seeds
        self.marks, self._tell, self._heartbeat, self._owner = marks, tell, heartbeat, owner
        self._running: dict[int, optuna.Trial] = {}
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            if not heartbeat or (owner and trial.user_attrs.get("owner") == owner):
                with contextlib.suppress(
                    UpdateFinishedTrialError, ValueError
                ):  # It has just ended.
                    self._replace(study.tell(trial.number, state=TrialState.FAIL))

    def wanted(self) -> int:
        return max(0, self._budget - self._count(*FINISHED, TrialState.RUNNING))

    def _count(self, *states: TrialState) -> int:
        return len(self._study.get_trials(deepcopy=False, states=states))

    def await_others(self) -> bool:
        """Whether more trials are wanted, once those of other commands are known to be alive.

        With no complete trial to show, it waits for their results.
        """
        deadline = time.monotonic() + database.GRACE_SECONDS + 2  # SQLite counts whole seconds.
        while self._count(*FINISHED) < self._budget or not self._count(TrialState.COMPLETE):
            overdue = time.monotonic() > deadline
            self._replace_stale()
            if self.wanted():
                return True
            if not self._count(TrialState.RUNNING) or (
                overdue and self._count(TrialState.COMPLETE)
            ):
                break
            time.sleep(_POLL_SECONDS)
        return False

    def enter(self) -> Entry:
        self._replace_stale()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Heartbeat of storage")
            trial = self._study.ask()
        self._running[trial.number] = trial
        with self._unless_taken(trial):
            if self._heartbeat:
                self._heartbeat.begin(trial)
            if self._owner:
                trial.set_user_attr("owner", self._owner)
            changes = self._suggest(trial)
            trial.set_user_attr("changes", changes)
            return Entry(changes, self._seeds, trial)
        return self.enter()

    def _suggest(self, trial: optuna.Trial) -> dict[str, Any]:
        """The first trial goes by its number, since commands that join would each enqueue one."""
        if not _is_first(trial):
            return self._space.suggest(trial, first=False)
        sampler = self._study.sampler
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            parameters = self._space.first_parameters()
            self._study.sampler = optuna.samplers.PartialFixedSampler(parameters, sampler)
        try:
            return self._space.suggest(trial, first=True)
        finally:
            self._study.sampler = sampler

    def scored(self, entry: Entry, mark: int, scores: list[float]) -> bool:
        """The first trial is never pruned, since the others are to be measured against it."""
        trial, score = entry.trial, statistics.fmean(scores)
        noted = {"scores": scores, "steps": self.marks[mark]}
        with self._unless_taken(trial):
            trial.report(score, mark + 1)
            if mark + 1 == len(self.marks):
                self._end(trial, TrialState.COMPLETE, noted, score)
            elif trial.should_prune() and not _is_first(trial):
                self._end(trial, TrialState.PRUNED, noted)
        return trial.number in self._running

    def failed(self, entry: Entry, failure: Failure) -> None:
        with self._unless_taken(entry.trial):
            self._end(entry.trial, TrialState.PRUNED, failure._asdict())

    def lost(self, entry: Entry, reason: str) -> None:
        self._fail(entry.trial, reason, 1)

    def abandon(self, reason: str) -> None:
        for trial in list(self._running.values()):
            self._fail(trial, reason)

    @contextlib.contextmanager
    def _unless_taken(self, trial: optuna.Trial) -> Iterator[None]:
        """Another command fails a trial, and tries it again, if this one stalls for too long."""
        try:
            yield
        except UpdateFinishedTrialError:
            self._forget(trial)

    def _forget(self, trial: optuna.Trial) -> None:
        self._running.pop(trial.number, None)
        if self._heartbeat:
            self._heartbeat.end(trial.number)

    def _replace_stale(self) -> None:
        for trial in self._heartbeat.fail_stale() if self._heartbeat else ():
            self._replace(trial)

    def _replace(self, trial: FrozenTrial) -> None:
        self._try_again(trial)
        self._tell(TrialReport.of(trial))

    def _fail(self, trial: optuna.Trial, reason: str, losses: int = 0) -> None:
        with self._unless_taken(trial):
            trial.set_user_attr("reason", reason)
            self._try_again(trial, losses)
            self._end(trial, TrialState.FAIL, {})

    def _try_again(self, trial: optuna.Trial | FrozenTrial, losses: int = 0) -> None:
        first, losses = _is_first(trial), trial.user_attrs.get("losses", 0) + losses
        if losses <= _RETRIES:
            parameters = {} if first else trial.params
            self._study.enqueue_trial(parameters, {"first": first, "losses": losses})

    def _end(
        self,
        trial: optuna.Trial,
        state: TrialState,
        noted: dict[str, Any],
        score: float | None = None,
    ) -> None:
        self._forget(trial)
        for key, value in noted.items():
            trial.set_user_attr(key, value)
        self._tell(TrialReport.of(self._study.tell(trial, score, state, skip_if_finished=True)))


def _is_first(trial: optuna.Trial | FrozenTrial) -> bool:
    return trial.number == 0 or bool(trial.user_attrs.get("first"))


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
        self._scores |= self._study.user_attrs.get("final_scores", {})  # Other commands add theirs.
        self._scores[f"{entry.trial.number}/{entry.seeds[0]}"] = score
        self._study.set_user_attr("final_scores", dict(self._scores))

    def ranking(self) -> list[Finalist]:
        """Best first."""
        finalists = []
        for trial in self._trials:
            scores: list[Any] = [self._scores[f"{trial.number}/{seed}"] for seed in self._seeds]
            finalists.append(Finalist(trial, [] if None in scores else scores))
        return sorted(finalists, key=lambda finalist: -finalist.score)
