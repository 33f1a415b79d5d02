"""Evaluations in the course of a run."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canter.envs.config import EnvConfig
from canter.envs.inspection import Inspector
from canter.envs.vector.interface import Envs
from canter.envs.vector.layout import naming_the_purpose, open_envs
from canter.envs.vector.make import release
from canter.envs.vector.placement import Job
from canter.evaluation import Evaluation, episode_starts, run_policy, width
from canter.policy import Policy
from canter.storage.atomic import replacing
from canter.training.plan import Plan

_log = logging.getLogger("canter")
_MOST_ENVS = 32


class History:
    """A run's evaluations, under the names that SB3's evaluations.npz has."""

    def __init__(self, arrays: Mapping[str, np.ndarray] | None = None) -> None:
        self.columns: dict[str, list[Any]] = {
            name: list((arrays or {}).get(name, ()))
            for name in ("timesteps", "results", "ep_lengths", "successes")
        }
        self._means = [float(returns.mean()) for returns in self.columns["results"]]

    def add(self, steps: int, result: Evaluation) -> None:
        row = steps, result.returns.copy(), result.lengths.copy(), result.successes.copy()
        for column, value in zip(self.columns.values(), row, strict=True):
            column.append(value)
        self._means.append(result.mean)

    def clear(self) -> None:
        for column in (*self.columns.values(), self._means):
            column.clear()

    @property
    def since_best(self) -> int:
        return len(self._means) - 1 - int(np.argmax(self._means)) if self._means else 0

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.array(column) for name, column in self.columns.items() if column}

    def write(self, path: Path) -> None:
        arrays: dict[str, Any] = self.arrays()
        if not arrays:
            path.unlink(missing_ok=True)
            return
        if np.isnan(arrays["successes"]).all():
            del arrays["successes"]
        with replacing(path) as draft:
            np.savez(draft, **arrays)


class Evaluator:
    """Scores policies on envs of its own, with the same episodes each time.

    Where a seed does not fix an episode, that takes a fresh copy for each evaluation.
    """

    def __init__(self, source: Inspector | Envs, episodes: int, seed: int, most: int = 1) -> None:
        """At `most` that many episodes run side by side. Envs that are given are only borrowed."""
        self._episodes, self._seed, self._renews = episodes, seed, False
        self._closed = False
        self._inspector = source if isinstance(source, Inspector) else None
        if not isinstance(source, Inspector):
            self._envs = source
            return
        with source, naming_the_purpose(source, beside=True):
            self._count: int | None = None
            if not source.recipe.config.is_instance:
                wanted = min(episodes, most, _MOST_ENVS)
                trial = source.inspect(wanted + 1).trial
                self._count, self._renews = width(source, wanted), bool(trial and trial.unseeded)
            self._envs = self._open(source)

    def _open(self, inspector: Inspector) -> Envs:
        limit = inspector.traits.time_limit
        return open_envs(
            inspector, self._count, Job(limit and 10 * self._episodes * limit), beside=True
        )

    def check(self, policy: Policy) -> None:
        envs = self._envs
        policy.check_fits(envs.observation_layout, envs.action_layout, envs.env_name or "the env")

    def __call__(self, policy: Policy, seed: int | None = None) -> Evaluation:
        """Another `seed` gives other episodes."""
        used_up = self._renews and self._envs.resets
        if self._inspector and not self._closed and (used_up or self._envs.closed):
            self._envs.close()
            self._envs = self._open(self._inspector)
        starts = episode_starts(self._seed if seed is None else seed, self._episodes)
        return run_policy(self._envs, policy, starts)

    def close(self) -> None:
        self._closed = True
        if self._inspector:
            release(self._envs, self._inspector.recipe.config)


def evaluation_inspector(training: Inspector, config: EnvConfig) -> Inspector:
    """It knows what that of the training envs has found, if the two build the same env."""
    recipe = dataclasses.replace(training.recipe, config=config, evaluation=True)
    if config.is_instance:
        return Inspector(recipe)
    if recipe.builds_the_same_as(training.recipe):
        return training.sibling(recipe)
    return Inspector(recipe, training.placement, masks=training.masks)


NEEDS_OWN_ENV = "evaluation needs an env of its own: pass eval_env, or a factory as the env"


def shares_env(plan: Plan, config: EnvConfig) -> bool:
    return config.is_instance and config.id.unwrapped is getattr(plan.env.id, "unwrapped", None)


def wanted_from_the_start(plan: Plan, *, has_folder: bool) -> bool:
    """Whether a run is evaluated even if no callback asks for it."""
    if plan.run.eval_freq is not None or plan.eval_env is not None:
        return plan.run.eval_freq != 0
    if has_folder and shares_env(plan, plan.env):
        _log.warning("This run has no evaluations and no best policy, since %s.", NEEDS_OWN_ENV)
        return False
    return has_folder
