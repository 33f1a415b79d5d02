"""The agent: an algorithm, its envs and all that it has learned."""

import contextlib
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from canter import runs
from canter.algorithms.interface import Algorithm
from canter.errors import ConfigError, DivergedError
from canter.networks.preprocessor import without_offsets
from canter.policy import Policy, as_batch, as_inputs
from canter.settings import Natural, checked
from canter.signals import signals_deferred
from canter.training import learner, saved_run, transfer
from canter.training.callbacks import Callbacks
from canter.training.checkpoints import restore
from canter.training.compiled import CompiledCollector
from canter.training.convoy import Convoy
from canter.training.env_handle import TrainingEnvs
from canter.training.evaluator import Evaluator
from canter.training.forks import refuse_a_fork
from canter.training.plan import Plan, make_plan
from canter.training.run import Run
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
        start_from: A policy whose network, weights and statistics the agent begins with.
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
        start_from: Policy | None = None,
        **settings: Any,
    ) -> None:
        folder = None if run_dir is None else runs.unused_folder(run_dir)
        optional = {"n_envs": n_envs, "seed": seed, "normalize": normalize}
        settings |= {name: value for name, value in optional.items() if value is not None}
        settings |= {"backend": backend, "device": device}
        prepare_jax()
        with contextlib.ExitStack() as resources:
            options: Any = {"resources": resources, "has_folder": folder is not None}
            plan = make_plan(algorithm, env, settings, eval_env, start_from, **options)
            run = Run(plan, resources, has_folder=folder is not None)
            if start_from:
                transfer.start_from(run.collector, start_from, plan.run.seed or 0)
            self._adopt(run, folder)
        if start_from:
            run.checkpoints.write()  # A folder with only a config would resume from new weights.

    @classmethod
    def resume(
        cls,
        folder: str | os.PathLike[str],
        env: Any = None,
        *,
        eval_env: Any = None,
        run_dir: str | os.PathLike[str] | None = _IN_PLACE,
        trust: bool = False,
        **settings: Any,
    ) -> Self:
        """The run in `folder`, as it was at its newest checkpoint.

        Args:
            folder: A run folder, or one that `save` wrote.
            env: In place of the saved env. It is needed if that was a Python object.
            eval_env: Likewise.
            run_dir: A new folder to go on in, or None to write nothing. By default `folder`.
            trust: Let the folder's config name any class or function.
            **settings: Changes, such as `steps` for a new total, or your own `encoder`.
        """
        saved_run.require_run(Path(folder))
        source, agent = Path(folder).absolute(), cls.__new__(cls)
        run_dir = source if run_dir is _IN_PLACE else run_dir
        target = None if run_dir is None else Path(run_dir).absolute()
        prepare_jax()
        with contextlib.ExitStack() as resources:
            own = None
            if target and target.resolve() == source.resolve():
                own = resources.enter_context(contextlib.closing(RunFolder(target, new=False)))
            elif target:
                runs.require_unused(target)
            checkpoint = saved_run.newest_checkpoint(source)
            masked = checkpoint and checkpoint.notes["facts"]["action_masks"]
            options: Any = {"resources": resources, "has_folder": bool(target), "masked": masked}
            plan = saved_run.saved_plan(source, env, eval_env, settings, trust=trust, **options)
            if checkpoint:
                saved_run.require_same_facts(checkpoint, saved_run.fixed_facts(plan))
            run = Run(plan, resources, has_folder=target is not None)
            if checkpoint:
                restore(run, checkpoint, own)
            agent._adopt(run, target, own)
        return agent

    @classmethod
    def from_plan(cls, plan: Plan, resources: contextlib.ExitStack) -> Self:
        """An agent without a folder, for a plan that was made with those `resources`."""
        agent = cls.__new__(cls)
        agent._adopt(Run(plan, resources, has_folder=False), None)
        return agent

    def _adopt(self, run: Run, path: Path | None, folder: RunFolder | None = None) -> None:
        """The folder is made last, so that bad settings leave none."""
        if path and not folder:
            folder = run.resources.enter_context(contextlib.closing(RunFolder(path, new=True)))
            folder.begin(run.plan, run.history, run.collector.learned_steps)
        run.keep_in(folder)
        self._run, self.run_dir, plan = run, path, run.plan
        self.algorithm, self.env, self.preset = plan.algorithm, plan.env, plan.preset
        self.n_envs, self.seed = plan.run.n_envs, plan.run.seed or 0
        self.backend, self.device = run.collector.backend, run.collector.device
        self.envs = TrainingEnvs(run.collector.envs, self.n_envs)
        """The training envs, with `call`, `get_attr` and `set_attr`."""

    @property
    def steps(self) -> int:
        """Env steps taken so far, over all envs."""
        return self._run.collector.steps

    @property
    def learned_steps(self) -> int:
        """Those of whole cycles. It is less than `steps` only after a stop within a rollout."""
        return self._run.collector.learned_steps

    @property
    def saved_steps(self) -> int | None:
        """Those of the checkpoint that the run folder would resume from, if there is one."""
        return self._run.folder.saved_steps if self._run.folder else None

    @property
    def planned_steps(self) -> int | None:
        """The length of the run: the preset's, or the `steps` setting."""
        return self._run.plan.run.steps

    @planned_steps.setter
    def planned_steps(self, steps: int | None) -> None:
        self._run.plan = self._run.plan.with_settings(steps=steps)

    @property
    def policy(self) -> Policy:
        """The policy as it is now. Further training does not change it."""
        return self._run.policy

    def value(self, observation: Any, *, action_mask: Any = None) -> Any:
        """The estimated discounted return from one raw observation, or from each of a batch.

        A recurrent agent takes each as the first of an episode. Only DQN's value needs the mask.
        """
        collector = self._run.collector
        task = collector.task
        leaves, single = as_batch(task.observations, observation)
        if action_mask is not None or (task.masked and collector.actor.values_by_mask):
            leaves, _ = as_inputs(collector.actor, observation, action_mask)
        elif task.masked:
            leaves += (np.ones((len(leaves[0]), *task.inputs.shapes[-1])),)
        with np.errstate(over="ignore"):
            leaves = without_offsets(leaves, collector.offsets)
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

    def evaluator(self, env: Any = None, episodes: int | None = None) -> Evaluator:
        """A function that scores a policy as the run's evaluations do, until the agent closes.

        With `agent.envs` as the env, it builds no copy, and cuts the training episodes short.
        """
        return self._run.evaluator(env, episodes)

    def log(self, key: str, values: Any, *, at_once: bool = False) -> None:
        """Add a number, or several, to the logs. A row holds the mean since the row before.

        With `at_once`, the current report gets a row whether or not one is due.
        """
        numbers = np.asarray(values)
        if not isinstance(key, str) or key.startswith("time/") or numbers.dtype.kind not in "biuf":
            raise ConfigError(
                f"log takes a key outside 'time/' and numbers, not {key!r} and {values!r}."
            )
        if self._run.folder and numbers.size:
            self._run.folder.note(
                key, float(numbers.sum(dtype=float)), numbers.size, at_once=at_once
            )

    def freeze(self) -> Policy:
        """The policy with its critic, so that it has `value` too."""
        return transfer.freeze(self._run.collector, self.policy)

    def get_state(self, *, replay: bool = False) -> dict[str, np.ndarray]:
        """Copies of all that is learned, by name. Only `replay` hangs on the number of envs."""
        return transfer.get_state(self._run.collector, replay=replay)

    def set_state(
        self, arrays: Mapping[str, np.ndarray], *, steps: int | None = None, seed: int | None = None
    ) -> None:
        """Replace some or all of what `get_state` gives. Episodes restart.

        `steps` sets the count that schedules go by, down to a whole cycle. Give a new `seed` with
        it, or steps that are taken again will draw the same numbers again.
        """
        run = self._run
        run.require_open()
        if run.learning or (run.folder and self.steps):
            raise ConfigError("set_state cannot be used in a callback, or on a run that has logs.")
        steps = self.learned_steps if steps is None else checked("steps", steps, Natural)
        run.plan = run.plan.with_settings(seed=self.seed if seed is None else seed)
        self.seed = run.plan.run.seed or 0
        transfer.set_state(run.collector, arrays, steps, self.seed)
        run.requested = self.steps
        run.checkpoints.write()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write all that `resume` needs, to a new folder or one that this agent wrote last."""
        self._run.require_open()
        self._run.checkpoints.save(Path(folder))

    def close(self) -> None:
        """Close the envs and the files."""
        self._run.close()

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
    refuse_a_fork()
    collectors = [agent._run.collector for agent in agents]
    convoy = Convoy([each for each in collectors if isinstance(each, CompiledCollector)])
    turns = {x: x._run.turns(x, steps, own) for x, own in itertools.zip_longest(agents, callbacks)}
    diverged = {}
    for agent in agents:
        if agent._run.learning:
            raise ConfigError("learn cannot be called from one of its own callbacks.")
        agent._run.collector.interrupted = False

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
                convoy.leave(agent._run.collector)
    return diverged
