"""A look at one throwaway env, to learn its spaces and whether workers would pay."""

import contextlib
import math
import statistics
import time
from typing import NamedTuple

from canter.envs.build import Recipe
from canter.envs.vector.block import Block, Traits
from canter.envs.vector.cores import usable_cores
from canter.envs.wrappers import Env
from canter.seeds import global_generators_preserved

_TIMED_STEPS, _TIMED_SECONDS = 40, 0.1
_WORKER_SECONDS = 6e-6
"""What each worker adds to a vector step: a message each way."""
_SMALL_JOB_SECONDS = 1.5
"""Below this much stepping, a worker cannot win back the time that it takes to start."""


class Probe(NamedTuple):
    traits: Traits
    step_seconds: float
    """Zero if it was not timed."""
    env: Env

    def best_processes(self, n_envs: int, total_steps: int | None = None) -> int:
        """The number of blocks, one for each process, that steps `n_envs` envs soonest."""
        if total_steps and total_steps * self.step_seconds < _SMALL_JOB_SECONDS:
            return 1

        def seconds(blocks: int) -> float:
            waiting = (blocks > 1) * 2 * _WORKER_SECONDS + (blocks - 1) * _WORKER_SECONDS
            return math.ceil(n_envs / blocks) * self.step_seconds + waiting

        return min(range(1, min(n_envs, usable_cores()) + 1), key=seconds)


def probe(recipe: Recipe, *, timed: bool) -> Probe:
    """Build one env and close it. If `timed`, it first takes a few random steps."""
    with global_generators_preserved(), contextlib.closing(Block(recipe, range(1))) as block:
        env = block.envs[0]
        return Probe(block.traits()[0], _time_steps(env) if timed else 0.0, env.unwrapped)


def _time_steps(env: Env) -> float:
    times: list[float] = []
    with contextlib.suppress(Exception, SystemExit):  # The real run will report it in full.
        env.reset(seed=0)
        while len(times) < _TIMED_STEPS and sum(times) < _TIMED_SECONDS:
            action = env.action_space.sample()
            start = time.perf_counter()
            if any(env.step(action)[2:4]):
                env.reset()
            times.append(time.perf_counter() - start)
    # The first steps run cold, and one pause of the process should not decide.
    return statistics.fmean(sorted(times)[: len(times) * 9 // 10 + 1]) if times else 0.0
