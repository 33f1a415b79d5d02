"""The folder in which a run keeps its settings, policies and logs."""

import contextlib
import importlib.metadata
import io
import math
import platform
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from canter.envs.vector.make import open_monitor
from canter.evaluation import Evaluation
from canter.files import write_atomically, write_yaml
from canter.policy import Policy
from canter.runs import BEST, CONFIG, CONFIG_FORMAT, POLICY, claim
from canter.training.logs import Logs
from canter.training.loop import Report, crossed
from canter.training.plan import Plan


class RunFolder:
    def __init__(self, path: Path, plan: Plan) -> None:
        claim(path)
        self.path = path
        (path / "checkpoint").mkdir()
        self._versions = _versions()
        self.write_config(plan)
        self._monitor, self._logs = open_monitor(path, plan.env), Logs(path)
        self._evaluations: list[tuple[int, Evaluation]] = []
        self._logged_steps = 0
        self._best = -math.inf

    def write_config(self, plan: Plan) -> None:
        head = {"format": CONFIG_FORMAT, "algorithm": plan.algorithm.name()}
        settings = plan.run.to_dict() | plan.algorithm.to_dict()
        tail = {"env": plan.env.to_dict(), "versions": self._versions}
        write_yaml(self.path / CONFIG, head | settings | tail)

    def record(self, report: Report, log_freq: int) -> None:
        if report.episodes:
            self._monitor.record(report.episodes)
        due = (
            report.last or report.evaluation or crossed(self._logged_steps, report.steps, log_freq)
        )
        if due and report.steps > self._logged_steps:
            self._logs.write(report)
            self._logged_steps = report.steps

    def save_policy(self, policy: Policy) -> None:
        policy.save(self.path / POLICY)

    def save_evaluated(self, policy: Policy, steps: int, result: Evaluation) -> None:
        self.save_policy(policy)
        policy.save(self.path / "checkpoint" / f"{steps}.safetensors")
        if result.mean >= self._best:  # Of equal scores, the later has had more training.
            self._best = result.mean
            policy.save(self.path / BEST)
        self._evaluations.append((steps, result))
        results = [result for _, result in self._evaluations]
        arrays: dict[str, Any] = {
            "timesteps": np.array([steps for steps, _ in self._evaluations], np.int64),
            "results": np.array([result.returns for result in results]),
            "ep_lengths": np.array([result.lengths for result in results]),
        }
        if any(result.success_rate is not None for result in results):
            arrays["successes"] = np.array([result.successes for result in results])
        data = io.BytesIO()
        np.savez(data, **arrays)
        write_atomically(self.path / "evaluations.npz", data.getvalue())

    def close(self) -> None:
        self._monitor.close()
        self._logs.close()


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("canter", "jax", "numpy", "gymnasium"):
        versions[package] = importlib.metadata.version(package)
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=5)
        versions["git"] = done.stdout.strip()
    return versions
