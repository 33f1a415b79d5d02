"""What a run folder costs: evaluations, logs and checkpoints as shares of the time in `learn`."""

import collections
import contextlib
import functools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import psutil

import canter
from benchmarks.process import run_python
from canter.runs import checkpoints
from canter.training.checkpoints import Checkpoints
from canter.training.evaluator import Evaluator
from canter.training.run_folder import RunFolder

PRESETS = {
    "ppo, compiled CartPole": ("ppo", "CartPole-v1", {}),
    "ppo, Python CartPole": ("ppo", "CartPole-v1", {"backend": "serial"}),
    "ppo, compiled Pendulum": ("ppo", "Pendulum-v1", {}),
    "a2c, compiled Acrobot": ("a2c", "Acrobot-v1", {}),
    "ppo, compiled MountainCar": ("ppo", "MountainCar-v0", {}),
    "ppo, MountainCarContinuous": ("ppo", "MountainCarContinuous-v0", {}),
    "a2c, LunarLander": ("a2c", "LunarLander-v3", {}),
    "sac, compiled Pendulum": ("sac", "Pendulum-v1", {}),
    "dqn, Pong, filling replay": ("dqn", "ALE/Pong-v5", {"steps": 30_000, "eval_freq": 0}),
}
SHARES = {
    "evaluation": [(Evaluator, "__call__")],
    "logs": [(RunFolder, "record"), (RunFolder, "save_evaluated")],
    "checkpoints": [(Checkpoints, "write")],
}


def shares(algorithm, env, settings):
    spent = collections.Counter()

    def timed(name, method):
        def wrapper(*arguments):
            start = time.perf_counter()
            result = method(*arguments)
            spent[name] += time.perf_counter() - start
            return result

        return wrapper

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for name, methods in SHARES.items():
            for cls, method in methods:
                stack.enter_context(
                    mock.patch.object(cls, method, timed(name, getattr(cls, method)))
                )
        agent = stack.enter_context(canter.Agent(algorithm, env, run_dir=folder, **settings))
        start = time.perf_counter()
        agent.learn()
        seconds = time.perf_counter() - start
    return [seconds, *(100 * spent[name] / seconds for name in SHARES)]


def compare_shares(repeats):
    print(f"{'':26}{'seconds':>8}", *(f"{name + ' %':>14}" for name in SHARES))
    with tempfile.TemporaryDirectory() as cache:
        for label in PRESETS:
            run = functools.partial(run_python, "-m", __name__, label, cache=cache)
            run("1")  # Fills the cache.
            rows = [json.loads(run().output.splitlines()[-1]) for _ in range(repeats)]
            seconds, *percent = map(statistics.median, zip(*rows, strict=True))
            print(f"{label:26}{seconds:8.1f}", *(f"{x:14.1f}" for x in percent), flush=True)


def compare_large_replay(repeats):
    """DQN's replay of a million Atari steps, filled with a constant and not by training."""
    with tempfile.TemporaryDirectory() as folder:
        with canter.Agent("dqn", "ALE/Pong-v5", buffer_size=10**6, eval_freq=0) as agent:
            collector = agent._run.collector
            fill = jax.jit(lambda x: x + 7 if x.dtype == np.uint8 else x, donate_argnums=0)
            collector.state = jax.block_until_ready(jax.tree.map(fill, collector.state))
            start = time.perf_counter()
            agent.save(folder)
            saving = time.perf_counter() - start
        del agent, collector
        start = time.perf_counter()
        canter.Agent.resume(folder, run_dir=None).close()
        size = checkpoints(Path(folder))[0].stat().st_size / 1e9
        print(f"{size:.1f} GB: save {saving:.1f} s, resume {time.perf_counter() - start:.1f} s")


def compare_long_run(repeats):
    """Ten times the preset's length, with a run folder. The first tenth holds the compilation."""
    for algorithm, env, backend in (
        ("ppo", "CartPole-v1", "serial"),
        ("sac", "Pendulum-v1", "auto"),
    ):
        with canter.Agent(algorithm, env, backend=backend) as agent:
            steps = 10 * agent.planned_steps
        marks = [(0, 0.0, 0)]

        def mark(report, marks=marks):
            marks.append((report.steps, report.seconds, psutil.Process().memory_info().rss))

        with (
            tempfile.TemporaryDirectory() as folder,
            canter.Agent(algorithm, env, backend=backend, steps=steps, run_dir=folder) as agent,
        ):
            agent.learn(callbacks=canter.Every(steps // 10, mark))
        taken, seconds, _ = np.diff(marks, axis=0).T
        print(f"{algorithm} on {env}, {steps:,} steps, by tenths")
        print("  steps/s", *(f"{speed:7,.0f}" for speed in taken / seconds))
        print("  MB     ", *(f"{memory / 1e6:7,.0f}" for _, _, memory in marks[1:]), flush=True)


CASES = {
    "folder-costs": compare_shares,
    "large-replay": compare_large_replay,
    "long-run": compare_long_run,
}


def compare(name: str, repeats: int, *, peers: bool) -> None:
    CASES[name](repeats)


if __name__ == "__main__":
    algorithm, env, settings = PRESETS[sys.argv[1]]
    print(json.dumps(shares(algorithm, env, settings | ({"steps": 1} if sys.argv[2:] else {}))))
