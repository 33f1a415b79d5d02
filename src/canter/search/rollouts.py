"""Running a batch of candidates, each with weights of its own, on any backend."""

import functools
import itertools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from canter import limits
from canter.algorithms.interface import Task
from canter.arrays import Array, Leaves
from canter.compiled.programs import program
from canter.compiled.protocol import CompiledEnv, TracedEnv, as_key
from canter.envs.monitor import Episode
from canter.envs.vector.interface import Envs
from canter.envs.vector.masks import MaskedEnvs
from canter.envs.vector.member import Start
from canter.episodes import DEFAULT_MAX_STEPS, Episodes, Situation
from canter.errors import EnvError
from canter.networks.actors import Actor
from canter.networks.weights import Weights
from canter.training.compiled import observe_batch

_THINNING = 4
"""One observation in this many is kept for the statistics."""


class Outcome(NamedTuple):
    episodes: list[Episode]
    seen: Leaves
    """Some of their observations, if those were asked for."""


class Rollouts(Protocol):
    def __call__(
        self, actor: Actor, own: Weights, shared: Weights, seeds: np.ndarray, keep: bool
    ) -> Outcome:
        """One episode for each seed. Every array of `own` has a row for each."""


def _act(actor: Actor, weights: Weights, observation: Leaves) -> Leaves:
    return actor.decoder(actor.mode(actor(weights, actor.preprocessor(weights, observation))[0]))


def _during(seen: Leaves, lengths: np.ndarray) -> Leaves:
    """From leaves of shape (time, env, ...), the rows that came before each episode's end."""
    running = _THINNING * np.arange(len(seen[0]) if seen else 0)[:, None] < lengths
    return tuple(np.asarray(leaf)[:, : len(lengths)][running] for leaf in seen)


class HostRollouts:
    def __init__(self, envs: Envs, task: Task) -> None:
        self._envs = MaskedEnvs(envs) if task.masked else envs

    def __call__(
        self, actor: Actor, own: Weights, shared: Weights, seeds: np.ndarray, keep: bool
    ) -> Outcome:
        envs, seen = self._envs, []
        weights: Weights = {}
        playing, steps = None, itertools.count()

        def act(situation: Situation) -> Leaves:
            nonlocal playing
            if playing is not situation.playing:
                playing = situation.playing
                weights.update(shared | {name: array[playing] for name, array in own.items()})
            if keep and not next(steps) % _THINNING:
                seen.append([leaf[playing >= 0] for leaf in situation.observation])
            return _act(actor, weights, situation.observation)

        starts = list(map(Start, seeds.tolist()))
        episodes, _ = Episodes(starts, envs.time_limit or DEFAULT_MAX_STEPS).results(envs, act)
        return Outcome(episodes, tuple(map(np.concatenate, zip(*seen, strict=True))))


class CompiledRollouts:
    def __init__(self, env: CompiledEnv, task: Task) -> None:
        self._env, self._task = TracedEnv.of(env), task

    def __call__(
        self, actor: Actor, own: Weights, shared: Weights, seeds: np.ndarray, keep: bool
    ) -> Outcome:
        rows = np.arange(2 ** (len(seeds) - 1).bit_length()).clip(max=len(seeds) - 1)
        weights = shared | {name: array[rows] for name, array in own.items()}  # Few shapes compile.
        if keep:
            self._require_memory(len(rows))
        results = _episodes(self._env, self._task, actor, keep, weights, np.uint32(seeds[rows]))
        scores, lengths = (np.asarray(x)[: len(seeds)] for x in results[:2])
        if not np.isfinite(scores).all():
            raise EnvError(
                f"env {np.isfinite(scores).argmin()} failed: a reward is NaN or infinite."
            )
        pairs = enumerate(zip(scores.tolist(), lengths.tolist(), strict=True))
        return Outcome([Episode(n, *pair, {}) for n, pair in pairs], _during(results[2], lengths))

    def _require_memory(self, episodes: int) -> None:
        steps = -(-(self._env.max_episode_steps or DEFAULT_MAX_STEPS) // _THINNING)
        n_bytes = episodes * steps * self._task.observation_bytes
        advice = "Score fewer episodes in a round, or set normalize to false."
        name = f"keeping the observations of {episodes:,} episodes"
        limits.require_memory({name: limits.Need(n_bytes, advice)})


@program(static=(0, 1, 2, 3))
def _episodes(
    env: TracedEnv, task: Task, actor: Actor, keep: bool, weights: Weights, seeds: Array
) -> tuple[Array, Array, Leaves]:
    cap = env.max_episode_steps or DEFAULT_MAX_STEPS
    keys = jax.vmap(as_key)(jnp.stack([seeds, seeds], axis=1))
    keys_at = functools.partial(jax.vmap(jax.random.fold_in, (0, None)), keys)

    def advance(loop: Any) -> Any:
        time, states, running, score, length, seen = loop
        observation = observe_batch(env, task, states)
        if keep:
            slot = jnp.where(time % _THINNING, cap, time // _THINNING)
            seen = jax.tree.map(lambda a, x: a.at[slot].set(x, mode="drop"), seen, observation)
        action = task.actions.join(_act(actor, weights, observation))
        moved, reward, terminated = jax.vmap(env.step)(states, action, keys_at(time + 1))
        moved = jax.tree.map(lambda new, old: new.astype(old.dtype), moved, states)
        score += jnp.where(running, reward, 0).astype(score.dtype)
        return time + 1, moved, running & ~terminated.astype(bool), score, length + running, seen

    states, count = jax.vmap(env.reset)(keys_at(0)), len(seeds)
    first = observe_batch(env, task, states) if keep else ()
    seen = tuple(jnp.zeros((-(-cap // _THINNING), *x.shape), x.dtype) for x in first)
    start = 0, states, jnp.ones(count, bool), jnp.zeros(count), jnp.zeros(count, jnp.int32), seen
    return jax.lax.while_loop(lambda x: (x[0] < cap) & x[2].any(), advance, start)[3:]
