"""What a study writes for people: trials.csv, best.yaml and two plots."""

import itertools
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from canter import runs
from canter.settings import as_data
from canter.storage.atomic import replacing, write_atomically
from canter.storage.yaml_files import write_yaml
from canter.tables import csv_bytes
from canter.tuning.judges import Finalist, TrialReport
from canter.tuning.start import Start

TRIALS, BEST = "trials.csv", "best.yaml"


def write_trials(
    folder: Path, trials: Sequence[TrialReport], start: Start, finalists: Sequence[Finalist] = ()
) -> None:
    names = list(dict.fromkeys(name for trial in trials for name in trial.changes))
    final = {each.trial.number: each.score if each.scores else "diverged" for each in finalists}
    rows: list[list[Any]] = [
        ["trial", "state", "score", "final_score", "steps", "seconds", *names, "scores", "reason"]
    ]
    for trial in trials:
        values = [trial.changes.get(name, as_data(start.value(name))) for name in names]
        cells = [json.dumps(x) if isinstance(x, list | tuple | dict) else x for x in values]
        outcome = trial.number, trial.outcome, trial.score, final.get(trial.number)
        rows.append([*outcome, trial.steps, trial.seconds, *cells, trial.scores, trial.reason])
    write_atomically(folder / TRIALS, csv_bytes(rows))


def listed_trials(folder: Path) -> set[int]:
    """The numbers in `trials.csv`, even if a spreadsheet has saved it in a form of its own."""
    rows = (folder / TRIALS).read_bytes() if (folder / TRIALS).is_file() else b""
    states = b"complete|pruned|diverged|invalid|failed"
    return set(map(int, re.findall(rb'(?m)^"?(\d{1,9})\W+(?:%b)' % states, rows)))


def config_of(best: Start) -> dict[str, Any]:
    """Every setting but the seed, so that no preset has a say."""
    config = runs.config_of(
        best.algorithm.name(), [best.run, best.algorithm], best.env, best.eval_env
    )
    return {name: value for name, value in config.items() if name != "seed"}


def write_best(folder: Path, best: Start) -> None:
    write_yaml(folder / BEST, config_of(best))


def write_plots(
    folder: Path, study: optuna.Study, trials: Sequence[TrialReport], finalists: Sequence[Finalist]
) -> None:
    figures = {"history": _history(trials, finalists), "importance": _bars(_importances(study))}
    for name, figure in figures.items():
        figure.axes[0].spines[["top", "right"]].set_visible(False)
        with replacing(folder / f"{name}.png") as draft:
            figure.savefig(draft, dpi=120)


def _history(trials: Sequence[TrialReport], finalists: Sequence[Finalist]) -> Figure:
    figure = Figure((7.5, 4), layout="constrained")
    panel = figure.add_subplot(xlabel="trial", ylabel="score")
    complete = [(x.number, x.score or 0.0) for x in trials if x.outcome == "complete"]
    groups: dict[str, tuple[Any, dict[str, Any]]] = {
        "complete": (complete, {"color": "C0", "s": 18}),
        "pruned": (
            [(x.number, x.score) for x in trials if x.outcome == "pruned"],
            {"color": "0.7", "s": 12},
        ),
        "on fresh seeds": (
            [(x.trial.number, x.score) for x in finalists if x.scores],
            {"color": "C1", "marker": "*", "s": 90},
        ),
    }
    numbers, scores = zip(*complete, strict=True)
    panel.step(numbers, [*itertools.accumulate(scores, max)], where="post", label="best so far")
    for label, (points, style) in groups.items():
        if points:
            panel.scatter(*zip(*points, strict=True), label=label, **style)
    if diverged := [x.number for x in trials if x.outcome == "diverged"]:
        floor: Any = {"transform": panel.get_xaxis_transform(), "marker": "x", "color": "C3"}
        panel.plot(diverged, [0.02] * len(diverged), linestyle="", label="diverged", **floor)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _importances(study: optuna.Study) -> dict[str, float]:
    """By PED-ANOVA (Watanabe et al., 2023), over the complete trials that were sampled."""
    sampled = optuna.create_study(direction="maximize")
    sampled.add_trials(x for x in study.trials if x.state.name == "COMPLETE" and x.params)
    if len(sampled.trials) < 2:
        return {}
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator()
        return optuna.importance.get_param_importances(sampled, evaluator=evaluator)


def _bars(importances: Mapping[str, float]) -> Figure:
    figure = Figure((7.5, 1.2 + 0.3 * len(importances)), layout="constrained")
    label = "importance for a high score" if importances else "too few complete trials to tell"
    panel = figure.add_subplot(xlabel=label)
    panel.barh(range(len(importances)), list(importances.values()))
    panel.set_yticks(range(len(importances)), list(importances), parse_math=False)
    panel.invert_yaxis()
    return figure
