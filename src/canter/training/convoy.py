"""Runs on a compiled env that share one program, and take their cycles together under `vmap`."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from canter.compiled.programs import Program

if TYPE_CHECKING:
    from canter.training.compiled import CompiledCollector

MOST_TOGETHER = 64


def default_width(device: Any) -> int:
    """On a CPU, a batch of runs mostly takes longer than the runs one after the other."""
    return 1 if device.platform == "cpu" else MOST_TOGETHER


class Convoy:
    """Its members are asked for their cycles in turn. The first has them run for all, and the
    others find theirs waiting. A member's state stays its own, so it can stop or be saved alone.
    """

    def __init__(self, members: Sequence["CompiledCollector"]) -> None:
        self.members = list(members)
        self._waiting: dict[CompiledCollector, tuple[int, Any]] = {}
        self._horizon = 0

    @contextlib.contextmanager
    def travelling(self) -> Iterator[None]:
        members = self.members if len(self.members) > 1 else []
        for member in members:
            member.convoy = self
        try:
            yield
        finally:
            for member in members:
                member.convoy = None

    def leave(self, member: object) -> None:
        self.members = [each for each in self.members if each is not member]

    def run(
        self, asker: "CompiledCollector", program: Callable[..., Any], cycles: int, horizon: int
    ) -> tuple[int, Any] | None:
        """The cycles that were run and the result of `program`. None if `asker` has no company."""
        if self._waiting and horizon != self._horizon:  # Its schedules are not theirs.
            self._waiting.pop(asker, None)
            self.leave(asker)
            asker.convoy = None
            return None
        if asker in self._waiting:
            return self._waiting.pop(asker)
        company = [
            member
            for member in self.members
            if member.kind == asker.kind and not (member.watch or member.progress)
            if member.cycles == asker.cycles and member not in self._waiting
        ]
        if len(company) < 2:
            return None
        width = 2 ** (len(company) - 1).bit_length()  # Each is a compilation, so there are few.
        operands = [member.operands for member in (company + [asker] * width)[:width]]
        stacked = asker.put(jax.tree.map(lambda *each: np.stack(each), *operands))
        env, task, _ = asker.kind
        results = _batched(program)(env, task, *stacked, np.int32(cycles), np.float32(horizon))
        results, self._horizon = jax.tree.map(np.asarray, results), horizon
        for index, member in enumerate(company):
            self._waiting[member] = cycles, jax.tree.map(lambda x, i=index: x[i, ...], results)
        return self._waiting.pop(asker)


@functools.cache
def _batched(program: Callable[..., Any]) -> Callable[..., Any]:
    def run(env: Any, task: Any, *operands: Any) -> Any:
        return jax.vmap(functools.partial(program, env, task), (0, 0, 0, None, None))(*operands)

    return Program(run, static=(0, 1), donated=(3, 4))
