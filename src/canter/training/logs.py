"""The logs: progress.jsonl, progress.csv and TensorBoard events, under SB3's key names.

The JSON lines are the record. The CSV file is made again from them whenever it gains a column, or
the run goes back to a checkpoint.
"""

import contextlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

from canter.runs import PROGRESS, STEPS, read_progress
from canter.storage.atomic import write_atomically
from canter.tables import csv_bytes
from canter.training.events import EventFile
from canter.training.reports import Report

Row = dict[str, float | None]


class Logs:
    def __init__(self, folder: Path, steps: int) -> None:
        """Go on from the rows that the folder has, which end at or before `steps`."""
        self._folder, self._table = folder, folder / "progress.csv"
        with contextlib.ExitStack() as files:
            self._lines = files.enter_context((folder / PROGRESS).open("a", encoding="utf-8"))
            self._events = files.enter_context(contextlib.closing(EventFile(folder, steps)))
            self._rebuild_table()
            self._files = files.pop_all()

    def write(self, steps: int, values: Mapping[str, float | None]) -> None:
        """A key with no value at this step is null, or an empty cell."""
        row = {
            key: value if value is not None and math.isfinite(value) else None
            for key, value in values.items()
        }
        self._lines.write(f"{json.dumps(row)}\n")
        self._lines.flush()
        if row.keys() <= self._columns.keys():
            with self._table.open("ab") as table:
                table.write(csv_bytes([map(row.get, self._columns)]))
        else:
            self._rebuild_table()
        self._events.write(steps, {key: x for key, x in row.items() if x is not None})

    def _rebuild_table(self) -> None:
        rows = read_progress(self._folder)
        self._columns = dict.fromkeys(key for row in rows for key in row)
        lines = [self._columns, *(map(row.get, self._columns) for row in rows)]
        write_atomically(self._table, csv_bytes(lines if rows else []))

    def sync(self) -> None:
        """So that not even a power cut leaves the record behind a checkpoint."""
        os.fsync(self._lines.fileno())

    def close(self) -> None:
        self._files.close()


def row_of(report: Report) -> Row:
    result = report.evaluation
    return {
        STEPS: report.steps,
        "time/time_elapsed": round(report.seconds, 3),
        "time/fps": round(report.steps / report.seconds),
        "rollout/ep_rew_mean": report.mean_return,
        "rollout/ep_len_mean": report.mean_length,
        "rollout/success_rate": report.success_rate,
        "eval/mean_reward": result.mean if result else None,
        "eval/mean_ep_length": float(result.lengths.mean()) if result else None,
        "eval/success_rate": result.success_rate if result else None,
    } | {_key(name): float(f"{value:.7g}") for name, value in report.metrics.items()}


def _key(metric: str) -> str:
    return f"{'rollout' if metric == 'exploration_rate' else 'train'}/{metric}"
