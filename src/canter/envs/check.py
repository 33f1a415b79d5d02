"""Finding what is wrong with an env before training does, and how fast it runs."""

import contextlib
import re
import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import check_env

from canter.envs.build import Recipe
from canter.envs.vector.block import Traits
from canter.envs.vector.cores import usable_cores
from canter.envs.vector.make import Placement, open_envs
from canter.envs.vector.probe import probe
from canter.envs.wrappers import layers
from canter.errors import ConfigError, EnvError
from canter.spaces import Layout, has_bounds

_STEPS, _SECONDS = 1000, 3.0
"""A trial run stops at whichever comes first."""
_ADVICE_WE_DO_NOT_NEED = (
    "different from the unwrapped|infinity. This is probably too|symmetric and normalized"
    "|unconventional shape|not within the observation space"
)


class Finding(NamedTuple):
    serious: bool
    """Whether training would fail or be wrong, rather than perhaps be worse."""
    text: str
    fatal: bool = False
    """Whether the env cannot be stepped at all."""


class Speed(NamedTuple):
    backend: str
    n_envs: int
    steps_per_second: float


def check(recipe: Recipe) -> tuple[Traits, list[Finding]]:
    traits = probe(recipe).traits
    findings = list(_gymnasium_findings(recipe))
    try:
        findings += _trial_findings(recipe, traits)
    except EnvError as error:
        findings.append(Finding(True, str(error), fatal=True))
    boxes = [leaf for leaf in Layout(traits.action_space).leaves if isinstance(leaf, Box)]
    if not all(has_bounds(box.low, box.high).all() for box in boxes):
        text = "actions are unbounded: SAC cannot act in them, and PPO cannot know their scale."
        findings.append(Finding(False, f"{text} Give the action space finite bounds."))
    return traits, findings


def _gymnasium_findings(recipe: Recipe) -> Iterator[Finding]:
    with contextlib.closing(recipe.build()) as env, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        for layer in layers(env):
            if isinstance(layer, wrappers.NormalizeObservation | wrappers.NormalizeReward):
                yield Finding(
                    True,
                    f"{type(layer).__name__} keeps statistics that no policy file holds. "
                    "Use the normalize setting in its place.",
                )
        try:
            check_env(env, skip_render_check=True, skip_close_check=True)
        except Exception as error:
            text = _one_line(error) or type(error).__name__
            harmless = "share an object" in text  # canter copies all that an env returns.
            yield Finding(not harmless, f"Gymnasium's checker: {text}")
    texts = [_one_line(warning.message) for warning in caught if "WARN" in str(warning.message)]
    for text in dict.fromkeys(texts):
        if not re.search(_ADVICE_WE_DO_NOT_NEED, text):
            yield Finding(False, f"Gymnasium's checker: {text}")


def _one_line(message: object) -> str:
    return " ".join(re.sub(r"\x1b\[\d+m|WARN: ", "", str(message)).split())[:400]


def _trial_findings(recipe: Recipe, traits: Traits) -> Iterator[Finding]:
    first, outside, episodes = _trial(recipe, _STEPS, _SECONDS)
    second, _, _ = _trial(recipe, len(first) - 1, np.inf)
    if outside:
        yield Finding(True, outside)
    for step, (one, other) in enumerate(zip(first, second, strict=True)):
        if one != other:
            yield Finding(
                True,
                f"the env is not deterministic: two runs with one seed and the same actions "
                f"differ at step {step}. Call super().reset(seed=seed), and draw only from "
                "self.np_random.",
            )
            break
    if traits.time_limit is None:
        seen = f"{episodes} episodes ended in {len(first) - 1:,} random steps"
        yield Finding(False, f"the env has no time limit ({seen}). Set max_episode_steps.")


def _trial(recipe: Recipe, steps: int, seconds: float) -> tuple[list[int], str | None, int]:
    """A digest of each step of a seeded run, the first observation outside its space, and the
    number of episodes. The stepping loop itself raises on NaNs and wrong shapes.
    """
    with open_envs(recipe, 1, Placement("serial"), seed=0) as envs:
        layout, deadline = envs.observation_layout, time.perf_counter() + seconds
        observation = envs.restart([0])
        digests, outside, episodes = [_digest(*observation)], _outside(layout, observation, 0), 0
        while len(digests) <= steps and time.perf_counter() < deadline:
            step = envs.advance(envs.action_layout.split(envs.action_space.sample()))
            outside = outside or _outside(layout, step.observation, len(digests))
            digests.append(_digest(*step.observation, step.reward, step.terminated, step.truncated))
            episodes += len(step.episodes)
    return digests, outside, episodes


def _digest(*arrays: np.ndarray) -> int:
    return hash(tuple(array.tobytes() for array in arrays))


def _outside(layout: Layout, observation: Any, step: int) -> str | None:
    for index, (leaf, batch) in enumerate(zip(layout.leaves, observation, strict=True)):
        if batch[0] not in leaf:
            label = layout.label(index, "observation")
            return _one_line(
                f"the {label} is outside its space at step {step}: {batch[0]} in {leaf}"
            )
    return None


def measure_speeds(recipe: Recipe) -> Iterator[Speed]:
    """Steps per second under random actions, for each backend that can run the env."""
    cores = min(usable_cores(), 16)
    for n_envs in (1, max(8, 2 * cores), max(16, 4 * cores)):
        for backend in ("serial", "process")[: 1 + (n_envs > 1)]:
            try:
                envs = open_envs(recipe, n_envs, Placement(backend), seed=0)  # type: ignore[arg-type]
            except ConfigError:
                continue
            with envs:
                actions = [envs.action_space.sample() for _ in range(32)]
                envs.reset()
                start, count = time.perf_counter(), 0
                while (elapsed := time.perf_counter() - start) < 0.3:
                    envs.step(actions[count % len(actions)])
                    count += 1
            yield Speed(backend, n_envs, count * n_envs / elapsed)


def recommend(speeds: list[Speed]) -> Speed:
    """The fewest envs that come within a tenth of the best speed."""
    best = max(speed.steps_per_second for speed in speeds)
    near = [speed for speed in speeds if speed.steps_per_second >= 0.9 * best]
    return min(near, key=lambda speed: (speed.n_envs, -speed.steps_per_second))
