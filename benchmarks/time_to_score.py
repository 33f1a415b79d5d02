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
from canter.sb3.zoo_config import read_file, shipped_file
from canter.storage.yaml_files import write_yaml

FIRST_SEED = 1000
"""No preset is tuned on these."""
CAPS = {"RL Zoo, SB3": 1.0, "RL Zoo, SBX": 0.6}
"""A peer is stopped after its share of `CAP` seconds, which makes its ratio a lower bound."""
CAP = float(os.environ.get("CANTER_CAP", 120))
_BRIEFLY = {"canter": ["--steps", "64"], "RL Zoo, SBX": ["-n", "1100"]}
_WITH_SBX = """
import jax, rl_zoo3, rl_zoo3.train, sbx, types
rl_zoo3.exp_manager.nn = types.SimpleNamespace(ReLU=jax.nn.relu)
rl_zoo3.ALGOS.update(ppo=sbx.PPO, sac=sbx.SAC, tqc=sbx.TQC)
rl_zoo3.train.train()
"""


class Task(NamedTuple):
    env: str
    threshold: float
    ours: tuple[str, int]
    """The algorithm, and the env steps between evaluations."""
    sb3: tuple[str, int]
    sbx: tuple[str, int]
    entry: str = ""
    """The Zoo's, if it has none for this version of the env."""
    column: str = "results"


TASKS = {
    f"score-{task.env.partition('-')[0].lower()}": task
    for task in [
        Task("CartPole-v1", 475, ("ppo", 2500), *[("ppo", 2500)] * 2),
        Task("Acrobot-v1", -100, ("ppo", 8000), *[("ppo", 16_000)] * 2),
        Task("Pendulum-v1", -200, ("sac", 1000), *[("sac", 1000)] * 2),
        Task("MountainCarContinuous-v0", 90, ("ppo", 8000), ("a2c", 16_000), ("sac", 4000)),
        Task("LunarLander-v3", 200, ("ppo", 32_000), *[("ppo", 64_000)] * 2),
        Task("LunarLanderContinuous-v3", 200, ("sac", 6000), *[("ppo", 64_000)] * 2),
        Task("Hopper-v5", 2000, ("sac", 16_000), *[("ppo", 50_000)] * 2, "Hopper-v4"),
        Task("HalfCheetah-v5", 4000, ("ppo", 60_000), *[("sac", 10_000)] * 2, "HalfCheetah-v4"),
        Task(
            "FetchReach-v4", 0.95, ("sac", 800), *[("tqc", 1000)] * 2, "FetchReach-v1", "successes"
        ),
    ]
}
CASES = ["time-to-score", *TASKS]


def commands(task: Task, folder: Path) -> dict[str, list[str]]:
    def zoo(algorithm: str, frequency: int) -> list[str]:
        entry = read_file(shipped_file(algorithm))[task.entry or task.env]
        write_yaml(config := folder / f"{algorithm}.yml", {task.env: entry})
        flags = f"--algo {algorithm} --env {task.env} --eval-freq {frequency} --eval-episodes 20"
        flags += f" --n-eval-envs 10 --verbose 0 -conf {config} --num-threads 1"
        return (flags + " --gym-packages gymnasium_robotics" * ("Fetch" in task.env)).split()

    algorithm, frequency = task.ours
    own = f"train {algorithm} {task.env} --set eval_freq={frequency} --set eval_episodes=20"
    return {
        "canter": [
            "-m",
            "canter",
            *own.split(),
            *["--backend", "serial"] * bool(twin_of(task.env)),
        ],
        "RL Zoo, SB3": ["-m", "rl_zoo3.train", *zoo(*task.sb3)],
        "RL Zoo, SBX": ["-c", _WITH_SBX, *zoo(*task.sbx)],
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


def time_task(task: Task, repeats: int, *, peers: bool) -> dict[str, float]:
    """Each contender's median. One that is past the cap on most seeds needs no more."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lines = {who: x for who, x in commands(task, folder).items() if peers or who not in CAPS}
        for who in lines.keys() - {"RL Zoo, SB3"}:  # To fill the compilation cache.
            race([*lines[who], *_BRIEFLY[who]], task._replace(threshold=math.inf), folder, 20)
        times: dict[str, list[float]] = {who: [] for who in lines}
        for seed in range(FIRST_SEED, FIRST_SEED + repeats):
            for who, line in lines.items():
                if 2 * times[who].count(math.inf) <= repeats:
                    limit = CAP * CAPS.get(who, math.inf)
                    times[who].append(race([*line, "--seed", str(seed)], task, folder, limit))
    medians = {}
    for who, each in times.items():
        median = statistics.median(each + [math.inf] * (repeats - len(each)))
        medians[who] = min(median, CAP * CAPS.get(who, math.inf))
        shown = f"{'over' * (medians[who] < median):4}{medians[who]:6.1f} s"
        ratio, seeds = medians[who] / medians["canter"], " ".join(f"{x:.1f}" for x in each)
        print(f"{task.env:26}{who:13}{shown}{ratio:6.1f}x  ({seeds})", flush=True)
    return medians


def compare(name: str, repeats: int, *, peers: bool) -> None:
    tasks = [TASKS[name]] if name in TASKS else TASKS.values()
    medians = [time_task(task, repeats, peers=peers) for task in tasks]
    for who in CAPS if peers and name not in TASKS else ():
        ratio = statistics.geometric_mean(each[who] / each["canter"] for each in medians)
        print(f"Geometric mean against {who}: at least {ratio:.1f}x")
