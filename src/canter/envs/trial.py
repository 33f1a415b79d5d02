"""Finding out from throwaway copies how an env behaves: alone, again, and beside another copy."""

import contextlib
import dataclasses
import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from canter.envs.build import Recipe
from canter.envs.footprint import Footprint, is_users
from canter.envs.mirror import Mirror, state_of
from canter.envs.origins import Lasting
from canter.envs.random_play import RandomPlay, digest, step_digest
from canter.envs.vector.block import Block
from canter.envs.vector.blocks import BlockEnvs
from canter.envs.vector.cores import times_waited
from canter.envs.vector.deadline import cut_short_after
from canter.envs.vector.failures import same_instance_error
from canter.envs.wrappers import layers
from canter.errors import EnvError
from canter.importing import is_importable

_FEWEST_STEPS, _ENOUGH_STEPS, _MOST_STEPS = 4, 32, 1000
_SECONDS = 0.2
"""A run goes on to the end of an episode, unless it meets this limit or that of the steps."""
_LIMIT_SECONDS = 5.0
"""For the whole trial, besides four times what the first copy took to build."""
_PLAIN = int, float, str, np.generic, np.ndarray, list, tuple, dict, set, np.random.Generator


@dataclasses.dataclass(frozen=True)
class Trial:
    step_seconds: float = 0.0
    wait_seconds: float = 0.0
    """The part of a step in which the env leaves its core free, as it does for a socket."""
    masked: bool | None = None
    """Whether it gives action masks. None if it was never reset."""
    trace: tuple[int, ...] = ()
    """A digest of each of a fresh copy's first steps."""
    conflict: str | None = None
    """Why copies may not share a process, unless they have been shown to be independent."""
    proven: bool = False
    """Whether the conflict was seen, and not just impossible to rule out."""
    single: bool = False
    """Whether a second copy failed beside the first, before either had been stepped."""
    error: EnvError | None = None
    """Of the very first reset."""
    unseeded: str | None = None
    """Why a seed may not fix an episode."""
    seen_unseeded: bool = False
    """Whether two episodes with one seed really differed."""
    written: frozenset[str] = frozenset()
    """The labels of the program's globals that the env changes."""
    held: tuple[str, ...] = ()
    """The labels of the program's objects that the env keeps."""
    classes: tuple[type, ...] = ()


def time_steps(envs: BlockEnvs, *, masks: bool) -> Trial:
    """All that there is to find out about a standard env."""
    play = RandomPlay(envs, masks=masks)
    trace, waited, deadline = [digest(*play.begin(0))], times_waited(), time.perf_counter() + 0.1
    while len(trace) <= _ENOUGH_STEPS and time.perf_counter() < deadline:
        trace.append(step_digest(play.step()))
    return Trial(*_usual_step(play, waited), play.masked, tuple(trace))


