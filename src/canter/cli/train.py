"""`canter train` and `canter resume`."""

import collections
import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from canter import runs
from canter.algorithms import find_algorithm
from canter.cli.progress import show_progress
from canter.cli.settings import combine, env_config, eval_env_config, read_layers
from canter.envs.config import merged
from canter.errors import ConfigError
from canter.files import write_yaml
from canter.intervals import mean_and_margin
from canter.settings import Count, checked
from canter.training.agent import Agent
from canter.training.plan import make_plan, split_settings
from canter.training.reports import Report
from canter.training.run_folder import config_of
from canter.training.saved_run import require_run


def train(
    name: str,
    env: str,
    flags: Mapping[str, str | None],
    config: Path | None,
    assignments: Sequence[str],
    out: Path | None,
    seeds: str | None,
) -> None:
    algorithm, layers = find_algorithm(name), list(read_layers(config, assignments))
    given = {flag: value for flag, value in flags.items() if value is not None}
    settings: dict[str, Any] = combine(algorithm, layers) | given
    split_settings(algorithm, settings)
    count = checked("seeds", seeds, Annotated[int, Meta(ge=1, le=10_000)] | None)
    described, eval_env = env_config(layers, env), eval_env_config(layers)
    runs.announce_imports(described, eval_env)
    runs.network_modules(settings)
    with _new_folder(out, algorithm.name(), env) as folder:
        if count is None:
            agent = Agent(name, described, run_dir=folder, eval_env=eval_env, **settings)
        else:
            plan = make_plan(
                name, described, settings | {"seed": settings.get("seed") or 0}, eval_env
            )
            with runs.claim(folder):  # A folder with only a config resumes from the start.
                for seed in range(first := plan.run.seed or 0, first + count):
                    runs.seed_folder(folder, seed).mkdir()
                    path = runs.seed_folder(folder, seed) / runs.CONFIG
                    write_yaml(path, config_of(plan.with_settings(seed=seed)))
    if count is None:
        preset = "its preset" if agent.preset == env else f"the {agent.preset} preset"
        _finish(agent, f"{algorithm.name()} on {env} with {preset}", folder)
    else:
        resume(folder, None, None, [])


@contextlib.contextmanager
def _new_folder(out: Path | None, algorithm: str, env: str) -> Iterator[Path]:
    folder = out or runs.new_run_folder(Path("runs"), algorithm, env)
    try:
        yield folder
    except BaseException:
        if out is None:
            with contextlib.suppress(OSError):
                os.removedirs(folder)  # Only while empty: a run that never began leaves nothing.
        raise


def resume(folder: Path, steps: str | None, env: str | None, assignments: Sequence[str]) -> None:
    total, seeds = checked("steps", steps, Count | None), runs.seed_folders(folder)
    for run in seeds or [folder]:
        if not _resume_one(run, total, env, assignments, folder):
            return
    if seeds:
        _summarize(seeds)
        print(f"The runs are in {folder}")


def _resume_one(
    run: Path, total: int | None, env: str | None, assignments: Sequence[str], group: Path
) -> bool:
    require_run(run)
    saved = runs.read_config(run / runs.CONFIG)
    assigned = dict(read_layers(None, assignments)).get("--set", {})
    assigned |= {"steps": total} if total else {}
    layers = [(str(run / runs.CONFIG), settings := merged(saved, assigned))]
    changes = {name: settings[name] for name in assigned.keys() - {"env", "eval_env"}}
    described = env_config(layers, env)
    with Agent.resume(run, described, eval_env=eval_env_config(layers), **changes) as agent:
        if total and total < agent.learned_steps and total != saved.get("steps"):
            raise ConfigError(
                f"--steps is the new total, and {run} has taken {agent.steps:,} already."
            )
        if agent.planned_steps is None:
            raise ConfigError(f"{run} has no planned length. Give one with --steps.")
        if agent.learned_steps >= agent.planned_steps:
            print(f"{run} is complete, at {agent.steps:,} steps. For more, raise --steps.")
            return True
        start = f", from step {agent.steps:,}" * bool(agent.steps)
        return _finish(agent, f"{agent.algorithm.name()} on {described.name}{start}", group)


def _finish(agent: Agent, title: str, group: Path) -> bool:
    """Train to the planned length. The result is whether it got there."""
    total, envs = agent.planned_steps or 0, f"{agent.n_envs} env{'s' * (agent.n_envs > 1)}"
    last: collections.deque[Report] = collections.deque(maxlen=1)
    with agent:
        how = f"{total:,} steps, {envs}, {agent.backend} backend, seed {agent.seed}"
        print(f"{title}: {how}", flush=True)
        try:
            with show_progress(agent.steps, total) as show:
                agent.learn(callbacks=[show, last.append])
        except (KeyboardInterrupt, SystemExit):
            _say_stopped(agent, group)
            raise
    report = last[0]
    if not report.last:
        _say_stopped(agent, group)
        return False
    print(f"Trained for {report.steps:,} steps in {report.seconds:.1f} s.")
    if report.evaluation:
        print(f"Final evaluation: {report.evaluation}")
    print(f"The run is in {group}" if agent.run_dir == group else "")
    return True


def _say_stopped(agent: Agent, group: Path) -> None:
    print(f"Stopped at {agent.steps:,} steps. The run so far is in {group}")
    if agent.run_dir and runs.checkpoints(agent.run_dir):
        print(f"To go on: canter resume {shlex.quote(str(group))}")


def _summarize(seeds: Sequence[Path]) -> None:
    """Of the final evaluations, or where there are none, of the last training returns."""
    rows = [(runs.read_progress(run) or [{}])[-1] for run in seeds]
    keys = {"eval/mean_reward": "Final evaluation", "rollout/ep_rew_mean": "Final training return"}
    for key, title in keys.items():
        if None in (scores := [row.get(key) for row in rows]):
            continue
        for run, score in zip(seeds, scores, strict=True):
            print(f"  {run.name:18}{score:12.2f}")
        mean, margin = mean_and_margin(scores)
        interval = f", 95% interval {mean - margin:.2f} to {mean + margin:.2f}"
        count = f"{len(seeds)} seed{'s' * (len(seeds) > 1)}"
        print(f"{title} over {count}: mean {mean:.2f}{'' if np.isnan(margin) else interval}")
        return
