"""A look at one throwaway env: its spaces, its speed, and what it does under a fixed seed."""

import contextlib
import copy
import math
import random
import statistics
import time
import zlib
from typing import NamedTuple

import numpy as np

from canter.envs.build import Recipe
from canter.envs.vector.block import Block, Traits
from canter.envs.vector.cores import usable_cores
from canter.envs.vector.masks import gives_masks
from canter.envs.wrappers import Env
from canter.seeds import global_generators_preserved
from canter.spaces import Layout

_WORKER_SECONDS = 4e-6
"""What each worker adds to a vector step: a message each way."""
_SMALL_JOB_SECONDS = 1.5
"""Below this much stepping, a worker cannot win back the time that it takes to start."""


class Trace(NamedTuple):
    """What an env did in its first steps."""

    steps: int
    checksum: int


class Probe(NamedTuple):
    traits: Traits
    env: Env
    step_seconds: float
    trace: Trace
    masked: bool
    """Whether it was asked for action masks, and gave one."""

    def best_processes(
        self, n_envs: int, total_steps: int | None = None, other_seconds: float = 0
    ) -> int:
        """The number of blocks, one for each process, that steps `n_envs` envs soonest.

        `other_seconds` is work that goes on beside each vector step, if a core is left for it.
        """
        if total_steps and total_steps * self.step_seconds < _SMALL_JOB_SECONDS:
            return 1

        def seconds(blocks: int) -> float:
            waiting = (blocks > 1) * 2 * _WORKER_SECONDS + (blocks - 1) * _WORKER_SECONDS
            stepping = math.ceil(n_envs / blocks) * self.step_seconds + waiting
            return max(stepping, other_seconds) if blocks < cores else stepping + other_seconds

        cores = usable_cores()
        return min(range(1, min(n_envs, cores) + 1), key=seconds)


def probe(
    recipe: Recipe, steps: int = 0, seconds: float = math.inf, *, masks: bool = False
) -> Probe:
    """Build one env, take random steps until either limit is reached, and close it."""
    with global_generators_preserved():
        random.seed(0)
        np.random.seed(0)
        with contextlib.closing(Block(recipe, range(1))) as block:
            env = block.envs[0]
            times, checksum = _take_steps(env, steps, seconds) if steps else ([], 0)
            # The first steps run cold, and one pause of the process should not decide.
            usual = sorted(times)[: len(times) * 9 // 10 + 1] or [0.0]
            trace = Trace(len(times), checksum)
            masked = False
            with contextlib.suppress(Exception, SystemExit):  # The real run will report it in full.
                masked = masks and gives_masks(env)
            return Probe(block.traits()[0], env.unwrapped, statistics.fmean(usual), trace, masked)


def timed_probe(recipe: Recipe) -> Probe:
    return probe(recipe, steps=40, seconds=0.1)


def _take_steps(env: Env, steps: int, seconds: float) -> tuple[list[float], int]:
    times: list[float] = []
    checksum = 0
    with contextlib.suppress(Exception, SystemExit):  # The real run will report it in full.
        layout, actions = Layout(env.observation_space), copy.deepcopy(env.action_space)
        actions.seed(0)
        env.reset(seed=0)
        while len(times) < steps and sum(times) < seconds:
            action, start = actions.sample(), time.perf_counter()
            observation, reward, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
            times.append(time.perf_counter() - start)
            for value in (*layout.split(observation), reward, terminated, truncated):
                checksum = zlib.crc32(np.asarray(value, float).tobytes(), checksum)
    return times, checksum
