"""`canter train` and `canter resume`."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from canter import cluster, runs
from canter.algorithms import find_algorithm
from canter.cli.finish import finish, is_complete, reopen
from canter.cli.paths import fixed
from canter.cli.seeds import SeedCount, Spread, finish_layout, finish_seeds, lay_out
from canter.cli.settings import SET, read_layers, read_run
from canter.settings import Count, checked
from canter.training.agent import Agent
from canter.training.assembly import say_if_copied
from canter.training.plan import make_plan
from canter.training.saved_run import require_run


def train(
    name: str,
    env: str,
    flags: Mapping[str, str | None],
    config: Path | None,
    assignments: Sequence[str],
    out: Path | None,
    seeds: str | None,
    spread: Spread,
    *,
    trust: bool,
) -> None:
    algorithm = find_algorithm(name)
    if out:
        runs.require_unused(out)
    root, out = fixed(Path("runs")), out and fixed(out)
    layers = list(read_layers(config, assignments, env, algorithm.name(), trust=trust))
    given = {flag: value for flag, value in flags.items() if value is not None}
    count = checked("seeds", seeds, SeedCount | None)
    spread.check(several=count is not None)
    settings, described, eval_env = read_run(algorithm, env, layers, given)
    if spread.ray is not None:
        cluster.connect(spread.ray)
    folder = out or runs.new_run_folder(root, algorithm.name(), env)
    with runs.removed_if_empty(folder, out is None):
        if count is None:
            with Agent(name, described, run_dir=folder, eval_env=eval_env, **settings) as agent:
                preset = "its preset" if agent.preset == env else f"the {agent.preset} preset"
                finish([agent], folder, f" with {preset}")
            return
        settings["seed"] = settings.get("seed") or 0
        plan = make_plan(name, described, settings, eval_env, has_folder=True)
        if plan.compiled:
            say_if_copied(plan)
        lay_out(folder, plan.with_settings(backend="compiled") if plan.compiled else plan, count)
    just_written = functools.partial(reopen, env=None, assigned={}, group=folder, trust=True)
    finish_seeds(folder, just_written, spread)


def resume(
    folder: Path,
    steps: str | None,
    budget: str | None,
    env: str | None,
    assignments: Sequence[str],
    spread: Spread,
    *,
    trust: bool,
) -> None:
    finish_layout(folder)
    if not runs.seed_folders(folder):
        require_run(folder)
    folder = fixed(folder)
    assigned = dict(dict(read_layers(None, assignments)).get(SET, {}))
    assigned |= {} if steps is None else {"steps": checked("steps", steps, Count)}
    assigned |= {} if budget is None else {"budget": budget}
    spread.check(several=bool(runs.seed_folders(folder)))
    if (folder / runs.CONFIG).is_file() and "budget" in runs.read_config(folder / runs.CONFIG):
        from canter.cli.search import resume

        resume(folder, env, assigned, trust=trust)
        return
    reopened = functools.partial(reopen, env=env, assigned=assigned, group=folder, trust=trust)
    if runs.seed_folders(folder):
        finish_seeds(folder, reopened, spread)
        return
    with reopened(folder) as agent:
        if not is_complete(agent):
            finish([agent], folder)
