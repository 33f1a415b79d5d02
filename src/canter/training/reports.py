"""What callbacks, logs and the progress bar are told."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from canter.envs.monitor import Episode
from canter.envs.vector.infos import of_step
from canter.evaluation import Evaluation


@dataclasses.dataclass(frozen=True)
class Report:
    """Where training stands."""

    steps: int
    """Env steps so far, over all envs and all calls of `learn`."""
    target: int
    """The steps at which this call of `learn` ends."""
    seconds: float
    """Wall time spent in `learn` so far."""
    episodes: Sequence[Episode]
    """Those that ended since the report before."""
    mean_return: float | None
    """Raw, over the last 100 episodes, as are the next two."""
    mean_length: float | None
    success_rate: float | None
    metrics: dict[str, float]
    """The algorithm's losses and rates at its last update. NaN before it has any."""
    evaluation: Evaluation | None = None
    """Present if the policy was evaluated at this step."""
    evaluations_since_best: int = 0
    """How many evaluations have followed the first that had the highest mean."""

    @property
    def last(self) -> bool:
        return self.steps >= self.target

    @property
    def new_best(self) -> bool:
        """Whether there is an evaluation, and it beats every one before."""
        return self.evaluation is not None and self.evaluations_since_best == 0


@dataclasses.dataclass(frozen=True, eq=False)
class StepReport:
    """One step of every env, with a row for each. The arrays are raw, and are copies."""

    steps: int
    """Env steps so far, these included."""
    observations: Any
    actions: Any
    rewards: np.ndarray
    next_observations: Any
    """Where the actions led, also where that ended an episode."""
    terminated: np.ndarray
    truncated: np.ndarray
    episodes: Sequence[Episode]
    """Those that this step ended."""
    valid: np.ndarray
    """False where an env spent the step on a reset, as those of EnvPool do."""
    new_observations: Any
    """What is acted on next: after an ending, the start of an episode. None on a compiled env."""
    _batched_infos: dict[str, Any] = dataclasses.field(repr=False)

    @functools.cached_property
    def infos(self) -> list[dict[str, Any]]:
        """What each env's `step` gave."""
        return of_step(self._batched_infos, self.terminated | self.truncated)


def crossed(before: int, after: int, frequency: int) -> bool:
    """A frequency fires on passing a multiple of itself. 0 never fires."""
    return frequency > 0 and after // frequency > before // frequency
