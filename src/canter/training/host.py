"""The host collector: Python steps the envs and acts in NumPy, and JAX learns once per cycle."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import threadpoolctl

from canter.algorithms.interface import Algorithm, Moment, Task
from canter.arrays import Array, Leaves, all_finite
from canter.envs.monitor import Episode
from canter.envs.vector.interface import Envs, Step
from canter.envs.vector.masks import MaskedEnvs
from canter.experience import Rollout
from canter.networks.noise import Noise
from canter.networks.weights import unpack
from canter.seeds import Stream, env_seeds, generator
from canter.training import learner
from canter.training.collector import Collector
from canter.training.staged import Staged

_learn = jax.jit(learner.learn, static_argnums=0, donate_argnums=2)
_NOISE_ROWS, _NOISE_NUMBERS = 4096, 2**20
"""Limits of a block of noise."""


class HostCollector(Collector):
    def __init__(
        self,
        task: Task,
        algorithm: Algorithm,
        state: learner.RunState,
        device: Any,
        envs: Envs,
        seed: int,
        staged: Staged | None = None,
    ) -> None:
        super().__init__(task, algorithm, staged.take_replay(state) if staged else state, device)
        self._envs = MaskedEnvs(envs, final=self.actor.values_by_mask) if task.masked else envs
        self.staged = staged
        self._acting_vector = self.summary.policy().copy()
        self._acting_weights = unpack(self.actor.policy_shapes, self._acting_vector)
        self._noise = self._noise_stream(seed)
        self._taken: list[tuple[Leaves, Array, Any, Array, Step]] = []
        """The steps of the rollout in progress, which an interruption leaves in place."""
        self._seed = seed
        crowded = envs.backend == "process" and getattr(self.actor.network.encoder, "cnns", None)
        self._blas = threadpoolctl.ThreadpoolController().select(user_api="blas" if crowded else [])
        """The threads that share a CNN's products go on spinning, on the cores of the workers."""
        self._restart()

    def _restart(self) -> None:
        seeds = env_seeds(self._seed, Stream.TRAINING_ENVS, self.task.n_envs, self.cycles)
        self._observation, self._resets = self._envs.restart(seeds), self._envs.resets
        self._first = np.ones(self.task.n_envs, bool)
        self._carry = self.algorithm.first_carry(self.task)
        self._taken.clear()

    def run(self, cycles: int, horizon: int) -> list[Episode]:
        with self._blas.limit(limits=1):
            return self._run(cycles, horizon)

    def _run(self, cycles: int, horizon: int) -> list[Episode]:
        episodes: list[Episode] = []
        if self._resets != self._envs.resets:  # The user's own envs have been used elsewhere.
            self._restart()
        traced_horizon, learn = self.put(float(horizon)), self.staged or _learn
        for _ in range(cycles):
            rollout = self._collect(episodes, float(horizon))
            if rollout is None:
                break
            previous = self.summary
            self.state, self.summary = learn(
                self.task, self.traced_algorithm, self.state, rollout, traced_horizon
            )
            self.cycles += 1
            # JAX returns before the update is done. A learner that tolerates lag waits only for
            # the update before it, and so steps its envs while the new one runs.
            self._acting_vector[:] = (
                previous if self.algorithm.tolerates_lag else self.summary
            ).policy()
        return episodes

    def _collect(self, episodes: list[Episode], horizon: float) -> Rollout | None:
        actor, weights, taken = self.actor, self._acting_weights, self._taken
        preprocess, decode = actor.preprocessor, actor.decoder
        explore, advance = self.algorithm.explore, self._envs.advance
        length = self.algorithm.rollout_length
        for tick in range(self.cycles * length + len(taken), (self.cycles + 1) * length):
            if self.interrupted:
                return None
            observation, first = self._observation, self._first
            features, moment = preprocess(weights, observation), Moment(tick, first, horizon)
            action, extra, self._carry = explore(
                actor, weights, features, self._carry, next(self._noise), moment
            )
            if not all_finite(action):
                raise self.diverged()
            step = advance(decode(action))
            taken.append((observation, action, extra, first, step))
            self._observation, self._first = step.observation, step.restarted
            episodes += step.episodes
        observations, actions, extras, firsts, steps = zip(*taken, strict=True)
        _, successors, rewards, terminated, truncated, _, valid = zip(*steps, strict=True)
        taken.clear()
        return Rollout(
            self._stack(observations),
            np.array(actions),
            tuple(map(np.array, zip(*extras, strict=True))),
            np.array(rewards, np.float32),
            np.array(terminated),
            np.array(truncated),
            self._stack(successors),
            np.array(firsts),
            None if valid[0] is None else np.array(valid),
        )

    def _stack(self, observations: Sequence[Leaves]) -> Leaves:
        by_leaf = zip(*observations, strict=True)
        return tuple(map(np.array, by_leaf, self.task.inputs.learner_dtypes))

    def _noise_stream(self, seed: int) -> Iterator[Noise]:
        """One `Noise` for each vector step. A block depends only on the seed and its number."""
        widths, n_envs = self.algorithm.noise(self.task), self.task.n_envs
        shape = max(1, min(_NOISE_ROWS, _NOISE_NUMBERS // sum(widths)) // n_envs), n_envs
        return itertools.chain.from_iterable(
            map(Noise, *widths.draw_numpy(generator(seed, Stream.EXPLORATION, block), *shape))
            for block in itertools.count()
        )
