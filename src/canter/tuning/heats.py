"""Sharing out work among a pool's workers, wherever they are."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Protocol

from canter.pools.interface import Lost, Pool
from canter.tuning.start import Changes
from canter.tuning.trainer import Failure, RunKey

_numbers = itertools.count()


@dataclasses.dataclass(eq=False)
class Entry:
    """Settings to train on some seeds."""

    changes: Changes
    seeds: Sequence[int]
    trial: Any
    number: int = dataclasses.field(default_factory=lambda: next(_numbers))


class Judge(Protocol):
    marks: Sequence[int]
    """The steps at which entries are scored."""

    def wanted(self) -> int:
        """How many more entries it would give now."""

    def enter(self) -> Entry: ...

    def scored(self, entry: Entry, mark: int, scores: list[float]) -> bool:
        """Whether the entry goes on. `mark` is an index of `marks`."""

    def failed(self, entry: Entry, failure: Failure) -> None: ...

    def lost(self, entry: Entry, reason: str) -> None: ...


@dataclasses.dataclass(eq=False)
class _Heat:
    """Entries that advance in step, with their runs dealt out among some workers."""

    entries: list[Entry]
    shares: dict[int, list[RunKey]]
    mark: int = 0
    awaited: set[int] = dataclasses.field(default_factory=set)
    results: dict[RunKey, float | Failure] = dataclasses.field(default_factory=dict)


class Heats:
    def __init__(self, pool: Pool, entries_to_a_heat: int) -> None:
        self._pool, self._entries_to_a_heat = pool, entries_to_a_heat
        self._heats: dict[int, _Heat] = {}
        """By worker."""

    def run(self, judge: Judge) -> None:
        """Until the judge wants no more, and every entry has ended."""
        while True:
            while self._pool.idle and (wanted := judge.wanted()):
                self._begin(judge, wanted)
            if not (self._heats or judge.wanted()):
                return
            if not (news := self._pool.wait()):
                continue
            number, reply = news
            if isinstance(reply, Lost):
                self._lose(judge, number, reply.reason)
            else:
                heat = self._heats[number]
                heat.results |= reply
                heat.awaited.remove(number)
                self._go_on(judge, heat)

    def _begin(self, judge: Judge, wanted: int) -> None:
        """An entry's seeds are spread over workers only if that keeps no other entry waiting."""
        idle = self._pool.idle
        count = min(self._entries_to_a_heat, -(-wanted // len(idle)))
        entries = [judge.enter() for _ in range(count)]
        keys = [(entry.number, seed) for entry in entries for seed in entry.seeds]
        n_workers = min(len(keys), max(1, len(idle) // wanted))
        heat = _Heat(entries, {idle.pop(): keys[n::n_workers] for n in range(n_workers)})
        self._heats |= dict.fromkeys(heat.shares, heat)
        self._send(judge, heat)

    def _send(self, judge: Judge, heat: _Heat) -> None:
        changes = {entry.number: entry.changes for entry in heat.entries}
        steps = judge.marks[heat.mark] - [0, *judge.marks][heat.mark]
        heat.awaited, heat.results = set(heat.shares), {}
        for number, keys in heat.shares.items():
            runs = {key: changes[key[0]] for key in keys if key[0] in changes}
            self._pool.send(number, "advance", runs, steps, heat.mark == len(judge.marks) - 1)

    def _go_on(self, judge: Judge, heat: _Heat) -> None:
        if heat.awaited:
            return
        heat.entries = [entry for entry in heat.entries if self._goes_on(judge, heat, entry)]
        heat.mark += 1
        if heat.entries:
            self._send(judge, heat)
            return
        for number in heat.shares:
            del self._heats[number]
            self._pool.idle.append(number)

    def _goes_on(self, judge: Judge, heat: _Heat, entry: Entry) -> bool:
        results: list[Any] = [heat.results.get((entry.number, seed)) for seed in entry.seeds]
        if failures := [result for result in results if isinstance(result, Failure)]:
            judge.failed(entry, failures[0])
        elif judge.scored(entry, heat.mark, results) and heat.mark + 1 < len(judge.marks):
            return True
        self._pool.note_progress()
        return False

    def _lose(self, judge: Judge, number: int, reason: str) -> None:
        if heat := self._heats.pop(number, None):
            del heat.shares[number]
            heat.awaited.discard(number)
            entries, heat.entries = heat.entries, []
            for entry in entries:
                judge.lost(entry, reason)
            self._go_on(judge, heat)
