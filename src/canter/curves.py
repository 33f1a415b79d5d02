"""Learning curves of runs, with those that differ only in their seeds as one."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canter import runs
from canter.envs.registry import needs_extra
from canter.errors import ConfigError, unknown
from canter.importing import UNWRITABLE
from canter.intervals import mean_and_margin

AXES = {"steps": (runs.STEPS, "env steps"), "time": ("time/time_elapsed", "seconds")}
RETURN = "rollout/ep_rew_mean"
_TITLES = {RETURN: "training return", "eval/mean_reward": "evaluation return"}
_NO_EFFECT = {"seed", *runs.BOOKKEEPING}
_POINTS = 500


class Curve(NamedTuple):
    env: str
    label: str
    x: np.ndarray
    mean: np.ndarray
    margin: np.ndarray
    """Half the width of the 95% interval. NaN for a single run."""


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """Each path is a run folder, or has some at any depth."""
    found: dict[Path, Path] = {}
    for path in paths:
        inside = sorted(log.parent for log in path.rglob(runs.PROGRESS)) if path.is_dir() else []
        if not inside:
            raise ConfigError(f"{path} holds no run: there is no {runs.PROGRESS} in or under it.")
        found |= {folder.resolve(): folder for folder in inside}
    return list(found.values())


def read_curves(folders: Sequence[Path], x: str = "steps", y: str = RETURN) -> list[Curve]:
    if x not in AXES:
        raise unknown("x axis", x, AXES)
    groups: dict[str, dict[Any, np.ndarray]] = {}
    logged: set[str] = set()
    for folder in folders:
        rows, config = runs.read_progress(folder), runs.read_config(folder / runs.CONFIG)
        logged.update(key for row in rows for key in row)
        points = np.array([(row[AXES[x][0]], row[y]) for row in rows if row.get(y) is not None])
        settings = json.dumps({k: v for k, v in _flat(config) if k not in _NO_EFFECT}, default=str)
        if len(points):
            groups.setdefault(settings, {})[folder] = points
        elif y in logged:
            logging.getLogger("canter").warning("%s has no value of %s.", folder, y)
    if not groups:
        known = y in logged or not logged
        raise ConfigError(f"no run has a value of {y} yet.") if known else unknown("key", y, logged)
    every = [json.loads(settings) for settings in groups]
    return [
        Curve(
            str(settings.get("env.id")),
            _label(settings, every, len(each)),
            *_band([*each.values()]),
        )
        for settings, each in zip(every, groups.values(), strict=True)
    ]


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict) and f"{prefix}{name}" in ("env", "env.kwargs"):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value.get(UNWRITABLE, value) if type(value) is dict else value


def _label(settings: dict[str, Any], every: list[dict[str, Any]], count: int) -> str:
    """The algorithm, and what sets these runs apart from its others on the env."""
    kin = [x for x in every if all(x.get(k) == settings.get(k) for k in ("algorithm", "env.id"))]
    own = [f"{k}={v}" for k, v in settings.items() if any(other.get(k) != v for other in kin)]
    parts = [str(settings.get("algorithm")).upper(), *own[:3], *["…"] * (len(own) > 3)]
    return " ".join(parts) + f", {count} runs" * (count > 1)


def _band(each: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Over the stretch that all the runs cover. If there is none, a run keeps its last value."""
    start = max(points[0, 0] for points in each)
    stop = max(start, min(points[-1, 0] for points in each))
    x = np.unique(np.concatenate([points[:, 0] for points in each]).clip(start, stop))
    x = x if len(x) <= _POINTS or len(each) == 1 else np.linspace(start, stop, _POINTS)
    return x, *mean_and_margin([np.interp(x, *points.T) for points in each])


def draw(curves: Sequence[Curve], x: str, y: str, *, window: bool = False) -> Any:
    """A Matplotlib figure, with a panel for each env."""
    with needs_extra("Plotting", "plot"):
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter
    make: Any = Figure
    if window:
        from matplotlib.pyplot import figure as make
    envs = list(dict.fromkeys(curve.env for curve in curves))
    columns = min(3, len(envs))
    rows = -(-len(envs) // columns)
    figure = make(figsize=(6.4 * columns, 4 * rows), layout="constrained")
    for index, env in enumerate(envs):
        panel = figure.add_subplot(rows, columns, index + 1)
        for _, label, at, mean, margin in (curve for curve in curves if curve.env == env):
            [line] = panel.plot(at, mean, label=label, marker="o" if len(at) < 15 else None)
            shade = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
            panel.fill_between(at, mean - margin, mean + margin, **shade)
        panel.set(title=env, xlabel=AXES[x][1], ylabel=_TITLES.get(y, y))
        panel.xaxis.set_major_formatter(EngFormatter(sep="") if x == "steps" else "{x:g}")
        panel.grid(alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
        for text in (panel.title, panel.yaxis.label, *panel.legend(frameon=False).get_texts()):
            text.set_parse_math(False)
    return figure
