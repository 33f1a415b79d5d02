"""The agent: an algorithm, its envs and all that it has learned."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from canter import runs
from canter.algorithms.interface import Algorithm
from canter.envs.config import EnvConfig, without_text
from canter.errors import CheckpointError, ConfigError, DivergedError
from canter.evaluation import Evaluation
from canter.networks.weights import unpack
from canter.policy import Policy, as_batch, as_inputs
from canter.settings import Natural, checked
from canter.signals import signals_deferred
from canter.training import learner, saved_run
from canter.training.assembly import open_collector
from canter.training.callbacks import Callbacks, Group
from canter.training.checkpoint_file import CheckpointFile
from canter.training.checkpoints import Checkpoints
from canter.training.compiled import CompiledCollector
from canter.training.convoy import Convoy
from canter.training.evaluator import Evaluator, History, wanted_from_the_start
from canter.training.loop import Loop
from canter.training.plan import Plan, make_plan
from canter.training.recorders import LogInfos
from canter.training.reports import Report, crossed
from canter.training.run_folder import RunFolder
from canter.training.runtime import prepare_jax

_IN_PLACE: Any = object()


class Agent:
    """Trains a policy on an env.

    Args:
        algorithm: A name, which takes the env's preset, or settings such as `PPO(n_steps=32)`.
        env: An id, `module:Id`, a class, a factory, an `EnvConfig`, an env or a vector env.
        n_envs: Envs stepped side by side.
        seed: The root of all randomness.
        backend: `serial`, `process`, `compiled`, `ray` or `auto`.
        normalize: Whether to normalise observations and rewards, or a mapping with each.
        run_dir: A new or empty folder for the run's files. Without it, nothing is written.
        device: `cpu`, `gpu` or `auto`.
        eval_env: What to evaluate on, in place of copies of `env`.
        **settings: Any other setting of the run or the algorithm.
    """

    def __init__(
        self,
        algorithm: str | Algorithm,
        env: Any,
        *,
        n_envs: int | None = None,
        seed: int | None = None,
        backend: str = "auto",
        normalize: Any = None,
        run_dir: str | os.PathLike[str] | None = None,
        device: str = "auto",
        eval_env: Any = None,
        **settings: Any,
    ) -> None:
        folder = None if run_dir is None else Path(run_dir)
        if folder:
            runs.require_unused(folder)
        optional = {"n_envs": n_envs, "seed": seed, "normalize": normalize}
        settings |= {name: value for name, value in optional.items() if value is not None}
        settings |= {"backend": backend, "device": device}
        prepare_jax()
        with contextlib.ExitStack() as resources:
            plan = make_plan(algorithm, env, settings, eval_env)
            self._open(plan, resources, has_folder=folder is not None)
            self._keep_in(folder)
            self._resources = resources.pop_all()

    @classmethod
    def resume(
        cls,
        folder: str | os.PathLike[str],
        env: Any = None,
        *,
        eval_env: Any = None,
        run_dir: str | os.PathLike[str] | None = _IN_PLACE,
        **settings: Any,
    ) -> Self:
        """The run in `folder`, as it was at its newest checkpoint.

        Args:
            folder: A run folder, or one that `save` wrote.
            env: In place of the saved env. It is needed if that was a Python object.
            eval_env: Likewise.
            run_dir: A new folder to go on in, or None to write nothing. By default `folder`.
            **settings: Changes, such as `steps` for a new total, or your own `encoder`.
        """
        source, agent = Path(folder), cls.__new__(cls)
        saved_run.require_run(source)
        target = source if run_dir is _IN_PLACE else None if run_dir is None else Path(run_dir)
        prepare_jax()
        with contextlib.ExitStack() as resources:
            own = None
            if target and target.resolve() == source.resolve():
                own = resources.enter_context(contextlib.closing(RunFolder(target, new=False)))
            elif target:
                runs.require_unused(target)
            checkpoint = saved_run.newest_checkpoint(source)
            plan = saved_run.saved_plan(source, env, eval_env, settings)
            if checkpoint:
                saved_run.require_same_facts(checkpoint, plan)
            agent._open(plan, resources, has_folder=target is not None)
            if checkpoint:
                agent._restore(checkpoint, own)
            agent._keep_in(target, own)
            agent._resources = resources.pop_all()
        return agent

    def _open(self, plan: Plan, resources: contextlib.ExitStack, *, has_folder: bool) -> None:
        self._plan, self._resources = plan, resources
        self.algorithm, self.env, self.preset = plan.algorithm, plan.env, plan.preset
        self.n_envs, self.seed = plan.run.n_envs, plan.run.seed or 0
        self._loop = Loop(open_collector(plan, resources))
        self.backend, self.device = self._loop.collector.backend, self._loop.collector.device
        if plan.compiled:
            self._plan = plan.with_settings(backend="compiled")
        self._requested = 0
        self._closed = self._learning = False
        self._history, self._infos = History(), LogInfos(plan.run.log_infos)
        self._evaluate: Callable[[Policy], Evaluation] | None = None
        if wanted_from_the_start(plan, has_folder=has_folder):
            self._evaluate = self.evaluator()
        self._copies: dict[Path, Path] = {}
        """The checkpoint that `save` last wrote in each folder."""

    def _keep_in(self, path: Path | None, folder: RunFolder | None = None) -> None:
        if path and not folder:
            folder = self._resources.enter_context(contextlib.closing(RunFolder(path, new=True)))
            folder.write_config(self._plan)
        self.run_dir, self._folder = path, folder
        frequency = self._plan.run.checkpoint_freq if folder else 0
        self._checkpoints = Checkpoints(self._save_in_place, frequency)

    @property
    def steps(self) -> int:
        """Env steps taken so far, over all envs."""
        return self._loop.collector.steps

    @property
    def learned_steps(self) -> int:
        """Those of whole cycles. It is less than `steps` only after a stop within a rollout."""
        return self._loop.collector.learned_steps

    @property
    def planned_steps(self) -> int | None:
        """The length of the run: the preset's, or the `steps` setting."""
        return self._plan.run.steps

    @property
    def policy(self) -> Policy:
        """The policy as it is now. Further training does not change it."""
        collector = self._loop.collector
        weights = unpack(collector.actor.policy_shapes, collector.summary.policy())
        env = without_text(self._plan.env.to_dict())
        origin = {"algorithm": self.algorithm.name(), "env": env, "steps": self.steps}
        return Policy(collector.actor, weights, origin)

    def value(self, observation: Any, *, action_mask: Any = None) -> Any:
        """The estimated discounted return from one raw observation, or from each of a batch.

        A recurrent agent takes each as the first of an episode. Only DQN's value needs the mask.
        """
        collector = self._loop.collector
        task = collector.task
        leaves, single = as_batch(task.observations, observation)
        if action_mask is not None or (task.masked and collector.actor.values_by_mask):
            leaves, _ = as_inputs(collector.actor, observation, action_mask)
        elif task.masked:
            leaves += (np.ones((len(leaves[0]), *task.inputs.shapes[-1])),)
        leaves = tuple(map(np.asarray, leaves, task.inputs.learner_dtypes))
        values = learner.value(collector.task, collector.traced_algorithm, collector.state, leaves)
        return float(np.asarray(values)[0]) if single else np.array(values)

    def learn(self, steps: int | None = None, callbacks: Callbacks = ()) -> Self:
        """Train for `steps` more env steps, or to the planned length.

        Steps are taken in whole cycles of `n_envs` times `n_steps` or `train_freq`. What one call
        takes beyond its share counts toward the next, so ten calls of 100 equal one of 1,000.
        A callback is a `Callback` or a function of a `Report`, and stops by returning False.
        """
        for error in learn_together([self], steps, [callbacks]).values():
            raise error
        return self

    def _turns(self, steps: int | None, callbacks: Callbacks) -> Generator[None, None, None]:
        """`learn`, with a pause after each report."""
        self._require_open()
        group = Group(self._infos if self._plan.run.log_infos else None, callbacks)
        if group.needs_evaluation and not self._evaluate:
            if self._plan.run.eval_freq == 0:
                raise ConfigError("these callbacks need evaluations, but eval_freq is 0.")
            self._evaluate = self.evaluator()
        collector, completed = self._loop.collector, False
        group.agent = self
        self._extend(steps)
        with contextlib.ExitStack() as ending:
            ending.callback(lambda: self._end(completed=completed))
            self._begin()
            group.on_start()
            ending.callback(group.on_end)
            completed = (yield from self._train(group)) and not collector.interrupted

    def _extend(self, steps: int | None) -> None:
        """Raise the number of steps asked for, and the planned length if they pass it."""
        run = self._plan.run
        if steps is not None:
            self._requested += checked("steps", steps, Natural)
        elif run.steps is None or run.steps <= min(self._requested, self.learned_steps):
            reason = "these settings have no length" if run.steps is None else "the run is complete"
            raise ConfigError(f"{reason}, so learn needs a number of steps.")
        else:
            self._requested = run.steps
        if self._requested > (run.steps or 0):
            self._plan = self._plan.with_settings(steps=self._requested)

    def _begin(self) -> None:
        self._learning = True
        if self._folder:
            self._folder.begin(self._plan, self._history, self.learned_steps)
            if self._checkpoints.frequency != 0 and not runs.checkpoints(self._folder.path):
                self._checkpoints.write()

    def _train(self, group: Group) -> Generator[None, None, bool]:
        """Whether nothing asked to stop."""
        run, before = self._plan.run, self.learned_steps
        frequencies = [run.steps_between_rows, self._checkpoints.frequency or 0, *group.frequencies]
        frequencies += [run.steps_between_evaluations] * bool(self._evaluate)
        on_step = group.on_step if group.watches_steps else None
        reports = self._loop.reports(self._requested, run.steps or 1, frequencies, on_step)
        with contextlib.closing(reports):
            for report in reports:
                try:
                    report = self._with_evaluation(report, before)
                    go_on = group.on_report(report)
                finally:
                    if self._folder:
                        self._folder.record(report, self.learned_steps, run.steps_between_rows)
                if not go_on or (self.run_dir and runs.asked_to_stop(self.run_dir)):
                    return False
                if not report.last:
                    self._checkpoints.after_report(before, before := self.learned_steps)
                    yield
        return True

    def _with_evaluation(self, report: Report, before: int) -> Report:
        frequency, result = self._plan.run.steps_between_evaluations, None
        due = crossed(before, self.learned_steps, frequency)
        if self._evaluate and (due or self.learned_steps >= report.target):
            result = self._evaluate(policy := self.policy)
            self._history.add(report.steps, result)
            if self._folder:
                self._folder.save_evaluated(policy, result.mean, self._history)
        since_best = self._history.since_best
        return dataclasses.replace(report, evaluation=result, evaluations_since_best=since_best)

    def _end(self, *, completed: bool) -> None:
        self._requested, self._learning = min(self._requested, self.steps), False
        if self._folder and self.steps and self._loop.healthy:
            self._folder.save_policy(self.policy)
            self._checkpoints.after_learning(completed=completed)

    def evaluator(self, env: Any = None, episodes: int | None = None) -> Evaluator:
        """A function that scores a policy as the run's evaluations do, until the agent closes."""
        plan = self._plan
        config = plan.eval_env or plan.env if env is None else EnvConfig.of(env)
        evaluator = Evaluator(plan, config, episodes or plan.run.eval_episodes, self.policy)
        self._resources.callback(evaluator.close)
        return evaluator

    def log(self, key: str, values: Any, *, at_once: bool = False) -> None:
        """Add a number, or several, to the logs. A row holds the mean since the row before.

        With `at_once`, the current report gets a row whether or not one is due.
        """
        numbers = np.asarray(values)
        if not isinstance(key, str) or key.startswith("time/") or numbers.dtype.kind not in "biuf":
            raise ConfigError(
                f"log takes a key outside 'time/' and numbers, not {key!r} and {values!r}."
            )
        if self._folder and numbers.size:
            self._folder.note(key, float(numbers.sum(dtype=float)), numbers.size, at_once=at_once)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write all that `resume` needs, to a new folder or one that this agent wrote last."""
        self._require_open()
        if not self._loop.settled:
            raise CheckpointError("training was cut off within a cycle, so it cannot be saved.")
        if not (self._loop.healthy and self._loop.collector.is_finite()):
            raise self._loop.collector.diverged()
        path = Path(folder).resolve()
        if self.run_dir and path == self.run_dir.resolve():
            (self._checkpoints.request if self._learning else self._checkpoints.write)()
            return
        ours = path in self._copies and runs.checkpoints(path)[-1:] == [self._copies[path]]
        with contextlib.closing(RunFolder(Path(folder), new=not ours)) as copy:
            if ours and runs.read_progress(path):
                raise runs.in_use(path)
            self._copies[path] = self._save_in(copy).resolve()
            copy.save_policy(self.policy)

    def _save_in_place(self) -> None:
        """A state that is not whole and finite never replaces a good checkpoint."""
        if self._folder and self._loop.settled and self._loop.collector.is_finite():
            self._save_in(self._folder)

    def _save_in(self, folder: RunFolder) -> Path:
        collector = self._loop.collector
        notes = {
            "facts": saved_run.fixed_facts(self._plan),
            "requested": min(self._requested, self.steps),
            "collector": collector.notes(),
            "loop": self._loop.notes(),
            "evaluations": self._history.arrays(),
        }
        folder.write_config(self._plan)
        keep = self._plan.run.keep_checkpoints
        return folder.save_checkpoint(self.learned_steps, collector.arrays(), notes, keep)

    def _restore(self, checkpoint: CheckpointFile, folder: RunFolder | None) -> None:
        collector, notes = self._loop.collector, checkpoint.notes
        collector.restore(checkpoint.fill(collector.arrays()), notes["collector"])
        self._loop.restore(notes["loop"])
        self._requested = min(notes["requested"], self.steps)
        self._history = History(notes["evaluations"])
        if folder:
            folder.restore(notes)

    def _require_open(self) -> None:
        if self._closed:
            raise ConfigError("this agent is closed. Its policy and values can still be read.")

    def close(self) -> None:
        """Close the envs and the files."""
        self._closed = True
        with self._resources:
            self._checkpoints.catch_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def learn_together(
    agents: Sequence[Agent], steps: int | None = None, callbacks: Sequence[Callbacks] = ()
) -> dict[Agent, DivergedError]:
    """`learn` for each, in turns. Those on a compiled env that share a program run as one.

    All must have the same length and frequencies. The result holds those that diverged.
    """
    collectors = [agent._loop.collector for agent in agents]
    convoy = Convoy([each for each in collectors if isinstance(each, CompiledCollector)])
    turns = {x: x._turns(steps, own) for x, own in itertools.zip_longest(agents, callbacks)}
    diverged = {}
    for agent in agents:
        if agent._learning:
            raise ConfigError("learn cannot be called from one of its own callbacks.")
        agent._loop.collector.interrupted = False

    def interrupt() -> None:
        for collector in collectors:
            collector.interrupt()

    with signals_deferred(interrupt), contextlib.ExitStack() as ending:
        ending.enter_context(convoy.travelling())
        for turn in turns.values():
            ending.callback(turn.close)
        while turns:
            for agent, turn in list(turns.items()):
                try:
                    next(turn)
                    continue
                except StopIteration:
                    pass
                except DivergedError as error:
                    diverged[agent] = error
                del turns[agent]
                convoy.leave(agent._loop.collector)
    return diverged
