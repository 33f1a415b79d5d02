"""An off-policy update in stages, with replay on the CPU and Python between drawing and learning.

It serves replay that is relabelled by a Python env, or that would not fit where learning runs. The
steps and their keys are those of `OffPolicy.update`, so the result is the same.
"""

from typing import Any

import jax
import numpy as np

from canter.algorithms.interface import Task
from canter.algorithms.off_policy import OffPolicy, Stored
from canter.arrays import Array, Scalar
from canter.compiled.programs import program
from canter.experience import Rollout
from canter.replay.buffer import Contents, Sample
from canter.replay.hindsight import Judge, relabel
from canter.training import learner
from canter.training.cycles import Cycles
from canter.training.learner import RunState, Summary
from canter.training.runtime import put

When = tuple[Cycles, Array, Scalar]
"""The last arguments of `learner.occasion`."""


class Staged:
    """Stands in for `learner.learn`, and holds the replay in place of the run's state."""

    def __init__(self, algorithm: Any, judge: Judge | None, cpu: Any) -> None:
        self._cpu, self._judge = cpu, judge
        self._algorithm = put(algorithm, self._cpu)

    def start(self, state: RunState) -> RunState:
        return self.take_replay(_with_replay(state, put(state.learned.stored, self._cpu)))

    def take_replay(self, state: RunState) -> RunState:
        self.stored: Stored = state.learned.stored
        self._cycles, self._key_data = int(state.cycle_count), np.array(state.key_data)
        return _with_replay(state, None)

    def whole(self, state: RunState) -> RunState:
        return _with_replay(state, self.stored)

    def __call__(
        self, task: Task, algorithm: Any, state: RunState, rollout: Rollout, horizon: Scalar
    ) -> tuple[RunState, Summary]:
        self._cycles += 1
        when = Cycles.of(self._cycles), self._key_data, np.asarray(horizon)
        self.stored, count = _store(task, self._algorithm, self.stored, rollout, when)
        state = _begin(task, algorithm, state, rollout)
        for index in np.arange(int(count), dtype=np.int32):
            contents = self.stored.contents
            sample = jax.tree.map(np.asarray, _draw(task, self._algorithm, contents, when, index))
            if self._judge:
                sample = relabel(sample, self._judge)
            state, error = _learn(task, algorithm, state, sample, when, index)
            if sample.weight is not None:
                contents = _revise(self._algorithm, contents, sample, np.asarray(error))
                self.stored = self.stored._replace(contents=contents)
        return state, _summarize(task, algorithm, state, when)


def _with_replay(state: RunState, stored: Stored | None) -> RunState:
    return state._replace(learned=state.learned._replace(stored=stored))


@program(static=(0,), donated=(2,))
def _store(
    task: Task, algorithm: OffPolicy, stored: Stored, rollout: Rollout, when: When
) -> tuple[Stored, Scalar]:
    return algorithm.store(task, stored, rollout, learner.occasion(task, algorithm, *when)[0])


@program(static=(0,), donated=(2,))
def _begin(task: Task, algorithm: OffPolicy, state: RunState, rollout: Rollout) -> RunState:
    state = learner.absorb(task, algorithm, state, rollout)
    learned = algorithm.pass_time(task, state.learned.learned)
    return state._replace(learned=state.learned._replace(learned=learned))


@program(static=(0,))
def _draw(
    task: Task, algorithm: OffPolicy, contents: Contents, when: When, index: Scalar
) -> Sample:
    return algorithm.draw(task, contents, *learner.occasion(task, algorithm, *when), index)


@program(static=(0,), donated=(2,))
def _learn(
    task: Task, algorithm: OffPolicy, state: RunState, sample: Sample, when: When, index: Scalar
) -> tuple[RunState, Array]:
    view = learner.lens(task, state), *learner.occasion(task, algorithm, *when)
    learned, error = algorithm.learn(task, state.learned.learned, sample, *view, index)
    return state._replace(learned=state.learned._replace(learned=learned)), error


@program(donated=(1,))
def _revise(algorithm: OffPolicy, contents: Contents, sample: Sample, error: Array) -> Contents:
    return algorithm.replay.revise(contents, sample, error)


@program(static=(0,))
def _summarize(task: Task, algorithm: OffPolicy, state: RunState, when: When) -> Summary:
    metrics = algorithm.metrics(state.learned.learned, learner.occasion(task, algorithm, *when)[0])
    return learner.summarize(task, algorithm, state, metrics)
