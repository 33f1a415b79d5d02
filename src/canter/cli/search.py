"""`canter search`, and `canter resume` on its folders."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from canter import runs
from canter.cli.finish import way_on
from canter.cli.paths import fixed, shown
from canter.cli.settings import SET, combine, env_config, read_layers
from canter.cli.watchdog import killed_if_stuck
from canter.errors import ConfigError
from canter.search.plan import find_method, split_settings
from canter.search.run import Search, SearchReport
from canter.settings import merged
from canter.training.progress import Bar, show_score
from canter.trust import Source

_PARTS = 1000


def search(
    name: str,
    env: str,
    flags: Mapping[str, str | None],
    config: Path | None,
    assignments: Sequence[str],
    out: Path | None,
    *,
    trust: bool,
) -> None:
    method = find_method(name)
    root, out = fixed(Path("runs")), out and fixed(out)
    layers = list(read_layers(config, assignments, env, method.name, trust=trust))
    if any(layer.get("eval_env") for _, layer in layers):
        raise ConfigError("a search takes no eval_env. Use env.eval_kwargs.")
    settings = combine(method.name, functools.partial(split_settings, method), layers)
    settings |= {flag: value for flag, value in flags.items() if value is not None}
    runs.announce_imports(described := env_config(layers, env))
    runs.network_modules(settings, ["genome"])
    folder = out or runs.new_run_folder(root, method.name, env)
    with (
        runs.removed_if_empty(folder, out is None),
        Search(name, described, run_dir=folder, **settings) as run,
    ):
        _finish(run, folder)


def resume(folder: Path, env: str | None, assigned: Mapping[str, Any], *, trust: bool) -> None:
    saved = runs.read_config(folder / runs.CONFIG)
    layers = [(Source(folder / runs.CONFIG, trust, folder), saved), (SET, assigned)]
    settings = merged(saved, assigned)
    changes = {name: settings[name] for name in assigned.keys() - {"env"}}
    with Search.resume(folder, env_config(layers, env), trust=trust, **changes) as run:
        if run.complete:
            print(
                f"{shown(folder)} is complete, at {run.candidates:,} candidates. "
                "For more, raise --budget."
            )
        else:
            _finish(run, folder)


def _finish(run: Search, folder: Path) -> None:
    plan, objective = run.plan, run.objective
    limits = {"candidates": plan.search.budget, "steps": plan.search.steps}
    start = f", from candidate {run.candidates:,}" * bool(run.candidates)
    print(
        f"{plan.method.name} on {plan.env.name}{start}: "
        f"{' or '.join(f'{limit:,} {unit}' for unit, limit in limits.items() if limit)}, "
        f"{objective.backend} backend, seed {objective.seed}",
        flush=True,
    )
    tenths = int(10 * run.progress)

    def show(report: SearchReport) -> None:
        nonlocal tenths
        status = (
            f"{report.candidates:,} candidates  {report.steps / report.seconds:,.0f} steps/s  "
            f"round {show_score(report.mean)}  best {show_score(report.best)}"
        ) + (f"  eval {show_score(run.evaluation.mean)}" if run.evaluation else "")
        bar.update(int(_PARTS * report.progress), _PARTS, status)
        if not bar.shows and tenths < (tenths := int(10 * report.progress)):
            print(f"{report.progress:4.0%}  {status}", flush=True)

    try:
        with (
            killed_if_stuck(way_on(folder)),
            Bar(_PARTS, "starting", int(_PARTS * run.progress)) as bar,
        ):
            run.run(show)
    finally:
        if not run.complete and run.candidates:
            saved = run.saved_candidates
            behind = "" if saved == run.candidates else f", and saved at {saved:,}"
            print(f"Stopped at {run.candidates:,} candidates{behind}.\n{way_on(folder)}")
    if run.complete:
        print(
            f"Scored {run.candidates:,} candidates in {run.seconds:.1f} s, of which their "
            f"{run.steps:,} steps took {run.rollout_seconds:.1f} s.\n"
            f"The winner, on fresh episodes: {run.evaluation}\nThe run is in {shown(folder)}"
        )
