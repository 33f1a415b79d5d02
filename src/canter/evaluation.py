"""Scoring a policy on whole episodes of raw reward."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from canter.acting import function_actor, policy_actor
from canter.arrays import Leaves
from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
from canter.envs.inspection import Inspector
from canter.envs.monitor import SUCCESS, Episode, success_rate
from canter.envs.vector.interface import Envs
from canter.envs.vector.layout import open_envs
from canter.envs.vector.make import release
from canter.envs.vector.masks import MaskedEnvs
from canter.envs.vector.member import Start
from canter.envs.vector.placement import Job, Placement
from canter.episodes import DEFAULT_MAX_STEPS, Episodes, Situation
from canter.errors import ConfigError, brief
from canter.policy import Policy
from canter.seeds import Stream, env_seeds, fresh_seed, generator
from canter.settings import Count, Natural, checked
from canter.tables import show_number

MAX_EPISODES = 10_000_000
_DEFAULT_ENVS = 10
_WORTH_A_PROCESS = 1e-3
"""Seconds a step, from which copies that each need a process play side by side."""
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
        text = f"{show_number(self.mean)} ± {show_number(self.std, beside=self.mean)}"
        text += f" over {count} episode{'s' * (count > 1)}"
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
    timeout: float | None = None,
    options: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None = None,
) -> Evaluation:
    """Run whole episodes and report their raw returns.

    Each episode has a seed of its own and runs to its end, so the result does not depend on how
    many run side by side, and short episodes are not favoured. Where a seed does not fix the
    episode, as when each reset takes the next item of a data set, one fresh copy plays them all.

    Args:
        policy: A `Policy`, or a function from one observation to one action.
        env: Anything that `Agent` takes. An `EnvConfig`'s `eval_kwargs` apply.
        episodes: How many.
        seed: Fixes the episodes. None of them is a training episode of any run.
        deterministic: If false, a `Policy` samples its actions.
        max_steps: Cut an episode short here. By default the env's time limit, or else 10,000.
        n_envs: Episodes run side by side. By default up to 10. With 1, no other copy is built.
        backend: As in `make_vec`.
        timeout: Likewise.
        options: For the env's `reset`: one dict for all episodes, or a list with one for each.
    """
    if not callable(policy):
        raise ConfigError(f"evaluate takes a policy, such as agent.policy, not {policy!r}.")
    episodes = checked("episodes", episodes, Count)
    if episodes > MAX_EPISODES:
        raise ConfigError(f"episodes cannot be {episodes:,}: the limit is {MAX_EPISODES:,}.")
    seed = fresh_seed() if seed is None else checked("seed", seed, Natural)
    max_steps = checked("max_steps", max_steps, Count | None)
    config, n_envs = EnvConfig.of(env), checked("n_envs", n_envs, Count | None)
    starts = episode_starts(seed, episodes, options)
    masks = not isinstance(policy, Policy) or policy.masked
    placement = Placement(backend, timeout=timeout)  # type: ignore[arg-type]
    with Inspector(Recipe(config, True, seed), placement, masks=masks) as inspector:
        if not config.is_instance:
            wanted = min(episodes, n_envs or _DEFAULT_ENVS)
            n_envs = 1 if wanted == 1 or inspector.shares_state else width(inspector, wanted)
        limit = None if n_envs == 1 or config.is_instance else inspector.traits.time_limit
        envs = open_envs(inspector, n_envs, Job(limit and episodes * limit))
    try:
        if not isinstance(policy, Policy):
            return run_episodes(envs, function_actor(policy, envs), starts, max_steps)
        policy.check_fits(envs.observation_layout, envs.action_layout, config.name)
        rng = None if deterministic else generator(seed, Stream.EVALUATION_ACTIONS)
        return run_policy(envs, policy, starts, max_steps, rng)
    finally:
        release(envs, config)


def width(inspector: Inspector, wanted: int) -> int:
    """How many copies may play episodes side by side, with the result that one would give."""
    trial = inspector.inspect(wanted).trial
    if trial is None or trial.unseeded:
        return 1
    return 1 if trial.conflict and trial.step_seconds < _WORTH_A_PROCESS else wanted


def episode_starts(seed: int, episodes: int, options: Any = None) -> list[Start]:
    each = [options] * episodes if isinstance(options, Mapping | None) else options
    if not (isinstance(each, list | tuple) and all(isinstance(x, Mapping | None) for x in each)):
        raise ConfigError(
            f"options cannot be {brief(options)}. Give a dict, or a list of one per episode."
        )
    if len(each) != episodes:
        raise ConfigError(
            f"options has {len(each)} entries for {episodes} episodes. Give one dict for all, "
            f"or set episodes={len(each)}."
        )
    return list(map(Start, env_seeds(seed, Stream.EVALUATION_ENVS, episodes), each))


def run_policy(
    envs: Envs,
    policy: Policy,
    starts: Sequence[Start],
    max_steps: int | None = None,
    rng: np.random.Generator | None = None,
) -> Evaluation:
    stepped = MaskedEnvs(envs) if policy.masked else envs
    return run_episodes(stepped, policy_actor(policy, rng), starts, max_steps)


def run_episodes(
    envs: Envs,
    act: Callable[[Situation], Leaves],
    starts: Sequence[Start],
    max_steps: int | None = None,
) -> Evaluation:
    cap = max_steps or envs.time_limit or DEFAULT_MAX_STEPS
    episodes, capped = Episodes(starts, cap).results(envs, act)
    if capped and max_steps is None:
        _log.warning("%d of %d episodes had not ended after %d steps.", capped, len(starts), cap)
    return Evaluation.of(episodes, capped)
