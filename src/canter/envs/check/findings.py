"""Finding what is wrong or unusual about an env before training does."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from gymnasium import wrappers
from gymnasium.spaces import Box

from canter.envs.build import Recipe
from canter.envs.check import values
from canter.envs.check.gymnasium_checker import remarks
from canter.envs.check.sample import STEPS, Sample
from canter.envs.inspection import Inspection, Inspector
from canter.envs.random_play import RandomPlay
from canter.envs.trial import Trial
from canter.envs.vector.deadline import cut_short_after
from canter.envs.wrappers import layers
from canter.spaces import Layout, has_bounds

_SECONDS, _REPEAT_SECONDS, _LIMIT_SECONDS = 3.0, 1.0, 6.0
"""For the first run and for each that repeats it. A call into the env is cut off at the limit."""
_WAITING_SECONDS = 2e-4
_LONG = 5000
"""Fewer steps without an ending do not suggest that there is none."""


class Finding(NamedTuple):
    serious: bool
    """Whether training would fail or be wrong, rather than perhaps be worse or slower."""
    text: str
    fatal: bool = False
    """Whether the env cannot be stepped at all."""


class Checked(NamedTuple):
    inspection: Inspection
    findings: list[Finding]
    sample: Sample
    masked: bool
    seconds_to_start: float
    """For one copy to be built, reset and stepped once."""


def check(recipe: Recipe) -> Checked:
    """A ready-made env is only run, and stays open."""
    recipe = dataclasses.replace(recipe, seed=0)
    with Inspector(recipe) as inspector:
        inspection = inspector.inspect(2, thorough=True)
    trial, sample, again = inspection.trial or Trial(), Sample(), Sample()
    layout, start = Layout(inspection.traits.observation_space), time.perf_counter()
    with contextlib.closing(RandomPlay(recipe)) as play:
        build_seconds, remarked = time.perf_counter() - start, []
        with cut_short_after(_LIMIT_SECONDS):
            sample.take(play, _SECONDS)
        seconds = build_seconds + sample.reset_seconds + max(play.timings, default=(0, 0))[0]
        findings = list(_about_the_setup(play, Layout(inspection.traits.action_space)))
        if usable := bool(sample.rewards and not sample.error):
            with cut_short_after(_LIMIT_SECONDS / 2):
                again.take(play, _REPEAT_SECONDS, min(len(sample.rewards), STEPS))
            with cut_short_after(_REPEAT_SECONDS):
                remarked = [] if play.envs.closed else remarks(play.env, masked=play.masked)
    if usable:
        findings += _about_seeds(recipe, trial, sample, sample if inspection.standard else again)
        findings += [Finding(True, text) for text in values.outside_the_space(layout, sample)]
        texts = [] if inspection.standard and not trial.proven else [*_about_copies(trial)]
        texts += [*_about_habits(recipe, inspection, sample), *remarked]
        findings += [Finding(False, text) for text in texts]
    elif sample.error:
        findings.append(Finding(True, str(sample.error), fatal=True))
    else:
        text = f"the env did not answer a reset and a step within {_LIMIT_SECONDS:g} s."
        findings.append(Finding(False, f"{text} Little else could be checked.", fatal=True))
    return Checked(inspection, findings, sample, play.masked, seconds)


def _about_the_setup(play: RandomPlay, actions: Layout) -> Iterator[Finding]:
    for layer in layers(play.env):
        if isinstance(layer, wrappers.NormalizeObservation | wrappers.NormalizeReward):
            yield Finding(
                True,
                f"{type(layer).__name__} keeps statistics that no policy file holds. "
                "Use the normalize setting in its place.",
            )
    for index, leaf in enumerate(actions.leaves):
        if isinstance(leaf, Box) and not has_bounds(leaf.low, leaf.high).all():
            yield Finding(
                False,
                f"{actions.label(index, 'actions')} are unbounded: SAC cannot act in them, and "
                "PPO cannot know their scale. Give the action space finite bounds.",
            )


def _about_seeds(recipe: Recipe, trial: Trial, first: Sample, again: Sample) -> Iterator[Finding]:
    """`again` is a second run of the same copy, with the same seed and actions."""
    fresh = Sample()
    if not recipe.config.is_instance:
        with contextlib.closing(RandomPlay(recipe, 1)) as play, cut_short_after(_LIMIT_SECONDS / 2):
            fresh.take(play, _REPEAT_SECONDS, min(len(first.rewards), STEPS))
    if (step := _first_difference(first, fresh)) is not None and not trial.written:
        yield Finding(
            True,
            f"the env is not deterministic: two copies with one seed and the same actions differ "
            f"at step {step}. Call super().reset(seed=seed), and draw only from self.np_random.",
        )
    elif step is not None or _first_difference(first, again) is not None:
        cause = f" ({trial.unseeded})" if trial.unseeded and not trial.single else ""
        yield Finding(
            False,
            f"a seed does not fix an episode{cause}, as when each reset takes the next item of a "
            "data set. Each evaluation plays one fresh copy in order.",
        )


def _first_difference(one: Sample, other: Sample) -> int | None:
    pairs = enumerate(zip(one.digests, other.digests, strict=False))
    return next((step for step, (mine, theirs) in pairs if mine != theirs), None)


def _about_copies(trial: Trial) -> Iterator[str]:
    if trial.single:
        yield f"{trial.conflict}. Each gets a process. If only one copy may exist, set n_envs=1."
    elif trial.proven:
        yield f"{trial.conflict}, as with one simulator per process. Each gets a process."
    elif trial.conflict:
        yield f"{trial.conflict}. To be safe, each gets a process."
    if shared := [*trial.held, *sorted(trial.written)]:
        layout = "" if trial.conflict else ", so it runs serially unless you name a backend"
        yield f"the env shares state with its program ({', '.join(shared[:3])}){layout}."
    if trial.wait_seconds > max(_WAITING_SECONDS, trial.step_seconds / 2):
        yield (
            f"the env waits for {1000 * trial.wait_seconds:.2g} ms of each step, so the auto "
            "backend takes more processes than there are cores."
        )


def _about_habits(recipe: Recipe, inspection: Inspection, sample: Sample) -> Iterator[str]:
    layout = Layout(inspection.traits.observation_space)
    if sample.generators:
        yield (
            f"the env draws from the global generator of {' and '.join(sorted(sample.generators))}."
            " Each copy gets a seeded stream of its own, but self.np_random is the usual source."
        )
    for subject, form in sample.loose_forms.items():
        yield f"{subject} {form}. canter takes that loose form, but other libraries may not."
    if os.getcwd() != recipe.directory:  # noqa: PTH109
        yield "the env changes the working directory. canter's files stay where they were named."
    yield from values.odd_units(layout, sample)
    if inspection.standard:  # Some of those are known for goals that random actions never find.
        return
    if not (inspection.traits.time_limit or sample.episodes or len(sample.rewards) < _LONG):
        yield (
            f"the env has no time limit, and no episode ended in {len(sample.rewards):,} random "
            "steps. If none ever does, set max_episode_steps."
        )
    yield from values.never_varying(layout, sample)
