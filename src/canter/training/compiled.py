"""The compiled collector: envs, acting and learning in one program, many cycles to a call."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.interface import Algorithm, Carry, Moment, Task
from canter.arrays import Array, Leaves, PerEnv, PerStep, Scalar, all_finite
from canter.compiled.programs import Program, program
from canter.compiled.protocol import CompiledEnv, TracedEnv, as_key
from canter.envs.monitor import Episode
from canter.envs.vector.interface import Step
from canter.errors import EnvError
from canter.experience import Rollout
from canter.seeds import Stream, branch
from canter.training import learner
from canter.training.collector import Collector
from canter.training.convoy import Convoy
from canter.training.learner import RunState, Summary

_MAX_CHUNK_STEPS = 2**16
"""Bounds a call, and so the arrays in which it returns its episodes."""
_MAX_TICK = 2**30


class EnvStates(NamedTuple):
    state: Any
    score: PerEnv
    length: PerEnv
    key_data: Array
    carry: Carry


class Endings(NamedTuple):
    score: PerStep
    length: PerStep
    """Of the episode that ended at each step. 0 if none did, and -1 if the env gave a NaN. Less
    than that counts the leaf whose value, then in `score`, is outside its discrete space."""


class CompiledCollector(Collector):
    backend = "compiled"
    outlives_its_envs = False

    def __init__(
        self,
        task: Task,
        algorithm: Algorithm,
        state: RunState,
        device: Any,
        env: CompiledEnv,
        seed: int,
    ) -> None:
        super().__init__(task, algorithm, state, device)
        self._env = TracedEnv.of(env)
        self._restart(seed)
        self.convoy: Convoy | None = None
        self.kind = self._env, task, jax.tree.structure(self.operands)
        """Collectors of one kind share their program."""

    def _restart(self, seed: int) -> None:
        key_data = self.put(branch(seed, Stream.TRAINING_ENVS).generate_state(2))
        carry = self.algorithm.first_carry(self.task)
        self._states, self._shown = _first_states(self._env, self.task.n_envs, key_data, carry), 0

    def begin(self, state: RunState, seed: int) -> None:
        self._adopt(state)
        self._restart(seed)

    @property
    def operands(self) -> tuple[Algorithm, RunState, EnvStates]:
        return self.traced_algorithm, self.state, self._states

    @property
    def progress(self) -> int:
        return self._shown

    def run(self, cycles: int, horizon: int) -> list[Episode]:
        if self.watch or self._shown:
            episodes: list[Episode] = []
            for _ in range(cycles if self.watch else 1):
                episodes += [] if self.interrupted else self._run_step_by_step(horizon)
            return episodes
        cycles = min(cycles, _max_cycles(self.task, self.algorithm))
        if shared := self.convoy and self.convoy.run(self, _run, cycles, horizon):
            cycles, result = shared[0], self.put(shared[1])
        else:
            span = np.int32(cycles), np.float32(horizon)
            result = _run(self._env, self.task, *self.operands, *span)
        self.state, self._states, self.summary, endings = result
        scores, lengths = (np.asarray(x)[:cycles].reshape(-1, self.task.n_envs) for x in endings)
        self._check(scores, lengths)
        self.cycles += cycles
        return _episodes(scores, lengths)

    def _run_step_by_step(self, horizon: int) -> list[Episode]:
        """A cycle's rollout is made ahead and then shown. After a stop, it is made again."""
        arguments, span = (self.task, self.traced_algorithm, self.state), np.float32(horizon)
        states, rollout, endings = _collect_alone(self._env, *arguments, self._states, span)
        seen, (scores, lengths) = jax.tree.map(np.asarray, (rollout, endings))
        self._check(scores, lengths)
        if not all_finite(seen.action):
            raise self.diverged()
        episodes: list[Episode] = []
        for time in range(self._shown, self.algorithm.rollout_length):
            if self.interrupted:
                return episodes
            self._shown, ended = time + 1, _episodes(scores[time, None], lengths[time, None])
            episodes += ended
            if self.watch and self.steps >= self.watch_from:
                observation = tuple(leaf[time] for leaf in seen.observation)
                successor = tuple(leaf[time] for leaf in seen.successor)
                outcome = seen.reward[time], seen.terminated[time], seen.truncated[time]
                action = self.actor.decoder(seen.action[time])
                self._show(observation, action, Step((), successor, *outcome, ended), {})
        self.state, self.summary = learner.learn_compiled(*arguments, rollout, span)
        self._states, self._shown, self.cycles = states, 0, self.cycles + 1
        return episodes

    def _check(self, scores: np.ndarray, lengths: np.ndarray) -> None:
        layout, before = self.task.observations, self.cycles * self.algorithm.rollout_length
        for step, env in np.argwhere(lengths < 0)[:1]:
            reason = "the reward or the observation holds NaN or infinity."
            if (leaf := -2 - int(lengths[step, env])) >= 0:
                reason = (
                    f"the {layout.label(leaf, 'observation')} holds {scores[step, env]:g}, which "
                    f"is outside its space, {layout.leaves[leaf]}."
                )
            raise EnvError(f"env {env} failed at step {before + step + 1}: {reason}")

    def arrays(self) -> dict[str, Any]:
        return super().arrays() | {"envs": self._states}

    def notes(self) -> dict[str, Any]:
        return super().notes() | {"shown": self._shown}

    def restore(self, arrays: dict[str, Any], notes: dict[str, Any]) -> None:
        super().restore(arrays, notes)
        self._states, self._shown = arrays["envs"], notes["shown"]


