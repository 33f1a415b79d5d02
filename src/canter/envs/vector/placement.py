"""How many processes step the envs."""

import dataclasses
import math
import os
from typing import Literal, NamedTuple

from canter import limits
from canter.envs.vector.blocks import Crew
from canter.envs.vector.cores import usable_cores
from canter.envs.vector.on_ray import count_blocks
from canter.errors import ConfigError
from canter.settings import Count, Positive, Settings

_WORKER_SECONDS, _WAKING_SECONDS = 4e-6, 40e-6
"""What each worker adds to a vector step: a message each way, and more if it has to be woken."""
_START_SECONDS = 0.3
"""The processor time that a worker takes to start."""
_SMALL_JOB_SECONDS = 1.5
"""Below this much stepping, a worker cannot win back the time that it takes to start."""
_WORKER_BYTES = 100_000_000
"""The memory that `auto` counts for a worker."""
_MOST_WAITING = 64
"""The most processes that `auto` takes for envs that wait."""


@dataclasses.dataclass(frozen=True)
class Placement(Settings):
    """Where the user wants Python envs to run."""

    backend: Literal["auto", "serial", "process", "ray"] = "auto"
    n_processes: Count | None = None
    timeout: Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backend == "serial" and (self.timeout or self.n_processes):
            raise ConfigError("timeout and n_processes need backend='process', not 'serial'.")

    def crew(self, n_envs: int, *, evaluation: bool) -> Crew:
        """As the settings say, for envs that may share a process. Plain `auto` is serial here."""
        if self.backend == "ray":
            blocks = count_blocks(n_envs, self.n_processes, evaluation=evaluation)
            return Crew(blocks, False, self.timeout, on_ray=True)
        if self in (AUTO, SERIAL):
            return Crew()
        require_workers()
        blocks = min(n_envs, self.n_processes or max(2, usable_cores()))
        # An env that hangs can be stopped only if it is in another process.
        local = self.timeout is None and blocks > 1
        return Crew(blocks - local, local, self.timeout)

    def one_each(self, n_envs: int, *, evaluation: bool) -> Crew:
        """A process for each env, and none of them this one."""
        if self.backend == "ray":
            count_blocks(n_envs, n_envs, evaluation=evaluation)
        require_workers()
        return Crew(n_envs, False, self.timeout, on_ray=self.backend == "ray")


AUTO, SERIAL = Placement(), Placement("serial")


def require_workers() -> None:
    if os.name != "posix":
        raise ConfigError("worker processes need Linux or macOS. Use backend='serial'.")


class Job(NamedTuple):
    """What the envs are opened for, as far as that is known."""

    steps: int | None = None
    other_seconds: float = 0.0
    """Work that goes on beside each vector step, if a core is left for it."""


def best_processes(
    n_envs: int, job: Job, step_seconds: float, wait_seconds: float = 0, extra_seconds: float = 0
) -> int:
    """The number of blocks, one for each process, that steps `n_envs` envs soonest.

    An env leaves its core free for `wait_seconds` of each step. With any worker, a vector step
    takes `extra_seconds` more.
    """
    if os.name != "posix" or (job.steps and job.steps * step_seconds < _SMALL_JOB_SECONDS):
        return 1
    cores = usable_cores()

    def seconds(blocks: int) -> float:
        each = _WORKER_SECONDS if blocks <= cores else _WAKING_SECONDS
        overhead = (blocks > 1) * (2 * _WORKER_SECONDS + extra_seconds) + (blocks - 1) * each
        if blocks > cores and job.steps:
            overhead += _START_SECONDS * blocks / cores * n_envs / job.steps
        computing = n_envs * (step_seconds - wait_seconds) / min(blocks, cores)
        stepping = max(math.ceil(n_envs / blocks) * step_seconds, computing) + overhead
        beside = blocks < cores or wait_seconds > step_seconds / 2
        return max(stepping, job.other_seconds) if beside else stepping + job.other_seconds

    most = max(cores, _MOST_WAITING) if wait_seconds else cores
    most = min(most, limits.processes_that_fit(_WORKER_BYTES))
    return min(range(1, min(n_envs, most) + 1), key=seconds)
