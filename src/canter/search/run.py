"""A search under way: rounds, evaluations, the choice of the winner, and the run folder."""

import contextlib
import dataclasses
import math
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from canter import runs
from canter.envs.monitor import Episode, success_rate
from canter.errors import ConfigError
from canter.evaluation import Evaluation
from canter.networks.graph import GraphForm
from canter.normalizer import Normalizer
from canter.policy import Policy, load_policy
from canter.schedules import Clock
from canter.search.method import Method
from canter.search.objective import Batch, Objective
from canter.search.plan import SearchPlan, make_plan
from canter.seeds import Stream, env_seeds
from canter.signals import signals_deferred
from canter.training import saved_run
from canter.training.checkpoint_file import CheckpointFile
from canter.training.evaluator import Evaluator, History, evaluation_inspector
from canter.training.reports import Report
from canter.training.run_folder import RunFolder
from canter.training.runtime import prepare_jax

_EVALUATIONS, _ROWS, _CHECKPOINT_SECONDS, _KEPT_CHECKPOINTS = 4, 200, 30.0, 3


class SearchReport(NamedTuple):
    """After a round."""

    candidates: int
    steps: int
    progress: float
    """From 0 to 1."""
    seconds: float
    mean: float
    """Of the round's scores."""
    best: float
    """The highest score yet."""
    evaluation: Evaluation | None


