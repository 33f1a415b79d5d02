"""How fast an env runs on each backend."""

import dataclasses
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from canter.envs.build import Recipe
from canter.envs.check.findings import Checked
from canter.envs.inspection import Inspector
from canter.envs.trial import Trial
from canter.envs.vector.cores import usable_cores
from canter.envs.vector.interface import Envs
from canter.envs.vector.layout import open_envs
from canter.envs.vector.masks import MaskedEnvs
from canter.envs.vector.placement import Placement
from canter.spaces import random_allowed

_SECONDS, _MOST_SECONDS = 0.3, 2.0
"""For each layout: of stepping, and of building, resetting and one step, or else it is left out."""


class Speed(NamedTuple):
    backend: str
    n_envs: int
    steps_per_second: float


def measure_speeds(recipe: Recipe, checked: Checked) -> Iterator[Speed]:
    """Under random actions, for each backend that gives right results."""
    trial, cores = checked.inspection.trial or Trial(), min(usable_cores(), 16)
    backends = ["serial"] if trial.held or trial.written else ["serial", "process"]
    if trial.conflict or trial.wait_seconds > trial.step_seconds / 2:
        backends = ["auto"]
    sizes = [] if trial.single else [max(8, 2 * cores), max(16, 4 * cores)]
    for backend, n_envs in [("serial", 1), *((each, size) for size in sizes for each in backends)]:
        at_once = n_envs if backend == "auto" else 1
        if checked.seconds_to_start * n_envs / at_once < _MOST_SECONDS:
            placement = Placement(backend)  # type: ignore[arg-type]
            inspector = Inspector(
                dataclasses.replace(recipe, seed=0), placement, known=checked.inspection
            )
            inspector.quiet = True
            with open_envs(inspector, n_envs) as envs:
                speed = _steps_per_second(MaskedEnvs(envs) if checked.masked else envs)
            yield Speed(backend, n_envs, speed)


def _steps_per_second(envs: Envs) -> float:
    layout, rng = envs.action_layout, np.random.default_rng(0)
    actions = [layout.split(envs.action_space.sample()) for _ in range(32)]
    observation = envs.restart(range(envs.num_envs))
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS:
        action = actions[count % len(actions)]
        if isinstance(envs, MaskedEnvs):
            action = random_allowed(layout, action, observation[-1], rng)
        observation, count = envs.advance(action).observation, count + 1
    return count * envs.num_envs / elapsed


def recommend(speeds: list[Speed]) -> Speed:
    """The fewest envs that come within a tenth of the best speed."""
    best = max(speed.steps_per_second for speed in speeds)
    near = [speed for speed in speeds if speed.steps_per_second >= 0.9 * best]
    return min(near, key=lambda speed: (speed.n_envs, -speed.steps_per_second))
