"""Finished episodes, and the CSV file that records them."""

import csv
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from canter.tables import as_cell, rounded_score

SUCCESS = "is_success"


class Episode(NamedTuple):
    env: int
    score: float
    """The sum of raw rewards."""
    length: int
    info: Mapping[str, Any]
    """`is_success` and the monitor keys, where the last step's info had them."""


def success_rate(episodes: Iterable[Episode]) -> float | None:
    """The share of successes among the episodes that report one or the other."""
    reported = [episode.info.get(SUCCESS) for episode in episodes]
    known = [bool(value) for value in reported if value is not None]
    return sum(known) / len(known) if known else None


class Monitor:
    """Writes episodes to a file, which is opened in `mode`: `x`, `w` or `a`."""

    def __init__(self, path: Path, env_name: str | None, keys: Sequence[str], mode: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open(mode, newline="", encoding="utf-8")
        self._start, self._keys = time.time(), keys
        self._csv = csv.writer(self._file)
        if self._file.tell():
            with path.open("rb") as file:
                self._start = json.loads(file.readline()[1:])["t_start"]
            return
        self._file.write(f"#{json.dumps({'t_start': self._start, 'env_id': env_name})}\n")
        self._csv.writerow(["r", "l", "t", *map(as_cell, keys)])
        self._file.flush()

    def record(self, episodes: Iterable[Episode]) -> None:
        elapsed = round(time.time() - self._start, 6)
        for _, score, length, info in episodes:
            extra = [as_cell(info.get(key)) for key in self._keys]
            self._csv.writerow([rounded_score(score), length, elapsed, *extra])
        self._file.flush()

    def close(self) -> None:
        self._file.close()
