"""SB3's `evaluate_policy`."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from canter.envs.monitor import SUCCESS, Episode
from canter.evaluation import Evaluation, evaluate
from canter.sb3.vec_env import VecEnv, as_vec_env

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
    """canter's own evaluation serves, unless something must see each step or choose its actions."""
    own = getattr(model.predict, "__module__", None) == "canter.sb3.models"
    if own and not (render or callback) and (deterministic or not model.exploration_rate):
        options: Any = {"seed": int(env.rng.integers(2**31)), "deterministic": deterministic}
        return evaluate(model.policy, env.vector, count, max_steps=sys.maxsize, **options)
    wanted = [(count + index) // env.num_envs for index in range(env.num_envs)]
    episodes: list[Episode] = []
    for variables in steps_of(model, env, deterministic):
        for i, info in enumerate(variables["infos"]):
            if wanted[i] and callback:
                reward, done = variables["rewards"][i], variables["dones"][i]
                callback(variables | {"i": i, "reward": reward, "done": done, "info": info}, {})
            if wanted[i] and (summary := info.get("episode")):
                episodes.append(
                    Episode(i, summary["r"], summary["l"], {SUCCESS: info.get(SUCCESS)})
                )
                wanted[i] -= 1
        if render:
            env.render()
        if not any(wanted):
            break
    return Evaluation.of(episodes)


def steps_of(model: Any, env: VecEnv, deterministic: bool) -> Iterator[dict[str, Any]]:
    """Without end, under the names that SB3's evaluation gives its callback."""
    observations, states, dones = env.reset(), None, np.ones(env.num_envs, bool)
    while True:
        actions, states = model.predict(
            observations, state=states, episode_start=dones, deterministic=deterministic
        )
        new_observations, rewards, dones, infos = env.step(actions)
        seen = {"observations": observations, "new_observations": new_observations}
        outcome = {"actions": actions, "rewards": rewards, "dones": dones, "infos": infos}
        yield {"model": model, "env": env, "states": states} | seen | outcome
        observations = new_observations
