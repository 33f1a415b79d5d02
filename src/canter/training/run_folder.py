"""The folder in which a run keeps its settings, policies, logs and checkpoints."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any, Protocol

from canter import runs
from canter.envs.config import EnvConfig
from canter.envs.monitor import Monitor
from canter.envs.vector.make import open_monitor
from canter.errors import PolicyFileError
from canter.files import read_yaml, remove_drafts, write_yaml
from canter.policy import Policy
from canter.policy_file import PolicyFile
from canter.training import events
from canter.training.checkpoint_file import write_checkpoint
from canter.training.evaluator import History
from canter.training.logs import Logs, row_of
from canter.training.reports import Report, crossed

_APPENDED = runs.PROGRESS, "0.monitor.csv", events.NAMES
"""The files that only grow. Resuming cuts them back to the sizes that the checkpoint notes."""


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

    def begin(self, plan: Described, history: History, steps: int) -> None:
        """Open the logs, less whatever was written to them after the checkpoint."""
        self.write_config(plan)
        if self._logs:
            return
        for folder in (self.path, self.path / runs.CHECKPOINTS):
            remove_drafts(folder)
        for path in self._appended():
            if path.name not in self._sizes:
                path.unlink()
            elif path.stat().st_size > self._sizes[path.name]:
                os.truncate(path, self._sizes[path.name])
        history.write(self.path / runs.EVALUATIONS)
        with contextlib.suppress(PolicyFileError, KeyError):
            self._best = PolicyFile(self.path / runs.BEST).origin["score"]
        self._monitor = open_monitor(self.path, plan.env, append=True)
        self._files.callback(self._monitor.close)
        self._logs, self._logged_steps = Logs(self.path, steps), steps
        self._files.callback(self._logs.close)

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

    def save_checkpoint(self, steps: int, arrays: Any, notes: dict[str, Any], keep: int) -> Path:
        if self._logs:
            self._logs.sync()
            self._sizes = {path.name: path.stat().st_size for path in self._appended()}
        logs = {"sizes": self._sizes, "sums": self._sums}
        path = runs.checkpoint_path(self.path, steps)
        path.parent.mkdir(exist_ok=True)
        write_checkpoint(path, arrays, notes | {"logs": logs})
        for old in runs.checkpoints(self.path)[:-keep]:
            old.unlink()
        return path

    def restore(self, notes: dict[str, Any]) -> None:
        logs = notes["logs"]
        self._sizes, self._sums = logs["sizes"], logs["sums"]

    def close(self) -> None:
        self._files.close()
