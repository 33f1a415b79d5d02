"""How a study's env behaves, so that scores from before and after a change are never mixed."""

import contextlib
import functools
import math
import sys
import time

import msgspec
import numpy as np

from canter.envs.build import Recipe
from canter.envs.inspection import Inspection, Inspector
from canter.envs.random_play import RandomPlay
from canter.envs.trial import Trial
from canter.envs.vector.block import Block
from canter.envs.vector.placement import SERIAL, Placement
from canter.envs.vector.worker import TransferError
from canter.errors import EnvError
from canter.tuning.code_digest import code_digest

_MOST_STEPS, _MOST_SECONDS = 1024, 1.0
_TOLERANCE = 1e-5
"""Machines that share a study may round differently, so traces hold sums and not digests."""


class Stretch(msgspec.Struct, frozen=True):
    """Sums over some consecutive steps of seeded random play."""

    last_step: int
    observations: tuple[float, float]
    rewards: tuple[float, float]
    endings: tuple[float, float]
    varied: bool
    """Whether the rewards so far have had more than one value."""


class EnvRecord(msgspec.Struct, frozen=True):
    python: str
    code: str
    """A digest of bytecode, so it compares only under one version of Python."""
    trace: list[Stretch]
    """Empty if the env may not be played, or never runs the same twice."""

    def change_in_play(self, now: "EnvRecord") -> str | None:
        return _difference(self.trace, now.trace)

    def has_other_code(self, now: "EnvRecord") -> bool:
        return self.python == now.python and self.code != now.code

    def telling_steps(self, now: "EnvRecord") -> int:
        """How many steps both have played, or 0 if those never met a second value of reward."""
        shared = self.trace[: len(now.trace)]
        return shared[-1].last_step if shared and shared[-1].varied else 0


def record_env(
    recipe: Recipe, placement: Placement, known: Inspection | None, *, masks: bool, spared: bool
) -> EnvRecord:
    """A `spared` env of the user's is neither built nor stepped, so only its code is recorded."""
    found, trace = Trial(), []
    with Inspector(recipe, placement, masks=masks, known=known) as inspector:
        if not (inspector.standard or spared):
            found = inspector.inspect(2).trial or found
        if inspector.standard or found.trace:
            aside = (found.conflict or found.written or found.held) and placement != SERIAL
            with contextlib.suppress(EnvError, TransferError):  # A trial will report its errors.
                envs = inspector.one_in_a_worker() if aside else inspector.first
                try:
                    trace = envs.apply(_repeatable_trace, masks)  # type: ignore[attr-defined]
                finally:
                    envs.discard()  # type: ignore[attr-defined]
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return EnvRecord(python, code_digest([recipe.code, found.classes], found.written), trace)


def _repeatable_trace(block: Block, masks: bool) -> list[Stretch]:
    """Of two fresh copies, one after the other, if they agree."""
    first, second = _trace(block, masks), _trace(block, masks)
    return [] if _difference(first, second) else first[: len(second)]


def _trace(block: Block, masks: bool) -> list[Stretch]:
    """Stretches end at powers of two, so traces that the clock cut short still compare."""

    def restart_timeout() -> None:
        block.position[1] += 1

    trace: list[Stretch] = []
    build = functools.partial(RandomPlay, block.recipe, masks=masks, on_call=restart_timeout)
    with contextlib.suppress(EnvError), contextlib.closing(build()) as play:
        observations, rewards, endings = [_sums(*play.begin(0))], [], []
        deadline = math.inf
        for number in range(1, _MOST_STEPS + 1):
            step = play.step()
            observations.append(_sums(*step.successor))
            rewards.append(step.reward.item())
            endings.append(int(step.terminated.item()) - int(step.truncated.item()) / 2)
            if number.bit_count() == 1:
                half = number // 2
                seen, paid = np.array(observations[half:]), np.array(rewards[half:])
                sums = _sums(seen * (1, -1)), _sums(paid), _sums(np.array(endings[half:]))
                trace.append(Stretch(number, *sums, varied=len(set(rewards)) > 1))
                deadline = min(deadline, time.monotonic() + _MOST_SECONDS)  # Step 1 may compile.
            if time.monotonic() > deadline:
                break
    return trace


def _sums(*arrays: np.ndarray) -> tuple[float, float]:
    """Of the positive and the negative values apart, which cannot cancel, weighted by place."""
    values = np.concatenate([array.ravel() for array in arrays], dtype=np.float64)
    values *= np.arange(values.size, 2 * values.size) / values.size
    return float(np.maximum(values, 0).sum()), float(np.maximum(-values, 0).sum())


def _difference(one: list[Stretch], other: list[Stretch]) -> str | None:
    for before, now in zip(one, other, strict=False):
        for name in ("endings", "observations", "rewards"):
            sums = np.array([getattr(before, name), getattr(now, name)])
            if np.abs(sums[0] - sums[1]).max() > _TOLERANCE * sums.max():
                return f"its {name} differ by step {before.last_step} of seeded random play"
    return None
