"""The host collector: Python steps the envs and acts in NumPy, and JAX learns once per cycle."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from canter.algorithms.interface import Algorithm, Task
from canter.arrays import Array, Leaves, all_finite
from canter.envs.monitor import Episode
from canter.envs.vector.interface import Envs, Step
from canter.experience import Rollout
from canter.networks.actors import Noise
from canter.networks.weights import unpack
from canter.seeds import Stream, env_seeds, generator
from canter.training import learner
from canter.training.collector import Collector

_learn = jax.jit(learner.learn, static_argnums=0, donate_argnums=2)
_NOISE_ROWS = 4096


class HostCollector(Collector):
    def __init__(
        self,
        task: Task,
        algorithm: Algorithm,
        state: learner.RunState,
        device: Any,
        envs: Envs,
        seed: int,
    ) -> None:
        super().__init__(task, algorithm, state, device)
        self._envs = envs
        self._acting_vector = self.summary.policy().copy()
        self._acting_weights = unpack(self.actor.policy_shapes, self._acting_vector)
        self._noise = self._noise_stream(seed)
        self._taken: list[tuple[Leaves, Array, Any, Step]] = []
        """The steps of the rollout in progress, which an interruption leaves in place."""
        self._seed = seed
        self._restart()

    def _restart(self) -> None:
        seeds = env_seeds(self._seed, Stream.TRAINING_ENVS, self.task.n_envs, self.cycles)
        self._observation, self._resets = self._envs.restart(seeds), self._envs.resets
        self._taken.clear()

    def run(self, cycles: int, horizon: int) -> list[Episode]:
        episodes: list[Episode] = []
        if self._resets != self._envs.resets:  # The user's own envs have been used elsewhere.
            self._restart()
        traced_horizon = self.put(float(horizon))
        for _ in range(cycles):
            rollout = self._collect(episodes)
            if rollout is None:
                break
            previous = self.summary
            self.state, self.summary = _learn(
                self.task, self.traced_algorithm, self.state, rollout, traced_horizon
            )
            self.cycles += 1
            # JAX returns before the update is done. An off-policy learner waits only for the
            # update before it, and so steps its envs while the new one runs.
            self._acting_vector[:] = (
                self.summary if self.algorithm.on_policy else previous
            ).policy()
        return episodes

    def _collect(self, episodes: list[Episode]) -> Rollout | None:
        actor, weights, taken = self.actor, self._acting_weights, self._taken
        encode, decode = actor.encoder, actor.decoder
        explore, advance = self.algorithm.explore, self._envs.advance
        first_step, n_envs = self.steps, self.task.n_envs
        for t in range(len(taken), self.algorithm.rollout_length):
            if self.interrupted:
                return None
            observation = self._observation
            features = encode(weights, observation)
            action, extra = explore(
                actor, weights, features, next(self._noise), first_step + t * n_envs
            )
            if not all_finite(action):
                raise self.diverged()
            step = advance(decode(action))
            taken.append((observation, action, extra, step))
            self._observation = step.observation
            episodes += step.episodes
        observations, actions, extras, steps = zip(*taken, strict=True)
        _, successors, rewards, terminated, truncated, _, valid = zip(*steps, strict=True)
        taken.clear()
        return Rollout(
            self._stack(observations),
            np.array(actions),
            None if extras[0] is None else np.array(extras),
            np.array(rewards, np.float32),
            np.array(terminated),
            np.array(truncated),
            self._stack(successors),
            None if valid[0] is None else np.array(valid),
        )

    def _stack(self, observations: Sequence[Leaves]) -> Leaves:
        by_leaf = zip(*observations, strict=True)
        return tuple(map(np.array, by_leaf, self.task.observations.learner_dtypes))

    def _noise_stream(self, seed: int) -> Iterator[Noise]:
        """One `Noise` for each vector step. A block depends only on the seed and its number."""
        shape = max(1, _NOISE_ROWS // self.task.n_envs), self.task.n_envs
        actor = self.actor
        return itertools.chain.from_iterable(
            map(Noise, *actor.numpy_noise(generator(seed, Stream.EXPLORATION, block), shape))
            for block in itertools.count()
        )
