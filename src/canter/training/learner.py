"""The learning half of a cycle, which both collectors compile, and the state that it works on."""

import contextlib
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.interface import Algorithm, Lens, Metrics, Task
from canter.arrays import Array, Leaves, Scalar
from canter.compiled.programs import Program, program
from canter.experience import Rollout
from canter.networks.precision import full_precision
from canter.networks.weights import Weights, concatenate
from canter.normalizer import Normalizer
from canter.schedules import Clock
from canter.seeds import Stream, branch, generator
from canter.training.cycles import Cycles, Epoch


class RunState(NamedTuple):
    learned: Any
    """The algorithm's own state: weights, optimisers, replay."""
    normalizer: Normalizer
    cycles: Scalar
    key_data: Array
    epoch: Epoch = Epoch(0)
    """It is no array, and so no part of a checkpoint. The collector keeps it up to date."""

    @property
    def cycle_count(self) -> Cycles:
        return Cycles(self.cycles, self.epoch)


@jax.tree_util.register_static
class Names(tuple[str, ...]):
    """Text that passes through a compiled program."""


class Summary(NamedTuple):
    """What Python needs after a cycle. It is one array, since each costs time to hand over."""

    vector: Array
    """The policy's weights, then the metrics."""
    metric_names: Names

    def metrics(self) -> dict[str, float]:
        values = np.asarray(self.vector)[len(self.vector) - len(self.metric_names) :]
        return dict(zip(self.metric_names, values.tolist(), strict=True))

    def policy(self) -> np.ndarray:
        return np.asarray(self.vector)[: len(self.vector) - len(self.metric_names)]


def start(task: Task, algorithm: Algorithm, seed: int, *, normalize_rewards: bool) -> RunState:
    return RunState(
        algorithm.init(task, generator(seed, Stream.WEIGHTS)),
        Normalizer.empty(task.preprocessor, task.n_envs, rewards=normalize_rewards),
        np.zeros((), np.int32),
        branch(seed, Stream.UPDATES).generate_state(2),
    )


def occasion(
    task: Task, algorithm: Algorithm, cycles: Cycles, key_data: Array, horizon: Scalar
) -> tuple[Clock, Array]:
    """The clock and the key of the update that ends a number of cycles."""
    steps = cycles.as_float() * float(task.n_envs * algorithm.rollout_length)
    return Clock(steps, horizon), cycles.key(key_data)


def absorb(task: Task, algorithm: Algorithm, state: RunState, rollout: Rollout) -> RunState:
    """The statistics take in the rollout first, so even the first update sees normalised data, and
    the weights are always saved with the statistics that they were last trained on.
    """
    ended = rollout.terminated | rollout.truncated
    normalizer = state.normalizer.absorb(
        algorithm.observed(task, rollout), rollout.reward, ended, algorithm.gamma
    )
    return state._replace(normalizer=normalizer, cycles=state.cycles + 1)


def lens(task: Task, state: RunState) -> Lens:
    statistics = state.normalizer.weights(task.preprocessor)
    reward = functools.partial(state.normalizer.reward, limit=task.clip_rewards)
    return Lens(functools.partial(task.preprocessor, statistics), reward)


def matmul_precision(algorithm: Algorithm) -> contextlib.AbstractContextManager[None]:
    """An accelerator rounds the inputs of a float32 product by default, and NumPy does not."""
    return full_precision() if algorithm.compares_with_acting else contextlib.nullcontext()


def learn(
    task: Task, algorithm: Algorithm, state: RunState, rollout: Rollout, horizon: Scalar
) -> tuple[RunState, Summary]:
    state = absorb(task, algorithm, state, rollout)
    clock, key = occasion(task, algorithm, state.cycle_count, state.key_data, horizon)
    view = lens(task, state)
    with matmul_precision(algorithm):
        learned, metrics = algorithm.update(task, state.learned, rollout, view, clock, key)
    state = state._replace(learned=learned)
    return state, summarize(task, algorithm, state, metrics)


learn_compiled = Program(learn, static=(0,), donated=(2,))


def policy_weights(task: Task, algorithm: Algorithm, state: RunState) -> Weights:
    statistics = state.normalizer.weights(task.preprocessor)
    return algorithm.actor_weights(task, state.learned) | statistics


def summarize(task: Task, algorithm: Algorithm, state: RunState, metrics: Metrics) -> Summary:
    weights = policy_weights(task, algorithm, state)
    vectors = [weights[name].reshape(-1) for name in algorithm.actor(task).policy_shapes]
    values = [jnp.asarray([*metrics.values()], jnp.float32)] if metrics else []
    return Summary(concatenate(vectors + values), Names(metrics))


@program(static=(0,))
def value(task: Task, algorithm: Algorithm, state: RunState, observation: Leaves) -> Array:
    """In units of the env's reward, whatever the learner's rewards are scaled by."""
    features = lens(task, state).features(observation)
    return algorithm.value(task, state.learned, features) / state.normalizer.reward_scale