def _episodes(scores: PerStep, lengths: PerStep) -> list[Episode]:
    ended = np.nonzero(lengths)
    rows = zip(ended[1].tolist(), scores[ended].tolist(), lengths[ended].tolist(), strict=True)
    return [Episode(*row, {}) for row in rows]


def _max_cycles(task: Task, algorithm: Algorithm) -> int:
    return max(1, _MAX_CHUNK_STEPS // (task.n_envs * algorithm.rollout_length))


@program(static=(0, 1))
def _first_states(env: TracedEnv, n_envs: int, key_data: Array, carry: Carry) -> EnvStates:
    keys = jax.random.split(as_key(key_data), n_envs + 1)
    state = jax.tree.map(lambda x: x.astype(x.dtype), jax.vmap(env.reset)(keys[1:]))
    score, length = jnp.zeros(n_envs, jnp.float32), jnp.zeros(n_envs, jnp.int32)
    return EnvStates(state, score, length, jax.random.key_data(keys[0]), carry)


@program(static=(0, 1), donated=(3, 4))
def _run(
    env: TracedEnv,
    task: Task,
    algorithm: Algorithm,
    state: RunState,
    states: EnvStates,
    cycles: Scalar,
    horizon: Scalar,
) -> tuple[RunState, EnvStates, Summary, Endings]:
    @jax.jit  # Traced once, though it is used for its shapes too.
    def cycle(state: RunState, states: EnvStates) -> tuple[RunState, EnvStates, Summary, Endings]:
        states, rollout, endings = _collect(env, task, algorithm, state, states, horizon)
        state, summary = learner.learn(task, algorithm, state, rollout, horizon)
        return state, states, summary, endings

    def record(index: Scalar, carry: Any) -> Any:
        state, states, summary, endings = cycle(*carry[:2])
        return (
            state,
            states,
            summary,
            jax.tree.map(lambda a, x: a.at[index].set(x), carry[3], endings),
        )

    _, _, summary, endings = cycle.eval_shape(state, states)
    summary = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), summary)
    room = _max_cycles(task, algorithm)
    endings = jax.tree.map(lambda x: jnp.zeros((room, *x.shape), x.dtype), endings)
    return jax.lax.fori_loop(0, cycles, record, (state, states, summary, endings))


