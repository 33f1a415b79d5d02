"""The host collector: Python steps the envs and acts in NumPy, and JAX learns once per cycle."""

import itertools
import logging
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import threadpoolctl

from canter.algorithms.interface import Algorithm, Moment, Task
from canter.arrays import Array, Leaves, all_finite
from canter.envs.goals import Goals
from canter.envs.monitor import Episode
from canter.envs.origins import Origin
from canter.envs.vector.infos import columns_of
from canter.envs.vector.interface import Envs, Step
from canter.envs.vector.masks import LATE_MASK, MaskedEnvs
from canter.errors import EnvError
from canter.experience import Rollout
from canter.networks.noise import Noise
from canter.networks.preprocessor import Offsets, without_offsets
from canter.networks.weights import unpack
from canter.normalizer import find_offsets
from canter.seeds import Stream, env_seeds, generator
from canter.spaces import MASK
from canter.training import learner
from canter.training.collector import Collector
from canter.training.journal import Journal
from canter.training.staged import Staged

_NOISE_ROWS, _NOISE_NUMBERS = 4096, 2**20
"""Limits of a block of noise."""


class HostCollector(Collector):
    outlives_its_envs = True

    def __init__(
        self,
        task: Task,
        algorithm: Algorithm,
        state: learner.RunState,
        device: Any,
        envs: Envs,
        seed: int,
        staged: Staged | None = None,
        goals: Goals | None = None,
    ) -> None:
        super().__init__(task, algorithm, staged.start(state) if staged else state, device)
        self._envs = MaskedEnvs(envs, final=self.actor.values_by_mask) if task.masked else envs
        self.envs: Envs = envs
        self.backend, self.staged = envs.backend, staged
        self._goals, self._goals_agree = goals, False
        self.expects_no_mask = False
        """Whether a mask in the first step's info would be one that the reset left out."""
        self._acting_vector = self.summary.policy().copy()
        self._acting_weights = unpack(self.actor.policy_shapes, self._acting_vector)
        self._taken: list[tuple[Leaves, Array, Any, Array, Step]] = []
        """The steps of the rollout in progress, which an interruption leaves in place."""
        self._seed = seed
        crowded = envs.backend == "process" and getattr(self.actor.network.encoder, "cnns", None)
        self._blas = threadpoolctl.ThreadpoolController().select(user_api="blas" if crowded else [])
        """The threads that share a CNN's products go on spinning, on the cores of the workers."""
        self._resets: int | None = None
        """`envs.resets` when the episodes began. They begin only once they are needed."""
        self._observation: Leaves = ()
        self._first, self._carry = np.ones(task.n_envs, bool), algorithm.first_carry(task)
        self._journal = Journal(0, [0] * task.n_envs)

    def set_offsets(self, offsets: Offsets | None) -> None:
        if offsets is not None and self._goals:  # One goal is relabelled as the other.
            achieved, desired = self._goals.leaves
            self._goals.offset = shared = offsets.get(achieved)
            offsets = {leaf: x for leaf, x in offsets.items() if leaf != desired}
            offsets |= {} if shared is None else {desired: shared}
        super().set_offsets(offsets)

    def begin(self, state: learner.RunState, seed: int) -> None:
        self._adopt(self.staged.start(state) if self.staged else state)
        self._acting_vector[:], self._seed = self.summary.policy(), seed
        self._taken.clear()
        self._resets = None

    def _restart(self) -> None:
        """Episodes that a rollout is in the middle of end as if by a time limit."""
        n_envs, path = self.task.n_envs, [self.cycles, self.progress][: 1 + bool(self._taken)]
        seeds = env_seeds(self._seed, Stream.TRAINING_ENVS, n_envs, *path)
        self._observation, self._resets = self._envs.restart(seeds), self._envs.resets
        self._first, self._carry = np.ones(n_envs, bool), self.algorithm.first_carry(self.task)
        if self._taken:
            self._taken[-1][-1].truncated.fill(True)
        self._noise = self._noise_stream()
        self._journal = Journal(self._tick - self.progress, [self._tick] * n_envs)
        if (normalizer := self.state.normalizer).running_return is not None:
            zeros = self.put(np.zeros(self.task.n_envs, np.float32))
            self.state = self.state._replace(normalizer=normalizer._replace(running_return=zeros))

    @property
    def progress(self) -> int:
        return len(self._taken)

    @property
    def _tick(self) -> int:
        return self.cycles * self.algorithm.rollout_length + len(self._taken)

    def run(self, cycles: int, horizon: int) -> list[Episode]:
        with self._blas.limit(limits=1):
            return self._run(cycles, horizon)

    def _run(self, cycles: int, horizon: int) -> list[Episode]:
        episodes: list[Episode] = []
        if self._resets != self._envs.resets:  # Or the user's envs have been used elsewhere.
            self._restart()
        traced_horizon, learn = self.put(float(horizon)), self.staged or learner.learn_compiled
        for _ in range(cycles):
            rollout = self._collect(episodes, float(horizon))
            if rollout is None:
                break
            self._journal.add(rollout.action)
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
        self._journal.forget(episodes)
        return episodes

    def _collect(self, episodes: list[Episode], horizon: float) -> Rollout | None:
        actor, weights, taken = self.actor, self._acting_weights, self._taken
        preprocess, decode, info_keys = actor.preprocessor, actor.decoder, self.algorithm.info_keys
        explore, advance, n_envs = self.algorithm.explore, self._envs.advance, self.task.n_envs
        for tick in range(self._tick, (self.cycles + 1) * self.algorithm.rollout_length):
            if self.interrupted:
                return None
            observation, first = self._observation, self._first
            features = preprocess(weights, without_offsets(observation, self.offsets))
            moment = Moment(tick, first, horizon)
            action, extra, self._carry = explore(
                actor, weights, features, self._carry, next(self._noise), moment
            )
            if not all_finite(action):
                raise self.diverged()
            decoded = decode(action)
            watched = self.watch and (tick + 1) * n_envs >= self.watch_from
            if watched or info_keys or self.expects_no_mask:
                step, infos = self._envs.advance_with_infos(decoded)
                self._refuse_late_mask(infos)
                extra += columns_of(infos, step.terminated | step.truncated, info_keys)
            else:
                step = advance(decoded)
            taken.append((observation, action, extra, first, step))
            self._observation, self._first = step.observation, step.restarted
            episodes += step.episodes
            if watched:
                self._show(observation, decoded, step, infos)
                if self._resets != self._envs.resets:
                    self._restart()
        observations, actions, extras, firsts, steps = zip(*taken, strict=True)
        _, successors, rewards, terminated, truncated, _, valid = zip(*steps, strict=True)
        taken.clear()
        if self.offsets is None:
            self.set_offsets(find_offsets(preprocess, tuple(zip(*observations, strict=True))))
        if self._goals and not self._goals_agree:
            self._goals.check_against(steps)
            self._goals_agree = True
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

    def _refuse_late_mask(self, infos: dict[str, Any]) -> None:
        given = MASK in infos or MASK in infos.get("final_info", ())
        if given and self.expects_no_mask and self.task.decoder.choices:
            raise EnvError(f"the env failed on reset: {LATE_MASK}")
        self.expects_no_mask = False

    @np.errstate(over="ignore")  # A float64 sentinel becomes infinite, and is still one.
    def _stack(self, observations: Sequence[Leaves]) -> Leaves:
        by_leaf: Any = tuple(zip(*observations, strict=True))
        by_leaf = without_offsets(by_leaf, self.offsets)
        return tuple(map(np.array, by_leaf, self.task.inputs.learner_dtypes))

    def _noise_stream(self) -> Iterator[Noise]:
        """One `Noise` for each vector step. A block depends only on the seed and its number."""
        widths, n_envs = self.algorithm.noise(self.task), self.task.n_envs
        shape = max(1, min(_NOISE_ROWS, _NOISE_NUMBERS // sum(widths)) // n_envs), n_envs
        first, used = divmod(self._tick, shape[0])
        generators = (generator(self._seed, Stream.EXPLORATION, n) for n in itertools.count(first))
        blocks = (map(Noise, *widths.draw_numpy(rng, *shape)) for rng in generators)
        return itertools.islice(itertools.chain.from_iterable(blocks), used, None)

    def policy_notes(self) -> dict[str, Any]:
        return self.envs.policy_notes()

    def arrays(self) -> dict[str, Any]:
        return {"run": self.staged.whole(self.state) if self.staged else self.state}

    def notes(self) -> dict[str, Any]:
        origins = self.envs.origins() if self._resets == self._envs.resets else None
        taken = [(*before, (*step[:5], step.valid)) for *before, step in self._taken]
        return super().notes() | {
            "acting": self._acting_vector,
            "origins": origins,
            "attributes": list(self.envs.attribute_digests()) if origins else [],
            "actions": self._journal.actions(),
            "taken": jax.tree.map(lambda *x: np.array(x), *taken) if taken else None,
            "observation": () if self._resets is None else self._observation,
            "first": self._first,
            "carry": self._carry,
        }

    def restore(self, arrays: dict[str, Any], notes: dict[str, Any]) -> None:
        super().restore(arrays, notes)
        if self.staged:
            self.state = self.staged.take_replay(self.state)
        self._acting_vector[:] = notes["acting"]
        origins = [Origin(*origin) for origin in notes["origins"] or ()]
        taken = notes["taken"]
        if not notes["observation"]:  # No episode had begun.
            return
        if not (origins and self._replay(origins, notes)):
            logging.getLogger("canter").warning(
                "The envs could not be brought back to where they were, so their episodes "
                "restart. From here on, the run differs from one that was never stopped."
            )
            return
        self._resets = self._envs.resets
        self._say_what_differs(notes.get("attributes", ()))
        for time in range(len(taken[1]) if taken else 0):
            seen, action, extra, first, step = jax.tree.map(operator.itemgetter(time), taken)
            self._taken.append((seen, action, extra, first, Step._make((*step[:5], (), step[5]))))
        self._observation, self._first = notes["observation"], notes["first"]
        self._carry = {name: notes["carry"].get(name, x) for name, x in self._carry.items()}
        self._noise = self._noise_stream()
        began = [self._tick - origin.steps for origin in origins]
        self._journal = Journal(self._tick - self.progress, began, notes["actions"])

    def _say_what_differs(self, saved: Sequence[dict[str, int]]) -> None:
        pairs = zip(saved, self.envs.attribute_digests(), strict=False)
        if names := {x for then, now in pairs for x in then if then[x] != now.get(x, then[x])}:
            logging.getLogger("canter").warning(
                "%s could not be brought back, so the run may differ from one that was never "
                "stopped. An env can declare such state with get_lasting_state.",
                ", ".join(sorted(names)[:3]),
            )

    def _replay(self, origins: list[Origin], notes: dict[str, Any]) -> bool:
        n_envs, decoder, layout = self.task.n_envs, self.actor.decoder, self.task.actions
        parts = [notes["actions"], notes["taken"] and notes["taken"][1]]
        none = np.zeros((0, n_envs, decoder.n_continuous + len(decoder.choices)), np.float32)
        actions = np.concatenate([none, *(part for part in parts if part is not None)])
        if len(actions) < max(origin.steps for origin in origins):
            # The actions are gone, and what outlasts episodes is all that can be brought back.
            origins = [origin._replace(steps=0, score=math.nan) for origin in origins]
        leaves = tuple(
            leaf.astype(dtype).reshape(len(actions), n_envs, *leaf.shape[1:])
            for leaf, dtype in zip(
                decoder(actions.reshape(-1, none.shape[2])), layout.dtypes, strict=True
            )
        )
        return self.envs.replay(origins, leaves, notes["observation"], masked=self.task.masked)
