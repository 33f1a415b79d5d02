"""The folder in which a run keeps its settings, policies, logs and checkpoints."""

import contextlib
import json
import logging
import math
import os
from pathlib import Path
from typing import Any, Protocol

from canter import runs
from canter.envs.config import EnvConfig
from canter.envs.monitor import Monitor
from canter.envs.vector.make import open_monitor
from canter.errors import PolicyFileError
from canter.policy import Policy
from canter.policy_file import PolicyFile
from canter.storage.atomic import remove_drafts
from canter.storage.yaml_files import read_yaml, write_yaml
from canter.training import events
from canter.training.checkpoint_file import write_checkpoint
from canter.training.evaluator import History
from canter.training.logs import Logs, row_of
from canter.training.reports import Report, crossed

_APPENDED = runs.PROGRESS, "0.monitor.csv", events.NAMES
"""The files that only grow. Resuming cuts them back to the sizes that the checkpoint notes."""
_SUPERSEDED = "superseded"
"""Holds the checkpoints of steps that `set_state` has taken back."""


class Described(Protocol):
    @property
    def env(self) -> EnvConfig: ...

    def config(self) -> dict[str, Any]: ...

    def attachments(self) -> dict[str, Policy]: ...


class RunFolder:
    """Holds the folder's lock until it is closed."""

    def __init__(self, path: Path, *, new: bool) -> None:
        self.path = path
        self._files = contextlib.ExitStack()
        self._files.enter_context(runs.claim(path) if new else runs.lock(path))
        self._written: Described | None = None
        self._logs: Logs | None = None
        self._monitor: Monitor
        self._sizes: dict[str, int] = {}
        self._logged_steps = 0
        self._sums: dict[str, tuple[float, int]] = {}
        """Of the values for the next row, with their counts."""
        self._row_wanted = False
        self._best = -math.inf
        self._ran_under: dict[str, Any] | None = None
        """The config of the checkpoint that the run was resumed from."""
        self.saved_steps: int | None = None

    def write_config(self, plan: Described) -> None:
        """Any other versions that the run has had stay on record."""
        if plan is self._written:
            return
        path, config = self.path / runs.CONFIG, plan.config()
        old = read_yaml(path).get("versions") if path.exists() else None
        if isinstance(old, dict):
            same = {name: x for name, x in old.items() if name != "before"} == config["versions"]
            config["versions"] = old if same else config["versions"] | {"before": old}
        for name, policy in plan.attachments().items():
            policy.save(self.path / name)
        write_yaml(path, config)
        self._written = plan

    def begin(self, plan: Described, history: History, steps: int) -> bool:
        """Open the logs, less whatever was written to them after the checkpoint.

        The result is whether scores are now of another env, and so start afresh.
        """
        other_env = self.keep_earlier(plan, history, steps)
        self.write_config(plan)
        if self._logs:
            return other_env
        for folder in (self.path, self.path / runs.CHECKPOINTS):
            remove_drafts(folder)
        for path in self._appended():
            if path.name not in self._sizes:
                path.unlink()
            elif path.stat().st_size > self._sizes[path.name]:
                os.truncate(path, self._sizes[path.name])
            elif path.stat().st_size < self._sizes[path.name]:
                _drop_cut_row(path)
        history.write(self.path / runs.EVALUATIONS)
        with contextlib.suppress(PolicyFileError, KeyError):
            self._best = PolicyFile(self.path / runs.BEST).origin["score"]
        self._monitor = open_monitor(self.path, plan.env, append=True)
        self._files.callback(self._monitor.close)
        self._logs, self._logged_steps = Logs(self.path, steps), steps
        self._files.callback(self._logs.close)
        return other_env

    def keep_earlier(self, plan: Described, history: History, steps: int) -> bool:
        """Settings that a resume has changed stay on record, and so do scores on another env."""
        earlier, self._ran_under = self._ran_under, None
        if not (earlier and steps) or _settings(earlier) == (now := _settings(plan.config())):
            return False
        if not (path := self._until(runs.CONFIG, steps)).exists():
            write_yaml(path, earlier)
        if _scored_on(_settings(earlier)) == _scored_on(now):
            return False
        if not (path := self._until(runs.EVALUATIONS, steps)).exists():
            history.write(path)
        if (self.path / runs.BEST).exists() and not self._until(runs.BEST, steps).exists():
            (self.path / runs.BEST).rename(self._until(runs.BEST, steps))
        history.clear()
        return True

    def _until(self, name: str, steps: int) -> Path:
        return (self.path / name).with_stem(f"{Path(name).stem}-until-{steps}")

    def _appended(self) -> list[Path]:
        return [path for pattern in _APPENDED for path in self.path.glob(pattern)]

    def note(self, key: str, total: float, count: int, *, at_once: bool) -> None:
        before = self._sums.get(key, (0.0, 0))
        self._sums[key] = before[0] + total, before[1] + count
        self._row_wanted |= at_once

    def record(self, report: Report, learned_steps: int, log_freq: int) -> None:
        assert self._logs
        if report.episodes:
            self._monitor.record(report.episodes)
        due = report.last or report.evaluation or self._row_wanted
        due = due or crossed(self._logged_steps, learned_steps, log_freq)
        if due and report.steps > self._logged_steps:
            means = {key: total / count for key, (total, count) in self._sums.items()}
            self._logs.write(report.steps, row_of(report) | means)
            self._logged_steps, self._sums, self._row_wanted = report.steps, {}, False

    def save_policy(self, policy: Policy) -> None:
        policy.save(self.path / runs.POLICY)

    def save_evaluated(self, policy: Policy, score: float, history: History) -> None:
        policy = Policy(policy.actor, policy.weights, policy.origin | {"score": score})
        self.save_policy(policy)
        policy.save(self.path / runs.CHECKPOINTS / f"{policy.origin['steps']}.safetensors")
        if score >= self._best:  # Of equal scores, the later has had more training.
            self._best = score
            policy.save(self.path / runs.BEST)
        history.write(self.path / runs.EVALUATIONS)

    def save_checkpoint(
        self, plan: Described, steps: int, arrays: Any, notes: dict[str, Any], keep: int
    ) -> Path:
        """It is the one that resumes, even if the folder has some with more steps."""
        if self._logs:
            self._logs.sync()
            self._sizes = {path.name: path.stat().st_size for path in self._appended()}
        logs = {"sizes": self._sizes, "sums": self._sums}
        path = runs.checkpoint_path(self.path, steps)
        path.parent.mkdir(exist_ok=True)
        write_checkpoint(path, arrays, notes | {"logs": logs, "config": plan.config()})
        later = runs.checkpoints(self.path)
        for ahead in later[later.index(path) + 1 :]:
            (superseded := path.parent / _SUPERSEDED).mkdir(exist_ok=True)
            ahead.replace(superseded / ahead.name)
        by_age = sorted(path.parent.glob(f"{_SUPERSEDED}/*"), key=lambda x: x.stat().st_mtime_ns)
        for old in runs.checkpoints(self.path)[:-keep] + by_age[:-keep]:
            old.unlink()
        return path

    def restore(self, notes: dict[str, Any]) -> None:
        logs = notes["logs"]
        self._sizes, self._sums = logs["sizes"], logs["sums"]
        self._ran_under = notes.get("config") or read_yaml(self.path / runs.CONFIG)

    def close(self) -> None:
        self._files.close()


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps({k: v for k, v in config.items() if k != "versions"}))


def _scored_on(settings: dict[str, Any]) -> Any:
    env = settings.get("eval_env") or settings.get("env")
    return env | {"monitor_keys": None} if isinstance(env, dict) else env


def _drop_cut_row(path: Path) -> None:
    """For a log that is shorter than the checkpoint says, as in a copy of a live folder."""
    logging.getLogger("canter").warning("%s was cut short, so it lacks some rows.", path)
    if path.match(events.NAMES):  # Each start of the logs has a new one.
        return
    data = path.read_bytes()
    has_header = path.suffix != ".csv" or data.count(b"\n") >= 2
    os.truncate(path, data.rfind(b"\n") + 1 if has_header else 0)
