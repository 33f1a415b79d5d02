"""What the loop needs of a collector: run cycles of collecting and learning."""

import abc
from typing import Any

from canter.algorithms.interface import Algorithm, Task
from canter.envs.monitor import Episode
from canter.errors import DivergedError
from canter.training.learner import RunState, summarize
from canter.training.runtime import put


class Collector(abc.ABC):
    def __init__(self, task: Task, algorithm: Algorithm, state: RunState, device: Any) -> None:
        self.task, self.algorithm, self.device = task, algorithm, device
        self.actor = algorithm.actor(task)
        self.steps_per_cycle = task.n_envs * algorithm.rollout_length
        self.cycles = 0
        self.summary = summarize(task, algorithm, state, {})
        """Of the newest cycle."""
        self.state: RunState = self.put(state)
        self.traced_algorithm: Algorithm = self.put(algorithm)
        self.interrupted = False
        """Set from a signal handler, to make `run` return at the next point that is safe."""

    @property
    def steps(self) -> int:
        return self.cycles * self.steps_per_cycle

    @abc.abstractmethod
    def run(self, cycles: int, horizon: int) -> list[Episode]:
        """Run up to `cycles` cycles. How a run is cut into calls does not change its result."""

    def put(self, tree: Any) -> Any:
        return put(tree, self.device)

    def diverged(self) -> DivergedError:
        return DivergedError(
            f"training diverged by step {self.steps:,}: the network's numbers are no longer "
            "finite. Lower learning_rate, or set normalize if observations or rewards are large."
        )
