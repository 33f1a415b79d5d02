"""The agent: an algorithm, its envs and all that it has learned."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium.vector import VectorEnv

from canter.algorithms.interface import Algorithm
from canter.algorithms.off_policy import OffPolicy
from canter.compiled.classic_control import twin_of
from canter.envs.build import Recipe
from canter.envs.config import EnvConfig, without_text
from canter.envs.goals import Goals
from canter.envs.vector.interface import Envs
from canter.envs.vector.make import open_envs, release
from canter.errors import ConfigError
from canter.evaluation import Evaluation, run_policy
from canter.networks.weights import unpack
from canter.policy import Policy, as_batch, as_inputs
from canter.replay.buffer import size_in_bytes
from canter.runs import require_unused
from canter.seeds import global_generators_preserved
from canter.settings import Natural, checked
from canter.training import learner
from canter.training.collector import Collector
from canter.training.compiled import CompiledCollector
from canter.training.host import HostCollector
from canter.training.loop import Loop, Report, crossed
from canter.training.plan import make_plan, uses_hindsight
from canter.training.run_folder import RunFolder
from canter.training.runtime import find_device, has_room, prepare_jax
from canter.training.staged import Staged

_log = logging.getLogger("canter")
_MIN_DEFAULT_EVAL_FREQ = 10_000

Callback = Callable[[Report], bool | None]


class Agent:
    """Trains a policy on an env.

    Args:
        algorithm: A name, which takes the env's preset, or settings such as `PPO(n_steps=32)`.
        env: An id, `module:Id`, a class, a factory, an `EnvConfig`, an env or a vector env.
        n_envs: Envs stepped side by side.
        seed: The root of all randomness.
        backend: `serial`, `process`, `compiled` or `auto`.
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
        self.run_dir = None if run_dir is None else Path(run_dir)
        if self.run_dir:
            require_unused(self.run_dir)
        optional = {"n_envs": n_envs, "seed": seed, "normalize": normalize}
        settings |= {name: value for name, value in optional.items() if value is not None}
        settings |= {"backend": backend, "device": device}
        prepare_jax()
        self._plan = make_plan(algorithm, env, settings)
        self.algorithm, self.preset = self._plan.algorithm, self._plan.preset
        self.n_envs, self.seed = self._plan.run.n_envs, self._plan.run.seed or 0
        self._requested = 0
        self._closed = False
        with contextlib.ExitStack() as resources:
            self._loop = Loop(self._open_collector(resources))
            self._eval_envs = self._open_eval_envs(eval_env, resources)
            self._folder = RunFolder(self.run_dir, self._plan) if self.run_dir else None
            if self._folder:
                resources.callback(self._folder.close)
            self._resources = resources.pop_all()

    def _open_collector(self, resources: contextlib.ExitStack) -> Collector:
        plan, run = self._plan, self._plan.run
        device = find_device(run.device, compiled=plan.compiled is not None)
        rewards = run.normalize.rewards
        state = learner.start(plan.task, plan.algorithm, self.seed, normalize_rewards=rewards)
        replay = state.learned.stored if isinstance(plan.algorithm, OffPolicy) else None
        roomy = has_room(device, size_in_bytes(replay))
        if plan.compiled:
            if not roomy:
                _log.warning("Training on the CPU, since replay would not fit on the %s.", device)
                device = find_device("cpu", compiled=True)
            self.backend = "compiled"
            self._plan = dataclasses.replace(plan, run=dataclasses.replace(run, backend="compiled"))
            if run.backend == "auto" and twin_of(plan.env.name):
                _log.warning(
                    "Training on canter's compiled copy of %s; evaluations use Gymnasium's. "
                    "Set the backend to 'serial' to train on that too.",
                    plan.env.name,
                )
            return CompiledCollector(
                plan.task, plan.algorithm, state, device, plan.compiled, self.seed
            )
        goals = resources.enter_context(Goals(plan.env)) if uses_hindsight(plan.algorithm) else None
        staged = Staged(plan.algorithm, goals) if goals or not roomy else None
        envs = open_envs(Recipe(plan.env), run.n_envs, run.placement, total_steps=run.steps)
        resources.callback(release, envs, plan.env)
        self.backend = envs.backend
        return HostCollector(plan.task, plan.algorithm, state, device, envs, self.seed, staged)

    def _open_eval_envs(self, eval_env: Any, resources: contextlib.ExitStack) -> Envs | None:
        run = self._plan.run
        if run.eval_freq == 0 or not (self.run_dir or run.eval_freq or eval_env is not None):
            return None
        config = self._plan.env if eval_env is None else EnvConfig.of(eval_env)
        if config.is_instance and config.id.unwrapped is getattr(
            self._plan.env.id, "unwrapped", None
        ):
            advice = "evaluation needs an env of its own: pass eval_env, or a factory as the env"
            if run.eval_freq or eval_env is not None:
                raise ConfigError(f"{advice}.")
            _log.warning("This run has no evaluations and no best policy, since %s.", advice)
            return None
        recipe = Recipe(config, evaluation=True)
        with global_generators_preserved():
            if config.is_instance:
                count = config.id.num_envs if isinstance(config.id, VectorEnv) else 1
                envs = open_envs(recipe, count)
            else:
                count = run.eval_episodes if self._plan.compiled else self.n_envs
                count = min(run.eval_episodes, count, 32)
                envs = open_envs(recipe, count, run.placement, episodes=10 * run.eval_episodes)
        resources.callback(release, envs, config)
        self.policy.check_fits(envs.observation_layout, envs.action_layout, config.name)
        return envs

    @property
    def steps(self) -> int:
        """Env steps taken so far, over all envs."""
        return self._loop.collector.steps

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

    def learn(
        self, steps: int | None = None, callbacks: Callback | Iterable[Callback] = ()
    ) -> Self:
        """Train for `steps` more env steps, or to the planned length.

        Steps are taken in whole cycles of `n_envs` times `n_steps` or `train_freq`. What one call
        takes beyond its share counts toward the next, so ten calls of 100 equal one of 1,000.
        Each callback is called with each `Report`, and stops the training by returning False.
        """
        if self._closed:
            raise ConfigError("this agent is closed. Its policy and values can still be read.")
        callbacks = [callbacks] if callable(callbacks) else list(callbacks or ())
        self._extend(steps)
        run, before = self._plan.run, self.steps
        horizon = run.steps or 1
        log_freq = run.log_freq or max(1, horizon // 100)
        eval_freq = run.eval_freq or max(horizon // 10, _MIN_DEFAULT_EVAL_FREQ)
        frequencies = [log_freq, eval_freq if self._eval_envs else 0]
        reports = self._loop.reports(self._requested, horizon, frequencies)
        try:
            with contextlib.closing(reports):
                for report in reports:
                    if self._eval_envs and (
                        report.last or crossed(before, report.steps, eval_freq)
                    ):
                        report = dataclasses.replace(
                            report, evaluation=self._evaluate(self._eval_envs)
                        )
                    before = report.steps
                    if self._folder:
                        self._folder.record(report, log_freq)
                    answers = [callback(report) for callback in callbacks]
                    if any(answer is not None and not answer for answer in answers):
                        break
        finally:
            self._requested = min(self._requested, self.steps)
            if self._folder and self.steps and self._loop.healthy:
                self._folder.save_policy(self.policy)
        return self

    def _extend(self, steps: int | None) -> None:
        """Raise the number of steps asked for, and the planned length if they pass it."""
        run = self._plan.run
        if steps is not None:
            self._requested += checked("steps", steps, Natural)
        elif run.steps is None or run.steps <= self._requested:
            reason = "these settings have no length" if run.steps is None else "the run is complete"
            raise ConfigError(f"{reason}, so learn needs a number of steps.")
        else:
            self._requested = run.steps
        if self._requested > (run.steps or 0):
            run = dataclasses.replace(run, steps=self._requested)
            self._plan = dataclasses.replace(self._plan, run=run)
            if self._folder:
                self._folder.write_config(self._plan)

    def _evaluate(self, envs: Envs) -> Evaluation:
        """On the same episodes each time, so that scores can be compared."""
        policy = self.policy
        with global_generators_preserved():
            result = run_policy(envs, policy, self._plan.run.eval_episodes, self.seed)
        if self._folder:
            self._folder.save_evaluated(policy, self.steps, result)
        return result

    def close(self) -> None:
        """Close the envs and the files."""
        self._closed = True
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
