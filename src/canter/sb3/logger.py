"""The model's `logger`: a table on the terminal, and canter's logs in `tensorboard_log`."""

import collections
import numbers
import re
from pathlib import Path
from typing import Any

import numpy as np

from canter.errors import ConfigError
from canter.training.logs import Logs


class Logger:
    def __init__(self) -> None:
        self.name_to_value: dict[str, Any] = {}
        self.dir: str | None = None
        self.verbose = 0
        self._counts: collections.Counter[str] = collections.Counter()
        self._excluded: dict[str, tuple[str, ...]] = {}
        self._logs: Logs | None = None

    def open(self, root: str, name: str, steps: int, *, new: bool) -> None:
        """In `root/name_<n>`: the highest that is there, or with `new` the one after."""
        matches = (re.fullmatch(rf"{re.escape(name)}_(\d+)", x.name) for x in Path(root).glob("*"))
        number = max((int(match[1]) for match in matches if match), default=0) + new
        (folder := Path(root, f"{name}_{number}")).mkdir(parents=True, exist_ok=True)
        self.dir, self._logs = str(folder), Logs(folder, steps)

    def close(self) -> None:
        if self._logs:
            self._logs.close()
            self._logs = None

    def record(self, key: str, value: Any, exclude: str | tuple[str, ...] | None = None) -> None:
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if not isinstance(value, numbers.Real | str):
            raise ConfigError(
                f"the logger takes numbers and text, but {key} is a {type(value).__name__}. "
                "Write pictures and histograms with a TensorBoard writer on logger.get_dir()."
            )
        self.name_to_value[key] = value
        self._excluded[key] = (exclude,) if isinstance(exclude, str) else exclude or ()

    def record_mean(
        self, key: str, value: Any, exclude: str | tuple[str, ...] | None = None
    ) -> None:
        if value is not None:
            mean, self._counts[key] = self.name_to_value.get(key, 0.0), self._counts[key] + 1
            self.record(key, mean + (value - mean) / self._counts[key], exclude)

    def dump(self, step: int = 0) -> None:
        if self._logs:
            row = self._without("tensorboard").items()
            self._logs.write(step, {key: x for key, x in row if not isinstance(x, str)})
        if self.verbose and (shown := self._without("stdout")):
            print(_table(shown), flush=True)
        self.name_to_value.clear()
        self._counts.clear()

    def _without(self, output: str) -> dict[str, Any]:
        values = self.name_to_value.items()
        return {key: x for key, x in values if output not in self._excluded.get(key, ())}

    def info(self, *parts: Any) -> None:
        if self.verbose:
            print(*parts)

    log = info

    def get_dir(self) -> str | None:
        return self.dir


def _table(values: dict[str, Any]) -> str:
    rows: dict[tuple[str, str], tuple[str, str]] = {}
    for key, value in sorted(values.items()):
        group, slash, name = key.rpartition("/")
        rows |= {(group, ""): (f"{group}/", "")} if slash else {}
        text = f"{value:.3g}" if isinstance(value, float) else str(value)
        rows[group, name] = "   " * bool(slash) + name, text
    left, right = (max(len(row[side]) for row in rows.values()) for side in (0, 1))
    rule = "-" * (left + right + 7)
    return "\n".join([rule, *(f"| {a:{left}} | {b:{right}} |" for a, b in rows.values()), rule])