def _collect(
    env: TracedEnv,
    task: Task,
    algorithm: Algorithm,
    state: RunState,
    states: EnvStates,
    horizon: Scalar,
) -> tuple[EnvStates, Rollout, Endings]:
    """All randomness, the states to reset to included, is drawn before the loop over time."""
    actor, weights = algorithm.actor(task), learner.policy_weights(task, algorithm, state)
    shape = algorithm.rollout_length, task.n_envs
    keys = jax.random.split(state.cycle_count.key(states.key_data), 6)
    earlier, recent = state.cycle_count.split(max(1, _MAX_TICK // shape[0]))

    def draw(field: int, distribution: str, size: tuple[int, ...]) -> Array:
        bounds = {"minval": -1.0} if distribution == "uniform" else {}
        return getattr(jax.random, distribution)(keys[2 + field], size, jnp.float32, **bounds)

    def advance(states: EnvStates, drawn: Any) -> tuple[EnvStates, Any]:
        noise, fresh, step_keys, tick = drawn
        observation = observe_batch(env, task, states.state)
        features, first = actor.preprocessor(weights, observation), states.length == 0
        moment = Moment(tick, first, horizon, earlier * shape[0])
        with learner.matmul_precision(algorithm):
            action, extra, carry = algorithm.explore(
                actor, weights, features, states.carry, noise, moment
            )
        env_action = task.actions.join(actor.decoder(action))
        moved, reward, terminated = jax.vmap(env.step)(states.state, env_action, step_keys)
        if reward.shape != shape[1:] or terminated.shape != shape[1:]:
            raise EnvError("a compiled env's step must give one reward and one termination flag.")
        reward, terminated = reward.astype(jnp.float32), terminated.astype(bool)
        score, length = states.score + reward, states.length + 1
        truncated = length >= (env.max_episode_steps or np.iinfo(np.int32).max)
        ended = terminated | truncated

        def restarted(new: Any, old: Array) -> Array:
            return jnp.where(ended.reshape(-1, *[1] * (old.ndim - 1)), new, old)

        after = jax.tree.map(restarted, (fresh, 0, 0), (moved, score, length))
        rollout = Rollout(observation, action, extra, reward, terminated, truncated, moved, first)
        return EnvStates._make((*after, states.key_data, carry)), (rollout, Endings(score, length))

    drawn = (
        algorithm.noise(task).draw(draw, *shape),
        jax.vmap(jax.vmap(env.reset))(jax.random.split(keys[0], shape)),
        jax.random.split(keys[1], shape),
        recent * shape[0] + jnp.arange(shape[0], dtype=jnp.int32),
    )
    states, (rollout, endings) = jax.lax.scan(advance, states, drawn)
    successor = jax.vmap(functools.partial(observe_batch, env, task))(rollout.successor)
    rollout = rollout._replace(successor=successor)
    length = jnp.where(rollout.terminated | rollout.truncated, endings.length, 0)
    at_fault = _finite(rollout.action) & ~_finite(rollout.reward, *successor)
    endings = endings._replace(length=jnp.where(at_fault, -1, length))
    for observation in (successor, rollout.observation):
        endings = _with_outliers(task, observation, endings)
    return states, rollout, endings


def _with_outliers(task: Task, observation: Leaves, endings: Endings) -> Endings:
    for leaf, (low, high) in task.observations.ranges.items():
        values = observation[leaf]
        outside = ((values < low) | (values > high)).reshape(*values.shape[:2], -1)
        first = outside.argmax(axis=2, keepdims=True)
        value = jnp.take_along_axis(values.reshape(outside.shape), first, axis=2)[..., 0]
        found = outside.any(axis=2)
        endings = Endings(
            jnp.where(found, value, endings.score), jnp.where(found, -2 - leaf, endings.length)
        )
    return endings


_collect_alone = Program(_collect, static=(0, 1))


def observe_batch(env: Any, task: Task, states: Any) -> Leaves:
    layout = task.observations
    leaves = layout.split(jax.vmap(env.observe)(states))
    for index, (leaf, shape) in enumerate(zip(leaves, layout.shapes, strict=True)):
        if leaf.shape[1:] != shape:
            label = layout.label(index, "observation")
            raise EnvError(f"the {label} has shape {leaf.shape[1:]}; its space says {shape}.")
    if task.masked:
        leaves += (jax.vmap(env.action_mask)(states) != 0,)
        if leaves[-1].shape[1:] != (wanted := task.inputs.shapes[-1]):
            raise EnvError(f"the action mask has shape {leaves[-1].shape[1:]}, not {wanted}.")
    return tuple(map(jnp.astype, leaves, task.inputs.learner_dtypes))


def _finite(*arrays: Array) -> PerStep:
    each = [jnp.isfinite(x).all(axis=tuple(range(2, x.ndim))) for x in arrays]
    return functools.reduce(jnp.logical_and, each)