def _usual_step(play: RandomPlay, waited_before: int) -> tuple[float, float]:
    """The first steps run cold, and one pause of the process should not decide."""
    usual = sorted(play.timings)[: len(play.timings) * 9 // 10 + 1] or [(0.0, 0.0)]
    seconds, computed = map(statistics.fmean, zip(*usual, strict=True))
    waits = times_waited() - waited_before >= len(usual) / 2  # A busy machine only preempts it.
    return seconds, max(0.0, seconds - computed) if waits else 0.0


class Comparison:
    """The trial of an env that canter does not know.

    Args:
        recipe: Of the env.
        first: A copy in this process that nothing has touched, if there is one.
        neighbour: What to run beside a copy, if not another copy.
        masks: False to take no notice of action masks.
        on_call: Is called before each call into an env.
    """

    def __init__(
        self,
        recipe: Recipe,
        first: BlockEnvs | None,
        *,
        neighbour: Recipe | None = None,
        masks: bool = True,
        on_call: Callable[[], Any] = lambda: None,
    ) -> None:
        self._recipe, self._first, self._neighbour = recipe, first, neighbour
        self._options: dict[str, Any] = {"masks": masks, "on_call": on_call}
        self._copies, self._failed_alone = contextlib.ExitStack(), False
        self._trial = Trial(conflict="its copies took too long to compare", unseeded="it is slow")

    def run(self, footprint: Footprint, before: Mirror, build_seconds: float) -> Trial:
        """`before` is of the program's globals before any copy was built."""
        self._generators, watched = list(footprint.generators.values()), Mirror(footprint)
        if hasattr(torch := sys.modules.get("torch"), "default_generator"):
            self._generators.append(torch.default_generator)  # type: ignore[union-attr]
        with self._copies, cut_short_after(_LIMIT_SECONDS + 4 * build_seconds):
            self._compare()
        changed = {*watched.changes(), *before.changes(), *footprint.generators}
        return dataclasses.replace(
            self._trial,
            written=frozenset(footprint.written | changed),
            held=tuple(footprint.held),
            classes=tuple(footprint.classes),
        )

    def _note(self, **facts: Any) -> None:
        self._trial = dataclasses.replace(self._trial, **facts)

    def _copy(self, source: Recipe | BlockEnvs, entropy: int) -> RandomPlay:
        source = _seeded(source, entropy) if isinstance(source, Recipe) else source
        play = RandomPlay(source, entropy, self._generators, **self._options)
        self._copies.callback(play.close)
        return play

    def _compare(self) -> None:
        """Nothing is stepped until two copies have been built and reset."""
        try:
            one = self._copy(self._recipe, 0)
            other = self._copy(self._first or self._recipe, 1)
        except EnvError:
            return self._note_single("built")
        if one.env.unwrapped is other.env.unwrapped:
            raise same_instance_error(self._recipe.config.name)
        self._lasting = Lasting(one.env).generators()
        try:
            others_start = digest(*other.begin(0)), _attributes(other)
        except EnvError as error:
            return self._note(conflict="it failed on a reset", error=error)
        try:
            start = digest(*one.begin(0)), _attributes(one)
        except EnvError:
            return self._note_single("reset")
        reference, telling = self._reference(one, start[0])
        self._note(unseeded=_difference(start[1], others_start[1], "from copy to copy"))
        if start[0] != others_start[0]:
            self._note_unseeded("two copies start differently under one seed")
        if not telling:
            self._note(conflict="too little happened in its first steps to compare its copies")
        elif self._repeats(one, reference, other, start[1]):
            self._note(conflict=None)
        else:
            one.close()
            other.close()
            self._compare_fresh_copies(reference)

    def _compare_fresh_copies(self, reference: list[int]) -> None:
        again = "an episode came out differently the second time, under one seed"
        if self._fresh_copy_repeats(reference, beside=True):
            self._note(conflict=None)
            if not self._failed_alone:
                self._note_unseeded(again)
        elif self._fresh_copy_repeats(reference, beside=False):
            self._note(conflict="its copies disturb each other within a process", proven=True)
        else:
            self._note(conflict="it never runs the same twice, so its copies cannot be compared")
            self._note(trace=())
            self._note_unseeded(again)

    def _note_single(self, verb: str) -> None:
        conflict = f"a second copy cannot be {verb} in the same process"
        self._note(conflict=conflict, proven=True, single=True, unseeded="it was not tried")

    def _note_unseeded(self, reason: str) -> None:
        self._note(unseeded=reason, seen_unseeded=True)

    def _reference(self, play: RandomPlay, start: int) -> tuple[list[int], bool]:
        """The digests of a run alone, and whether a disturbance would have shown in them."""
        digests, ended, waited, began = [start], False, times_waited(), time.perf_counter()
        self._note(masked=play.masked)
        try:
            while len(digests) <= (_ENOUGH_STEPS if ended else _MOST_STEPS):
                allowed = _SECONDS if len(digests) > _FEWEST_STEPS else 3 * _SECONDS
                if time.perf_counter() - began > allowed:
                    break
                digests.append(step_digest(step := play.step()))
                began = (
                    time.perf_counter() if len(digests) == 2 else began
                )  # It may import or compile.
                ended = ended or bool(step.episodes)
        except EnvError:  # If the real run meets it too, that will report it.
            self._failed_alone = True
        seconds, waiting = _usual_step(play, waited)
        trace = tuple(digests[: _ENOUGH_STEPS + 1])
        self._note(step_seconds=seconds, wait_seconds=waiting, trace=trace)
        varied = len(set(digests[1:])) > 1 and len(digests) > _FEWEST_STEPS
        return digests, varied or ended or self._failed_alone or len(digests) > _MOST_STEPS

    def _fresh_copy_repeats(self, reference: list[int], *, beside: bool) -> bool:
        with contextlib.suppress(EnvError), contextlib.ExitStack() as closing:
            closing.callback((play := self._copy(self._recipe, 0)).close)
            Lasting(play.env).set(self._lasting)
            neighbour = self._copy(self._recipe, 1) if beside else None
            closing.callback((neighbour or play).close)
            return self._repeats(play, reference, neighbour)
        return False

    def _repeats(
        self,
        play: RandomPlay,
        reference: list[int],
        neighbour: RandomPlay | None,
        attributes: dict[str, Any] | None = None,
    ) -> bool:
        """Whether a run comes out as the reference, while a neighbour is reset, run and closed."""
        with contextlib.suppress(EnvError):
            if digest(*play.begin(0)) != reference[0]:
                return False
            if attributes is not None and not self._trial.unseeded:
                changed = _difference(attributes, _attributes(play), "from episode to episode")
                self._note(unseeded=changed)
            if neighbour and self._neighbour:
                neighbour = self._copy(self._neighbour, 1)
            turns = _turns(neighbour, len(reference) - 1) if neighbour else iter(())
            for expected in reference[1:]:
                next(turns, None)
                if step_digest(play.step()) != expected:
                    return False
            return True
        return False


def _seeded(recipe: Recipe, entropy: int) -> Recipe:
    """With a seed that is not the run's, so that copies differ if their constructor draws."""
    return dataclasses.replace(recipe, seed=2**64 + entropy)


def _turns(neighbour: RandomPlay, count: int) -> Iterator[None]:
    """Its doings before each of `count` steps. It acts less often later on, to save time."""
    neighbour.begin(1)
    for turn in range(count - max(1, count // 8)):
        if turn < _ENOUGH_STEPS or turn % 8 == 0:
            with contextlib.suppress(EnvError):  # Its random actions are not the reference's.
                neighbour.step()
        yield
    neighbour.close()


def _attributes(play: RandomPlay) -> dict[str, Any]:
    """The plain data of the env and its wrappers, in a form that can be compared."""
    found = {}
    for layer in layers(play.env):
        if not type(layer).__module__.startswith("canter.envs."):
            for name, value in vars(layer).items():
                if isinstance(value, Iterator):  # Nothing shows how far it has come.
                    found[name] = Iterator, object()
                elif isinstance(value, _PLAIN) or is_users(type(value).__module__):
                    found[name] = type(value), state_of(value)
    return found


def _difference(one: dict[str, Any], other: dict[str, Any], between: str) -> str | None:
    for name in sorted(one.keys() & other.keys()):
        if one[name][0] is other[name][0] and one[name][1] != other[name][1]:
            return f"its attribute {name!r} differs {between}"
    return None


def compare_in_worker(block: Block, neighbour: Recipe | None, masks: bool) -> Trial:
    """The block's own env stays idle. Its position moves, so that each call has the timeout."""

    def move() -> None:
        block.position[1] += 1

    comparison = Comparison(block.recipe, None, neighbour=neighbour, masks=masks, on_call=move)
    found = comparison.run(block.footprint, Mirror(block.footprint), block.build_seconds)
    return dataclasses.replace(found, classes=tuple(filter(is_importable, found.classes)))


def repeats_in_worker(block: Block, trace: tuple[int, ...], masks: bool) -> bool:
    """Whether a fresh copy in the block's process starts as the trial's did in the program's."""
    build = functools.partial(RandomPlay, _seeded(block.recipe, 0), masks=masks)
    with contextlib.suppress(EnvError), contextlib.closing(build()) as play:
        return digest(*play.begin(0)) == trace[0] and all(
            step_digest(play.step()) == expected for expected in trace[1:]
        )
    return False
