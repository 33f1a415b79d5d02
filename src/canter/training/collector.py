"""What the loop needs of a collector: run cycles of collecting and learning."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np

from canter.algorithms.interface import Algorithm, Task
from canter.arrays import Leaves
from canter.envs.monitor import Episode
from canter.envs.vector.interface import Envs, Step
from canter.errors import DivergedError
from canter.networks.preprocessor import Offsets
from canter.spaces import Layout
from canter.training.cycles import epoch_of
from canter.training.learner import Names, RunState, Summary, summarize
from canter.training.reports import StepReport
from canter.training.runtime import put


class Collector(abc.ABC):
    backend: str
    outlives_its_envs: ClassVar[bool]
    """Whether the state is still worth saving after an env has failed."""

    def __init__(self, task: Task, algorithm: Algorithm, state: RunState, device: Any) -> None:
        self.task, self.algorithm, self.device = task, algorithm, device
        self.actor = algorithm.actor(task)
        self.steps_per_cycle = task.n_envs * algorithm.rollout_length
        self._cycles = 0
        self.summary = summarize(task, algorithm, state, {})
        """Of the newest cycle."""
        self.state: RunState = self.put(state)
        self.traced_algorithm: Algorithm = self.put(algorithm)
        self.offsets: Offsets | None = None
        """What is subtracted from observations before they are learned from, once that is known."""
        self.policy_actor = self.actor
        """The actor for raw observations."""
        self.envs: Envs | None = None
        """The Python envs, if there are any."""
        self.interrupted = False
        self.watch: Callable[[StepReport], None] | None = None
        """Is shown every step that brings the steps to `watch_from` or more."""
        self.watch_from = 0

    def set_offsets(self, offsets: Offsets | None) -> None:
        self.offsets, self.policy_actor = offsets, self.actor
        if offsets:
            preprocessor = self.actor.preprocessor.with_offsets(offsets)
            self.policy_actor = dataclasses.replace(self.actor, preprocessor=preprocessor)

    def interrupt(self) -> None:
        """Make `run` return at the next point that is safe. A signal handler may call this."""
        self.interrupted = True

    @property
    def cycles(self) -> int:
        return self._cycles

    @cycles.setter
    def cycles(self, count: int) -> None:
        self._cycles = count
        if (epoch := epoch_of(count)) != self.state.epoch:
            self.state = self.state._replace(epoch=epoch)

    @property
    def learned_steps(self) -> int:
        return self.cycles * self.steps_per_cycle

    @property
    def steps(self) -> int:
        return self.learned_steps + self.progress * self.task.n_envs

    @property
    @abc.abstractmethod
    def progress(self) -> int:
        """The steps that each env has taken in the cycle under way."""

    @abc.abstractmethod
    def run(self, cycles: int, horizon: int) -> list[Episode]:
        """Run up to `cycles` cycles. How a run is cut into calls does not change its result."""

    def arrays(self) -> dict[str, Any]:
        """The part of a checkpoint that lives on devices, and always has the same shapes."""
        return {"run": self.state}

    def notes(self) -> dict[str, Any]:
        """The rest of it."""
        vector, names = self.summary
        notes = {"cycles": self.cycles, "summary": np.asarray(vector), "metrics": list(names)}
        return notes | {"offsets": self.offsets}

    def restore(self, arrays: dict[str, Any], notes: dict[str, Any]) -> None:
        self.state, self.cycles = arrays["run"], notes["cycles"]
        self.summary = Summary(notes["summary"], Names(notes["metrics"]))
        self.set_offsets(notes.get("offsets", {}))

    @abc.abstractmethod
    def begin(self, state: RunState, seed: int) -> None:
        """Go on from another state, with new episodes."""

    def _adopt(self, state: RunState) -> None:
        self.summary = summarize(self.task, self.algorithm, state, {})
        self.state = jax.tree.map(lambda x: x if isinstance(x, jax.Array) else self.put(x), state)
        self.cycles = int(state.cycle_count)

    def policy_notes(self) -> dict[str, Any]:
        return {}

    def is_finite(self) -> bool:
        """Whether all that is learned is, and not only the policy."""
        learned = self.algorithm.networks(self.state.learned), self.state.normalizer
        return all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(learned))

    def put(self, tree: Any) -> Any:
        return put(tree, self.device)

    def diverged(self) -> DivergedError:
        return DivergedError(
            f"training diverged by step {self.steps:,}: the network's numbers are no longer "
            "finite. Lower learning_rate, or set normalize if observations or rewards are large."
        )

    def _show(self, observation: Leaves, action: Leaves, step: Step, infos: dict[str, Any]) -> None:
        assert self.watch
        task = self.task
        self.watch(
            StepReport(
                self.steps,
                _as_given(task.observations, observation),
                _as_given(task.actions, action),
                np.array(step.reward, float),
                _as_given(task.observations, step.successor),
                step.terminated.copy(),
                step.truncated.copy(),
                step.episodes,
                np.ones(task.n_envs, bool) if step.valid is None else step.valid.copy(),
                _as_given(task.observations, step.observation) if step.observation else None,
                infos,
            )
        )


def _as_given(layout: Layout, leaves: Leaves) -> Any:
    """A copy in the form of the space, without any action mask."""
    return layout.join(list(map(np.array, leaves, layout.dtypes)))
