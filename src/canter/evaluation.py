"""Scoring a policy on whole episodes of raw reward."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from canter.acting import action_leaves, call_on_batch
from canter.arrays import Leaves
from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
from canter.envs.monitor import SUCCESS, Episode, success_rate
from canter.envs.vector.interface import Envs
from canter.envs.vector.make import Placement, open_envs, release
from canter.envs.vector.masks import MaskedEnvs
from canter.errors import ConfigError
from canter.policy import Policy
from canter.seeds import Stream, env_seeds, fresh_seed, generator
from canter.settings import Count, Natural, checked

DEFAULT_MAX_STEPS = 10_000
"""The cap on an episode of an env that has no time limit."""
MAX_EPISODES = 10_000_000
_DEFAULT_ENVS = 10
_log = logging.getLogger("canter")


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    returns: np.ndarray
    """The raw return of each episode."""
    lengths: np.ndarray
    successes: np.ndarray
    """Each episode's last `is_success` as 1 or 0, or NaN where the env gave none."""
    success_rate: float | None
    """None if the env never reports success."""
    capped: int
    """How many episodes were cut short by the step cap."""

    @classmethod
    def of(cls, episodes: Sequence[Episode], capped: int = 0) -> "Evaluation":
        successes = [episode.info.get(SUCCESS) for episode in episodes]
        return cls(
            returns=np.array([episode.score for episode in episodes], float),
            lengths=np.array([episode.length for episode in episodes], np.int64),
            successes=np.array([np.nan if x is None else bool(x) for x in successes], float),
            success_rate=success_rate(episodes),
            capped=capped,
        )

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __str__(self) -> str:
        count = len(self.returns)
        text = f"{self.mean:.2f} ± {self.std:.2f} over {count} episode{'s' * (count > 1)}"
        if self.success_rate is not None:
            text += f", success {self.success_rate:.0%}"
        return f"{text}, {self.capped} cut short by the step cap" if self.capped else text


def evaluate(
    policy: Policy | Callable[[Any], Any],
    env: Any,
    episodes: int = 10,
    *,
    seed: int | None = None,
    deterministic: bool = True,
    max_steps: int | None = None,
    n_envs: int | None = None,
    backend: str = "auto",
) -> Evaluation:
    """Run whole episodes and report their raw returns.

    Each episode has a seed of its own and runs to its end, so the result does not depend on how
    many run side by side, and short episodes are not favoured.

    Args:
        policy: A `Policy`, or a function from one observation to one action.
        env: Anything that `Agent` takes. An `EnvConfig`'s `eval_kwargs` apply.
        episodes: How many.
        seed: Fixes the episodes. None of them is a training episode of any run.
        deterministic: If false, a `Policy` samples its actions.
        max_steps: Cut an episode short here. By default the env's time limit, or else 10,000.
        n_envs: Episodes run side by side. By default up to 10.
        backend: As in `make_vec`.
    """
    if not callable(policy):
        raise ConfigError(f"evaluate takes a policy, such as agent.policy, not {policy!r}.")
    episodes = checked("episodes", episodes, Count)
    if episodes > MAX_EPISODES:
        raise ConfigError(f"episodes cannot be {episodes:,}: the limit is {MAX_EPISODES:,}.")
    seed = fresh_seed() if seed is None else checked("seed", seed, Natural)
    max_steps = checked("max_steps", max_steps, Count | None)
    config, n_envs = EnvConfig.of(env), checked("n_envs", n_envs, Count | None)
    if not config.is_instance:
        n_envs = min(episodes, n_envs or _DEFAULT_ENVS)
    placement = Placement(backend)  # type: ignore[arg-type]
    envs = open_envs(Recipe(config, evaluation=True), n_envs, placement, episodes=episodes)

    def act_one_by_one(observation: Leaves, memory: None) -> tuple[Leaves, None]:
        answers = call_on_batch(policy, envs.observation_layout, observation, batched=False)
        return action_leaves(envs.action_layout, answers, envs.num_envs, batched=False), None

    try:
        if not isinstance(policy, Policy):
            return _run_episodes(envs, act_one_by_one, episodes, seed, max_steps)
        policy.check_fits(envs.observation_layout, envs.action_layout, config.name)
        rng = None if deterministic else generator(seed, Stream.EVALUATION_ACTIONS)
        return run_policy(envs, policy, episodes, seed, max_steps, rng)
    finally:
        release(envs, config)


def run_policy(
    envs: Envs,
    policy: Policy,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    rng: np.random.Generator | None = None,
) -> Evaluation:
    act = functools.partial(policy.act, rng=rng)
    return _run_episodes(
        MaskedEnvs(envs) if policy.masked else envs, act, episodes, seed, max_steps
    )


def _run_episodes(
    envs: Envs,
    act: Callable[[Leaves, Any], tuple[Leaves, Any]],
    episodes: int,
    seed: int,
    max_steps: int | None = None,
) -> Evaluation:
    n_envs, cap = envs.num_envs, max_steps or envs.time_limit or DEFAULT_MAX_STEPS
    seeds = env_seeds(seed, Stream.EVALUATION_ENVS, episodes)
    results: list[Episode] = []
    capped = 0
    for first in range(0, episodes, n_envs):
        wave, unfinished = run_wave(envs, act, seeds[first : first + n_envs], cap)
        results += wave
        capped += unfinished
    if capped and max_steps is None:
        _log.warning("%d of %d episodes had not ended after %d steps.", capped, episodes, cap)
    return Evaluation.of(results, capped)


def run_wave(
    envs: Envs, act: Callable[[Leaves, Any], tuple[Leaves, Any]], seeds: Sequence[int], cap: int
) -> tuple[list[Episode], int]:
    """One episode for each seed, and how many met the cap. An env that is done rests."""
    wanted, spare = range(len(seeds)), range(len(seeds), envs.num_envs)
    observation, memory = envs.restart([*seeds, *[seeds[0]] * len(spare)]), None
    envs.rest(spare)
    finished: dict[int, Episode] = {}
    for _ in range(cap):
        action, memory = act(observation, memory)
        step = envs.advance(action)
        observation = step.observation
        if step.episodes:
            finished = {e.env: e for e in step.episodes if e.env in wanted} | finished
            if len(finished) == len(wanted):
                break
            envs.rest([*finished, *spare])
    scores = envs.scores_so_far()
    episodes = [finished.get(env) or Episode(env, scores[env], cap, {}) for env in wanted]
    return episodes, len(wanted) - len(finished)
