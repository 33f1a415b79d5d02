"""progress.csv and TensorBoard events, under Stable-Baselines3's key names."""

import csv
import math
from pathlib import Path
from typing import Any

from canter.training.events import EventFile
from canter.training.loop import Report


class Logs:
    def __init__(self, folder: Path) -> None:
        self._file = (folder / "progress.csv").open("x", newline="", encoding="utf-8")
        self._csv = csv.writer(self._file)
        self._events = EventFile(folder)

    def write(self, report: Report) -> None:
        """Every row has every column. One with no value yet is left empty."""
        row = _row(report)
        known = {key: x for key, x in row.items() if x is not None and math.isfinite(x)}
        if self._file.tell() == 0:
            self._csv.writerow(row)
        self._csv.writerow([known.get(key) for key in row])
        self._file.flush()
        self._events.write(report.steps, known)

    def close(self) -> None:
        self._file.close()
        self._events.close()


def _row(report: Report) -> dict[str, Any]:
    result = report.evaluation
    return {
        "time/total_timesteps": report.steps,
        "time/time_elapsed": round(report.seconds, 3),
        "time/fps": round(report.steps / report.seconds),
        "rollout/ep_rew_mean": report.mean_return,
        "rollout/ep_len_mean": report.mean_length,
        "rollout/success_rate": report.success_rate,
        "eval/mean_reward": result and result.mean,
        "eval/mean_ep_length": result and float(result.lengths.mean()),
        "eval/success_rate": result and result.success_rate,
    } | {_key(name): float(f"{value:.7g}") for name, value in report.metrics.items()}


def _key(metric: str) -> str:
    return f"{'rollout' if metric == 'exploration_rate' else 'train'}/{metric}"
