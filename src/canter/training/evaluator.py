"""Evaluations in the course of a run."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
from canter.envs.vector.make import AUTO, Placement, open_envs, release
from canter.evaluation import Evaluation, run_policy
from canter.files import replacing
from canter.policy import Policy
from canter.seeds import global_generators_preserved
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
    """Scores policies on envs of its own, with the same episodes each time."""

    def __init__(
        self, config: EnvConfig, episodes: int, seed: int, width: int, placement: Placement = AUTO
    ) -> None:
        """At most `width` episodes run side by side."""
        self._config, self._episodes, self._seed = config, episodes, seed
        recipe = Recipe(config, evaluation=True)
        with global_generators_preserved():
            if config.is_instance:
                count = config.id.num_envs if isinstance(config.id, VectorEnv) else 1
                self._envs = open_envs(recipe, count)
            else:
                count = min(episodes, width, _MOST_ENVS)
                self._envs = open_envs(recipe, count, placement, episodes=10 * episodes)

    def check(self, policy: Policy) -> None:
        envs = self._envs
        policy.check_fits(envs.observation_layout, envs.action_layout, self._config.name)

    def __call__(self, policy: Policy, seed: int | None = None) -> Evaluation:
        """Another `seed` gives other episodes."""
        with global_generators_preserved():
            seed = self._seed if seed is None else seed
            return run_policy(self._envs, policy, self._episodes, seed)

    def close(self) -> None:
        release(self._envs, self._config)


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
