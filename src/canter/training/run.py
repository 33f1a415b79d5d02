"""A run under way: its loop, and what is done at each of the loop's reports."""

import contextlib
import dataclasses
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from canter import runs
from canter.envs.config import EnvConfig, without_text
from canter.errors import ConfigError
from canter.networks.weights import unpack
from canter.policy import Policy
from canter.settings import Natural, checked
from canter.training.assembly import open_collector
from canter.training.callbacks import Callbacks, Group
from canter.training.checkpoints import Checkpoints
from canter.training.env_handle import TrainingEnvs
from canter.training.evaluator import (
    NEEDS_OWN_ENV,
    Evaluator,
    History,
    evaluation_inspector,
    shares_env,
    wanted_from_the_start,
)
from canter.training.loop import Loop
from canter.training.plan import Plan
from canter.training.recorders import LogInfos
from canter.training.reports import Report, crossed
from canter.training.run_folder import RunFolder

if TYPE_CHECKING:
    from canter.training.agent import Agent


class Run:
    def __init__(self, plan: Plan, resources: contextlib.ExitStack, *, has_folder: bool) -> None:
        """What it opens goes to `resources`, until `keep_in` takes them over."""
        self.plan = plan.with_settings(backend="compiled") if plan.compiled else plan
        self.resources, self.collector = resources, open_collector(plan, resources)
        self.loop, self.history = Loop(self.collector), History()
        self.requested = 0
        """The steps that calls of `learn` have asked for."""
        self.learning = self._closed = False
        self.folder: RunFolder | None = None
        self._infos = LogInfos(plan.run.log_infos)
        wanted = wanted_from_the_start(plan, has_folder=has_folder)
        self._evaluate = self.evaluator() if wanted else None

    def keep_in(self, folder: RunFolder | None) -> None:
        """The last step of opening a run."""
        self.folder, self.resources = folder, self.resources.pop_all()
        self.checkpoints = Checkpoints(self)

    @property
    def policy(self) -> Policy:
        collector = self.collector
        weights = unpack(collector.actor.policy_shapes, collector.summary.policy())
        env = without_text(self.plan.env.to_dict())
        origin = {"algorithm": self.plan.algorithm.name(), "env": env, "steps": collector.steps}
        if notes := collector.policy_notes():
            origin["notes"] = notes
        return Policy(collector.policy_actor, weights, origin)

    def evaluator(self, env: Any = None, episodes: int | None = None) -> Evaluator:
        plan = self.plan
        if isinstance(env, TrainingEnvs) and self.collector.envs:
            return Evaluator(
                self.collector.envs, episodes or plan.run.eval_episodes, plan.run.seed or 0
            )
        config = plan.eval_env or plan.env if env is None else EnvConfig.of(env)
        if shares_env(plan, config):
            raise ConfigError(f"{NEEDS_OWN_ENV}.")
        run, episodes = plan.run, episodes or plan.run.eval_episodes
        width = episodes if plan.compiled else run.n_envs
        evaluator = Evaluator(
            evaluation_inspector(plan.inspector, config), episodes, run.seed or 0, width
        )
        self.resources.callback(evaluator.close)
        evaluator.check(self.policy)
        return evaluator

    def turns(
        self, agent: "Agent", steps: int | None, callbacks: Callbacks
    ) -> Generator[None, None, None]:
        """`Agent.learn`, with a pause after each report."""
        self.require_open()
        group = Group(self._infos if self.plan.run.log_infos else None, callbacks)
        if group.needs_evaluation and not self._evaluate:
            if self.plan.evaluations_left_out:
                self.plan = self.plan.with_settings(eval_freq=None)
            if self.plan.run.eval_freq == 0:
                raise ConfigError("these callbacks need evaluations, but eval_freq is 0.")
            self._evaluate = self.evaluator()
        collector, completed = self.collector, False
        group.agent = agent
        self._extend(steps)
        with contextlib.ExitStack() as ending:
            ending.callback(lambda: self._end(completed=completed))
            self._begin()
            group.on_start()
            ending.callback(group.on_end)
            completed = (yield from self._train(group)) and not collector.interrupted

    def _extend(self, steps: int | None) -> None:
        """Raise the number of steps asked for, and the planned length if they pass it."""
        run = self.plan.run
        if steps is not None:
            self.requested += checked("steps", steps, Natural)
        elif run.steps is None or run.steps <= min(self.requested, self.collector.learned_steps):
            reason = "these settings have no length" if run.steps is None else "the run is complete"
            raise ConfigError(f"{reason}, so learn needs a number of steps.")
        else:
            self.requested = run.steps
        if self.requested > (run.steps or 0):
            self.plan = self.plan.with_settings(steps=self.requested)

    def _begin(self) -> None:
        self.learning = True
        if self.folder:
            other_env = self.folder.begin(self.plan, self.history, self.collector.learned_steps)
            has_none = self.checkpoints.frequency != 0 and not runs.checkpoints(self.folder.path)
            if other_env or has_none:
                self.checkpoints.write()

    def _train(self, group: Group) -> Generator[None, None, bool]:
        """Whether nothing asked to stop."""
        run, before = self.plan.run, self.collector.learned_steps
        frequencies = [run.steps_between_rows, self.checkpoints.frequency or 0, *group.frequencies]
        frequencies += [run.steps_between_evaluations] * bool(self._evaluate)
        watcher = group if group.watches_steps else None
        reports = self.loop.reports(self.requested, run.steps or 1, frequencies, watcher)
        with contextlib.closing(reports):
            for report in reports:
                try:
                    report = self._with_evaluation(report, before)
                    go_on = group.on_report(report)
                finally:
                    if self.folder:
                        self.folder.record(
                            report, self.collector.learned_steps, run.steps_between_rows
                        )
                if not go_on or (self.folder and runs.asked_to_stop(self.folder.path)):
                    return False
                if not report.last:
                    self.checkpoints.after_report(before, before := self.collector.learned_steps)
                    yield
        return True

    def _with_evaluation(self, report: Report, before: int) -> Report:
        frequency, result = self.plan.run.steps_between_evaluations, None
        due = crossed(before, self.collector.learned_steps, frequency)
        if self._evaluate and (due or self.collector.learned_steps >= report.target):
            result = self._evaluate(policy := self.policy)
            self.history.add(report.steps, result)
            if self.folder:
                self.folder.save_evaluated(policy, result.mean, self.history)
        since_best = self.history.since_best
        return dataclasses.replace(report, evaluation=result, evaluations_since_best=since_best)

    def _end(self, *, completed: bool) -> None:
        self.requested, self.learning = min(self.requested, self.collector.steps), False
        if self.folder and self.collector.steps and self.loop.healthy:
            self.folder.save_policy(self.policy)
            self.checkpoints.after_learning(completed=completed)

    def require_open(self) -> None:
        if self._closed:
            raise ConfigError("this agent is closed. Its policy and values can still be read.")

    def close(self) -> None:
        self._closed = True
        with self.resources:
            self.collector.policy_notes()  # The envs remember them once they are closed.
            self.checkpoints.catch_up()