class Search:
    """Searches for a policy.

    Args:
        method: `lamcts`, `ars`, `cma`, `neat` or `random`, or settings such as `ARS(n_delta=4)`.
        env: Anything that `Agent` takes.
        run_dir: A new or empty folder for the run's files. Without it, nothing is written.
        **settings: Of the method, the objective or the search, such as `budget`.
    """

    _folder: RunFolder | None

    def __init__(
        self,
        method: str | Method,
        env: Any,
        *,
        run_dir: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        self.run_dir = None if run_dir is None else runs.unused_folder(run_dir)
        with contextlib.ExitStack() as resources:
            self._open(make_plan(method, env, settings), resources)
            if self.run_dir:
                self._folder = RunFolder(self.run_dir, new=True)
                resources.callback(self._folder.close)
                self._folder.write_config(self.plan)
            self._resources = resources.pop_all()

    @classmethod
    def resume(
        cls,
        folder: str | os.PathLike[str],
        env: Any = None,
        *,
        trust: bool = False,
        **settings: Any,
    ) -> Self:
        """The search in `folder`, at its newest checkpoint. `budget` sets a new total.

        With `trust`, the folder's config may name any class or function.
        """
        search = cls.__new__(cls)
        saved_run.require_run(Path(folder))
        path = Path(folder).absolute()
        with contextlib.ExitStack() as resources:
            own = resources.enter_context(contextlib.closing(RunFolder(path, new=False)))
            saved = {"robust_normalize": False} | runs.read_config(path / runs.CONFIG)
            config = saved_run.saved_env(saved.pop("env", None), env)
            if not trust:
                given = settings | {"env": env}
                saved_run.require_trusted_run(path, saved | settings, [config], given)
            runs.announce_imports(config)
            runs.network_modules(saved | settings, ["genome"])
            search._open(
                make_plan(str(saved.pop("algorithm", None)), config, saved | settings), resources
            )
            search.run_dir, search._folder = path, own
            if checkpoint := saved_run.newest_checkpoint(path):
                search._restore(checkpoint)
            search._resources = resources.pop_all()
        return search

    def _open(self, plan: SearchPlan, resources: contextlib.ExitStack) -> None:
        prepare_jax()
        self.objective = objective = resources.enter_context(
            Objective(plan.env, **vars(plan.objective))
        )
        backend = "compiled" if objective.backend == "compiled" else plan.objective.backend
        self.plan = dataclasses.replace(
            plan, objective=dataclasses.replace(plan.objective, backend=backend)
        )
        self._searcher = plan.method.start(objective)
        objective.prepare(self._searcher.size * plan.objective.episodes)
        episodes, source = (
            plan.search.eval_episodes,
            evaluation_inspector(objective.inspector, plan.env),
        )
        alone = plan.objective.n_envs == 1 and not (source.standard or plan.env.eval_kwargs)
        self._evaluator = Evaluator(
            (alone and objective.envs) or source, episodes, objective.seed, episodes
        )
        resources.callback(self._evaluator.close)
        self.candidates = self.steps = self.saved_candidates = 0
        self.seconds = self.rollout_seconds = 0.0
        """Spent in `run`, and of that on the episodes of candidates."""
        self.evaluation: Evaluation | None = None
        self._policy: Policy | None = None
        self._told: list[np.ndarray | None] = []
        self._leaders: list[tuple[float, Batch]] = []
        self._history = History()
        self._folder = None
        self._stopping = False

    @property
    def policy(self) -> Policy:
        """The winner once the search is complete, and until then the best guess."""
        if not (self._policy or self._leaders):
            raise ConfigError("no candidate has been scored yet. Call run first.")
        return self._policy or self._contenders()[0]

    @property
    def progress(self) -> float:
        limits = (self.candidates, self.plan.search.budget), (self.steps, self.plan.search.steps)
        return min(1.0, max(done / limit for done, limit in limits if limit))

    @property
    def complete(self) -> bool:
        return self.progress == 1

    def run(self, callback: Callable[[SearchReport], Any] | None = None) -> Self:
        """To the end of the budget, or until the callback returns False."""
        self._stopping, folder = False, self._folder
        began, saved_at = time.perf_counter() - self.seconds, time.perf_counter()
        if folder and not self.complete:
            if folder.begin(self.plan, self._history, self.steps):
                self._leaders = [(-math.inf, batch) for _, batch in self._leaders]
            self._save()
        with signals_deferred(lambda: setattr(self, "_stopping", True)):
            while not (self.complete or self._stopping):
                report = self._advance(began)
                asked = callback and callback(report)
                self._stopping |= asked is False or bool(folder and runs.asked_to_stop(folder.path))
                if (
                    self.complete
                    or self._stopping
                    or time.perf_counter() - saved_at > _CHECKPOINT_SECONDS
                ):
                    self._save()
                    saved_at = time.perf_counter()
        return self

    def _advance(self, began: float) -> SearchReport:
        before, self._policy = self.progress, None
        episodes = self._round()
        result = None
        if int(before * _EVALUATIONS) < int(self.progress * _EVALUATIONS):
            if self.complete:
                self._policy = max(self._contenders(), key=lambda x: self._evaluate(x, 1).mean)
            result = self.evaluation = self._evaluate(self.policy, 0)
            self._history.add(self.steps, result)
        self.seconds = time.perf_counter() - began
        mean = statistics.fmean(each.score for each in episodes)
        counts = self.candidates, self.steps, self.progress, self.seconds
        report = SearchReport(*counts, mean, self._leaders[0][0], result)
        self._record(report, episodes, row=int(before * _ROWS) < int(self.progress * _ROWS))
        return report

    def _round(self) -> list[Episode]:
        """The budget may cut the last one short. The searcher is then not told of it."""
        searcher, objective, settings = self._searcher, self.objective, self.plan.search
        whole = searcher.ask(number := len(self._told), Clock(self.progress, 1.0))
        batch = whole.rows(slice(settings.budget and settings.budget - self.candidates))
        start = time.perf_counter()
        scores = objective.score(batch, number, absorb=self.plan.method.updates_statistics)
        self.rollout_seconds += time.perf_counter() - start
        self._told.append(searcher.fitness(scores) if batch.size == whole.size else None)
        if self._told[-1] is not None:
            searcher.tell(self._told[-1])
        self.candidates += batch.size
        self.steps += int(scores.lengths.sum())
        for row, mean in enumerate(scores.returns.mean(axis=1).tolist()):
            if len(self._leaders) < settings.finalists or mean >= self._leaders[-1][0]:
                newest_first = [(mean, batch.rows([row])), *self._leaders]
                self._leaders = sorted(newest_first, key=lambda x: -x[0])[: settings.finalists]
        return scores.episodes

    def _contenders(self) -> list[Policy]:
        batches = [self._searcher.centre, *(batch for _, batch in self._leaders)]
        origin = {"algorithm": self.plan.method.name, "steps": self.steps}
        return [self.objective.policy_of(batch, **origin) for batch in batches if batch]

    def _evaluate(self, policy: Policy, purpose: int) -> Evaluation:
        """The episodes that choose the winner are not those that it is then scored on."""
        seed = env_seeds(self.objective.seed, Stream.EVALUATION_ENVS, 1, purpose)[0]
        return self._evaluator(policy, seed)

    def _record(self, report: SearchReport, episodes: list[Episode], *, row: bool) -> None:
        if not (folder := self._folder):
            return
        if report.evaluation:
            folder.save_evaluated(self.policy, report.evaluation.mean, self._history)
        if row or report.evaluation:
            folder.note("search/candidates", self.candidates, 1, at_once=True)
            folder.note("search/best_score", report.best, 1, at_once=True)
        length = statistics.fmean(each.length for each in episodes)
        means = report.mean, length, success_rate(episodes)
        whole = Report(
            self.steps, self.steps + 1, self.seconds, episodes, *means, {}, report.evaluation
        )
        folder.record(whole, self.steps, 0)

    def _save(self) -> None:
        if not self._folder:
            return
        notes = {
            "facts": self.plan.facts(),
            "counts": [self.candidates, self.steps, self.seconds, self.rollout_seconds],
            "told": [None if each is None else each.tolist() for each in self._told],
            "searcher": self._searcher.notes(),
            "leaders": self._leaders,
            "statistics": self.objective.normalizer.observations,
            "offsets": self.objective.offsets,
            "evaluations": self._history.arrays(),
        }
        self._folder.save_checkpoint(self.plan, self.steps, {}, notes, _KEPT_CHECKPOINTS)
        self.saved_candidates = self.candidates
        if self._leaders and not self.complete:
            self._folder.save_policy(self.policy)

    def _restore(self, checkpoint: CheckpointFile) -> None:
        assert self._folder
        saved_run.require_same_facts(checkpoint, self.plan.facts())
        notes, objective = checkpoint.notes, self.objective
        self.candidates, self.steps, self.seconds, self.rollout_seconds = notes["counts"]
        self._told = [None if each is None else np.array(each) for each in notes["told"]]
        self._searcher.restore(notes["searcher"], self._told)
        self._leaders = [
            (score, Batch(weights, graph and GraphForm(*graph)))
            for score, (weights, graph) in notes["leaders"]
        ]
        kinds = Normalizer.empty(objective.task.preprocessor, 1, rewards=False).observations
        moments = {leaf: type(kinds[leaf])(*each) for leaf, each in notes["statistics"].items()}
        objective.normalizer = Normalizer(moments, None, None)
        objective.offsets = notes.get("offsets", {})
        self._history = History(notes["evaluations"])
        self._folder.restore(notes)
        if self.complete:
            self._policy = load_policy(self._folder.path / runs.POLICY)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
