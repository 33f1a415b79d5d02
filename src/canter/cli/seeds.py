"""Several seeds of one run."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from canter import runs
from canter.cli.finish import finish, is_complete, say_stopped
from canter.cli.paths import shown
from canter.errors import ConfigError, blaming
from canter.intervals import mean_and_margin
from canter.settings import Count, Natural, Settings, checked
from canter.storage.yaml_files import read_yaml, write_yaml
from canter.tables import show_number
from canter.training.agent import Agent
from canter.training.convoy import default_width
from canter.training.plan import Plan
from canter.training.spread import finish_all

SeedCount = Annotated[int, Meta(ge=1, le=10_000)]
_PENDING = "pending-seeds.yaml"
_SCORES = {"eval/mean_reward": "Final evaluation", "rollout/ep_rew_mean": "Final training return"}


@dataclasses.dataclass(frozen=True)
class Spread(Settings):
    """Where the seeds train."""

    jobs: Count | None = None
    ray: str | None = None
    together: Count | None = None

    @classmethod
    def of(cls, *texts: Any) -> "Spread":
        return cls(*texts)

    @property
    def in_workers(self) -> bool:
        return self.ray is not None or (self.jobs or 1) > 1

    def check(self, *, several: bool) -> None:
        if self != Spread() and not several:
            raise ConfigError("--jobs, --ray and --together share out seeds, so they need --seeds.")
        if self.in_workers and self.together:
            raise ConfigError("--together trains in this process, so it takes no --jobs or --ray.")


def lay_out(group: Path, plan: Plan, count: int) -> None:
    """A folder with only a config resumes from the start. What is to come is written down first."""
    with runs.claim(group):
        write_yaml(group / _PENDING, {"seeds": count, "config": plan.config()})
    finish_layout(group)


def finish_layout(group: Path) -> None:
    """Make any of the seeds' folders that a killed command left unmade."""
    if not (path := group / _PENDING).is_file():
        return
    with runs.lock(group), blaming(path):
        pending = read_yaml(path)
        config = checked("config", pending.get("config"), dict[str, Any])
        first = checked("seed", config.get("seed"), Natural)
        for seed in range(first, first + checked("seeds", pending.get("seeds"), SeedCount)):
            (folder := runs.seed_folder(group, seed)).mkdir(exist_ok=True)
            if not (folder / runs.CONFIG).exists():
                write_yaml(folder / runs.CONFIG, config | {"seed": seed})
        path.unlink()


def finish_seeds(group: Path, reopen: Callable[[Path], Agent], spread: Spread) -> None:
    folders = runs.seed_folders(group)
    if spread.in_workers:
        reopen(folders[0]).close()  # Bad settings fail here, and the env's code is loaded.
        print(f"Training {len(folders)} seeds in workers.", flush=True)
        try:
            finish_all(folders, reopen, spread.jobs, spread.ray, _tell)
        except (KeyboardInterrupt, SystemExit):
            say_stopped(group)
            raise
        if not all(map(_reached_its_end, folders)):
            say_stopped(group)
            return
    elif not _finish_here(group, list(folders), reopen, spread.together):
        return
    _summarize(folders)
    print(f"The runs are in {shown(group)}")


def _finish_here(
    group: Path, due: list[Path], reopen: Callable[[Path], Agent], width: int | None
) -> bool:
    while due:
        with contextlib.ExitStack() as closing:
            agents = [closing.enter_context(reopen(due.pop(0)))]
            if agents[0].backend == "compiled":
                width = width or default_width(agents[0].device)
                while due and len(agents) < width:
                    agents.append(closing.enter_context(reopen(due.pop(0))))
            agents = [agent for agent in agents if not is_complete(agent)]
            if agents and not finish(agents, group):
                return False
    return True


def _last_row(folder: Path) -> dict[str, float]:
    return (runs.read_progress(folder) or [{}])[-1]


def _reached_its_end(folder: Path) -> bool:
    return _last_row(folder).get(runs.STEPS, 0) >= runs.read_config(folder / runs.CONFIG)["steps"]


def _tell(folder: Path, loss: str | None) -> None:
    steps = _last_row(folder).get(runs.STEPS, 0)
    news = f"lost its worker, and goes to another: {loss}" if loss else f"ended at {steps:,} steps"
    print(f"{folder.name} {news}", flush=True)


def _summarize(folders: Sequence[Path]) -> None:
    """Of the final evaluations, or where there are none, of the last training returns."""
    rows = list(map(_last_row, folders))
    for key, title in _SCORES.items():
        if None in (scores := [row.get(key) for row in rows]):
            continue
        for folder, score in zip(folders, scores, strict=True):
            print(f"  {folder.name:18}{show_number(score or 0.0):>12}")
        mean, margin = mean_and_margin(scores)
        low, high = (show_number(x, beside=mean) for x in (mean - margin, mean + margin))
        interval = "" if math.isnan(margin) else f", 95% interval {low} to {high}"
        count = f"{len(folders)} seed{'s' * (len(folders) > 1)}"
        print(f"{title} over {count}: mean {show_number(mean)}{interval}")
        return
