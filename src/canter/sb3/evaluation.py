"""SB3's `evaluate_policy`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from canter.acting import policy_actor
from canter.arrays import Leaves
from canter.envs.monitor import Episode
from canter.envs.vector.interface import checked_actions
from canter.envs.vector.masks import MaskedEnvs
from canter.episodes import Episodes, Situation
from canter.evaluation import Evaluation, episode_starts
from canter.policy import Policy
from canter.sb3.vec_env import VecEnv, as_vec_env
from canter.seeds import Stream, generator
from canter.settings import Count, checked

Watcher = Callable[[dict[str, Any], dict[str, Any]], Any]


def evaluate_policy(
    model: Any,
    env: Any,
    n_eval_episodes: int = 10,
    deterministic: bool = True,
    render: bool = False,
    callback: Watcher | None = None,
    reward_threshold: float | None = None,
    return_episode_rewards: bool = False,
    warn: bool = True,
) -> tuple[Any, Any]:
    """The mean and the standard deviation of raw returns, or else the returns and the lengths."""
    result = run_episodes(model, as_vec_env(env), n_eval_episodes, deterministic, render, callback)
    if reward_threshold is not None and not result.mean > reward_threshold:
        raise AssertionError(
            f"the mean reward, {result.mean:.2f}, is not above {reward_threshold}."
        )
    if return_episode_rewards:
        return result.returns.tolist(), result.lengths.tolist()
    return result.mean, result.std


def run_episodes(
    model: Any,
    env: VecEnv,
    count: int,
    deterministic: bool,
    render: bool,
    callback: Watcher | None = None,
) -> Evaluation:
    """The model's policy acts, unless something must see each step or choose its actions."""
    own = getattr(model.predict, "__module__", None) == "canter.sb3.models"
    if own and not (render or callback) and (deterministic or not model.exploration_rate):
        return _by_policy(model.policy, env, count, deterministic)
    vector, states = env.vector, None
    finished: dict[int, Episode] = {}
    layout, actions = vector.observation_layout, vector.action_layout

    def act(situation: Situation) -> Leaves:
        nonlocal states
        first = np.zeros(env.num_envs, bool) if situation.first is None else situation.first
        rows = np.where(situation.playing >= 0, np.arange(env.num_envs), situation.playing.argmax())
        chosen, states = model.predict(
            layout.join([leaf[rows] for leaf in situation.observation]),
            state=states,
            episode_start=first,
            deterministic=deterministic,
        )
        return checked_actions(actions, actions.split(chosen), env.num_envs)

    episodes = Episodes(env.starts(checked("n_eval_episodes", count, Count)), None, with_infos=True)
    for move in episodes.moves(vector, act):
        finished |= move.finished
        if callback:
            seen = layout.join(move.situation.observation), actions.join(move.action)
            variables = _variables(model, env, states, *seen, env.outcome(move.step, move.infos))
            for i in np.flatnonzero(move.situation.playing >= 0).tolist():
                own = {name: variables[f"{name}s"][i] for name in ("reward", "done", "info")}
                callback(variables | own | {"i": i}, {})
        if render:
            env.render()
    return Evaluation.of([finished[number] for number in sorted(finished)])


def _by_policy(policy: Policy, env: VecEnv, count: int, deterministic: bool) -> Evaluation:
    seed, vector = int(env.rng.integers(2**31)), env.vector
    policy.check_fits(vector.observation_layout, vector.action_layout, vector.env_name or "the env")
    rng = None if deterministic else generator(seed, Stream.EVALUATION_ACTIONS)
    episodes = Episodes(episode_starts(seed, checked("n_eval_episodes", count, Count)), None)
    stepped = MaskedEnvs(vector) if policy.masked else vector
    return Evaluation.of(episodes.results(stepped, policy_actor(policy, rng))[0])


def _variables(
    model: Any, env: VecEnv, states: Any, observations: Any, actions: Any, outcome: tuple[Any, ...]
) -> dict[str, Any]:
    """Under the names that SB3's evaluation gives its callback."""
    after = dict(zip(("new_observations", "rewards", "dones", "infos"), outcome, strict=True))
    before = {"states": states, "observations": observations, "actions": actions}
    return {"model": model, "env": env} | before | after


def steps_of(model: Any, env: VecEnv, deterministic: bool) -> Iterator[dict[str, Any]]:
    """The variables of each step, without end."""
    observations, states, dones = env.reset(), None, np.ones(env.num_envs, bool)
    while True:
        actions, states = model.predict(
            observations, state=states, episode_start=dones, deterministic=deterministic
        )
        variables = _variables(model, env, states, observations, actions, env.step(actions))
        yield variables
        observations, dones = variables["new_observations"], variables["dones"]
