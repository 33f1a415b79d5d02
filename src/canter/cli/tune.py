"""`canter tune`."""

import collections
import json
import math
import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from canter import runs
from canter.algorithms import find_algorithm
from canter.cli.paths import fixed, shown
from canter.cli.settings import SET, read_layers, read_run
from canter.cli.watchdog import killed_if_stuck
from canter.training.progress import Bar, show_score
from canter.tuning.judges import TrialReport
from canter.tuning.options import StudySettings
from canter.tuning.storage import find_folder
from canter.tuning.study import Study, Tuning


def tune(
    name: str,
    env: str,
    flags: Mapping[str, str | None],
    config: Path | None,
    assignments: Sequence[str],
    space: Path | None,
    out: Path | None,
    storage: str | None,
    ray: str | None,
    *,
    trust: bool,
    trust_config: bool = False,
) -> None:
    """`--config` gives the first trial. What `--set` gives holds for every trial."""
    algorithm = find_algorithm(name)
    root, out = fixed(Path("studies")), out and fixed(out)
    layers = list(
        read_layers(config, assignments, env, algorithm.name(), trust=trust or trust_config)
    )
    given: dict[str, Any] = {flag: value for flag, value in flags.items() if value is not None}
    options = StudySettings(
        **{key: given.pop(key) for key in StudySettings.names() if key in given}
    )
    settings, described, eval_env = read_run(algorithm, env, layers, given)
    held = {**dict(layers).get(SET, {}), **given}
    study = Study(name, described, eval_env, settings, held, space, options, out)
    if space:
        study.space.require_trusted(runs.source_of(space, trust=trust))
    folder = out or find_folder(root, env, study.definition)
    with runs.removed_if_empty(folder, out is None), Bar(options.trials, "starting") as bar:
        progress = _Progress(study, folder, bar)
        way_on = f"The same command continues the study in {shown(folder)}"
        try:
            with killed_if_stuck(way_on):
                result = study.run(
                    folder, storage, ray, progress.on_trial, progress.on_start, trust=trust
                )
        except (KeyboardInterrupt, SystemExit):
            print(f"Stopped. {way_on}")
            raise
    _show(result, study)
    print(f"The study is in {shown(folder)}. To train with the winner:")
    command = ["canter", "train", name, env, "--config", shown(folder / "best.yaml")]
    print(f"  {shlex.join(command)}")


class _Progress:
    def __init__(self, study: Study, folder: Path, bar: Bar) -> None:
        self._study, self._folder, self._bar = study, folder, bar
        self._finished, self._best = 0, -math.inf

    def on_start(self, earlier: list[TrialReport], workers: int) -> None:
        study, options = self._study, self._study.options
        print(
            f"Tuning {study.plan.algorithm.name()} on {study.plan.env.name}: {options.trials:,} "
            f"trials of {_count(options.seeds, 'seed')} and {study.steps:,} steps, "
            f"{_count(workers, 'worker')}\nSearching {', '.join(study.space.dimensions)}",
            flush=True,
        )
        if options.target is not None:
            print(f"Scores are runs to {options.target:g} per hour, or below 0 the return missing.")
        if earlier:
            print(f"Continuing from the {_count(len(earlier), 'trial')} in {shown(self._folder)}")
        for trial in earlier:
            self._count(trial)
        self._earlier, self._began = self._finished, time.monotonic()
        self._bar.update(self._finished, options.trials, "compiling")

    def _count(self, trial: TrialReport) -> None:
        self._finished += trial.outcome != "failed"
        if trial.outcome == "complete":
            self._best = max(self._best, trial.score or 0.0)

    def on_trial(self, trial: TrialReport) -> None:
        self._count(trial)
        total = self._study.options.trials
        rate = 3600 * (self._finished - self._earlier) / (time.monotonic() - self._began)
        score = trial.reason if trial.score is None else f"{show_score(trial.score):>9}"
        best = f"  best {show_score(self._best)}" if self._best > -math.inf else ""
        print(f"trial {trial.number:<4} {trial.outcome:9}{score}{best}", flush=True)
        status = f"{rate:,.0f} trials/h" if self._finished < total else "scoring the finalists"
        self._bar.update(self._finished, total, status)


def _show(result: Tuning, study: Study) -> None:
    counts = collections.Counter(trial.outcome for trial in result.trials)
    print(f"\nTrials: {', '.join(f'{count} {outcome}' for outcome, count in counts.items())}")
    if result.finalists:
        print(f"Finalists, on {_count(study.options.final_seeds, 'fresh seed')}:")
    for each in result.finalists:
        margin = "" if math.isnan(each.margin) else f" ± {show_score(each.margin)}"
        score = f"{show_score(each.score)}{margin}" if each.scores else "diverged"
        before = show_score(each.trial.score or 0.0)
        print(f"  trial {each.trial.number:<4} {score:20} ({before} in the search)")
    print("The winner:" if result.changes else "The starting settings won.")
    for name, value in result.changes.items():
        print(f"  {name}: {f'{value:.3g}' if isinstance(value, float) else json.dumps(value)}")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
