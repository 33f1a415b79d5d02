"""Wall time from launch to the first 20-episode evaluation at a threshold, on Python envs.

Each tool has its own shipped settings. Evaluations count, and both are read from evaluations.npz.
"""

import contextlib
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.process import cached_in
from canter.compiled.classic_control import twin_of
from canter.files import write_yaml
from canter.sb3.zoo_config import read_file, shipped_file

FIRST_SEED = 1000
"""No preset is tuned on these."""
CAP = float(os.environ.get("CANTER_CAP", 20))
"""A peer is stopped after this many times canter's median, which makes its ratio a lower bound."""
_WITH_SBX = """
import rl_zoo3, rl_zoo3.train, sbx
rl_zoo3.ALGOS.update(ppo=sbx.PPO, sac=sbx.SAC, tqc=sbx.TQC)
rl_zoo3.train.train()
"""


class Task(NamedTuple):
    env: str
    threshold: float
    ours: tuple[str, int]
    """The algorithm, and the env steps between evaluations."""
    theirs: tuple[str, int]
    entry: str = ""
    """The Zoo's, if it has none for this version of the env."""
    column: str = "results"


CASES = {
    f"score-{task.env.partition('-')[0].lower()}": task
    for task in [
        Task("CartPole-v1", 475, ("ppo", 5000), ("ppo", 5000)),
        Task("Acrobot-v1", -100, ("ppo", 10_000), ("ppo", 10_000)),
        Task("Pendulum-v1", -200, ("sac", 1000), ("sac", 1000)),
        Task("MountainCarContinuous-v0", 90, ("ppo", 10_000), ("ppo", 4000)),
        Task("LunarLander-v3", 200, ("ppo", 50_000), ("ppo", 50_000)),
        Task("LunarLanderContinuous-v3", 200, ("ppo", 50_000), ("ppo", 50_000)),
        Task("Hopper-v5", 2000, ("ppo", 50_000), ("ppo", 50_000), "Hopper-v4"),
        Task("HalfCheetah-v5", 4000, ("ppo", 50_000), ("sac", 10_000), "HalfCheetah-v4"),
        Task("FetchReach-v4", 0.95, ("sac", 1000), ("tqc", 1000), "FetchReach-v1", "successes"),
    ]
}


def commands(task: Task, folder: Path) -> dict[str, list[str]]:
    algorithm, frequency = task.ours
    own = (
        f"-m canter train {algorithm} {task.env} --set eval_freq={frequency} --set eval_episodes=20"
    )
    algorithm, frequency = task.theirs
    entry = read_file(shipped_file(algorithm))[task.entry or task.env]
    write_yaml(config := folder / "zoo.yml", {task.env: entry})
    flags = f"--algo {algorithm} --env {task.env} --eval-freq {frequency} --eval-episodes 20"
    flags += f" --n-eval-envs 10 --verbose 0 -conf {config}"
    flags += " --gym-packages gymnasium_robotics" * task.env.startswith("Fetch")
    return {
        "canter": (own + " --backend serial" * bool(twin_of(task.env))).split(),
        "RL Zoo, SB3": ["-m", "rl_zoo3.train", *flags.split(), "--num-threads", "1"],
        "RL Zoo, SBX": ["-c", _WITH_SBX, *flags.split()],
    }


def race(command: list[str], task: Task, cache: Path, limit: float) -> float:
    """Infinite if the run ends, or meets the limit, without the score."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        start, options = time.perf_counter(), {"stdout": log, "stderr": log, "cwd": folder}
        process = subprocess.Popen(
            [sys.executable, *command], env=cached_in(str(cache)), start_new_session=True, **options
        )
        try:
            while (seconds := time.perf_counter() - start) < limit:
                status = process.poll()
                if _best(Path(folder), task.column) >= task.threshold:
                    return seconds
                if status:
                    log.seek(0)
                    raise SystemExit(f"{' '.join(command)} failed:\n{log.read()}")
                if status == 0:
                    break
                time.sleep(0.05)
            return math.inf
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _best(folder: Path, column: str) -> float:
    for path in folder.glob("*/*/*/evaluations.npz"):
        with contextlib.suppress(zipfile.BadZipFile, EOFError, ValueError), np.load(path) as saved:
            return saved[column].mean(axis=1).max()  # The Zoo may be halfway through writing it.
    return -math.inf


def compare(name: str, repeats: int, *, peers: bool) -> None:
    task, limit, own = CASES[name], math.inf, math.nan
    with tempfile.TemporaryDirectory() as folder:
        for label, command in list(commands(task, Path(folder)).items())[: 3 if peers else 1]:
            if "SB3" not in label:  # Up to its first evaluation, to fill the compilation cache.
                race(command, task._replace(threshold=-1e30), Path(folder), 60)
            seeds = map(str, range(FIRST_SEED, FIRST_SEED + repeats))
            times = [race([*command, "--seed", x], task, Path(folder), limit) for x in seeds]
            median = statistics.median(times)
            if label == "canter":
                own, limit = median, CAP * median
            ratio = f"{median / own:.1f}" if median < math.inf else f"over {CAP:g}, or never"
            each = " ".join(f"{seconds:.1f}" for seconds in times)
            print(f"{label:13}{median:8.1f} s  x {ratio}  ({each})", flush=True)
