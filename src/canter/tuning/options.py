"""The settings of a study."""

import dataclasses
from typing import Annotated, Literal

from msgspec import Meta

from canter.seeds import Stream, env_seeds
from canter.settings import Count, Natural, Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudySettings(Settings):
    trials: Annotated[int, Meta(ge=1, le=10**6)] = 50
    """How many the study is to have finished, those of earlier calls included."""
    seeds: Annotated[int, Meta(ge=1, le=1000)] = 3
    """Runs in each trial. Its score is the mean of their last evaluations."""
    target: float | None = None
    """Tune for the wall time to this return. A run then scores how often it could get there in an
    hour, or if it never does, its best return less this."""
    sampler: Literal["tpe", "random"] = "tpe"
    """`tpe` or `random`."""
    pruner: Literal["median", "halving", "none"] = "median"
    """`median`, `halving` or `none`."""
    evaluations: Annotated[int, Meta(ge=1, le=1000)] = 4
    """How often a trial is scored, and so can be pruned."""
    finalists: Natural = 3
    """The best trials, which are trained again on fresh seeds. With 0, the best trial wins."""
    final_seeds: Annotated[int, Meta(ge=1, le=1000)] = 5
    """Runs of each finalist."""
    jobs: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    """Workers. By default one for each core, as far as memory allows, or each CPU of a cluster."""
    together: Count | None = None
    """On a compiled env, how many runs of a worker train as one program. By default 1 on a CPU,
    where more are slower, and 64 elsewhere."""

    def marks(self, steps: int) -> list[int]:
        count = min(self.evaluations, steps)
        return [steps * number // count for number in range(1, count + 1)]

    def trial_seeds(self, root: int) -> list[int]:
        """Even, and the same for every trial, so that all are scored on the same episodes."""
        return [seed & ~1 for seed in env_seeds(root, Stream.TUNING, self.seeds, 0)]

    def fresh_seeds(self, root: int) -> list[int]:
        return [seed | 1 for seed in env_seeds(root, Stream.TUNING, self.final_seeds, 1)]
