"""python -m benchmarks.scores [ROW ...]: train the rows of scores.yaml, and print their table.

Each run has a process and a core to itself. Results are kept, so a stopped command goes on.
"""

import argparse
import concurrent.futures
import fnmatch
import importlib
import json
import logging
import os
import queue
import statistics
import subprocess
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

import canter
from benchmarks.peers import make_peer
from canter.storage.yaml_files import read_yaml


def _name(row: dict[str, Any]) -> str:
    return "-".join(
        [row["algorithm"], row["env"].rpartition(":")[2], *row.get("label", "").split()]
    )


ROWS = {_name(row): row for row in read_yaml(Path(__file__).with_suffix(".yaml"))["rows"]}
SEEDS, EPISODES = range(3), 100
_STAGES = 10
"""The results file has the recent training return after each."""
Run = tuple[str, str, int]
"""A row, `canter` or `sb3`, and a seed."""


def score(name: str, who: str, seed: int) -> dict[str, Any]:
    from canter.algorithms import find_algorithm
    from canter.presets import read_presets

    importlib.import_module("canter.training.agent" if who == "canter" else "stable_baselines3")
    logging.getLogger("canter").setLevel(logging.ERROR)
    row = ROWS[name]
    algorithm, env, settings = row["algorithm"], row["env"], row.get("exactly", row.get("set", {}))
    start = time.perf_counter()
    config, last, curve = canter.EnvConfig(env, **row.get("config", {})), deque(maxlen=1), []
    if who == "canter":
        chosen = find_algorithm(algorithm)() if "exactly" in row else algorithm
        with canter.Agent(chosen, config, seed=seed, **settings) as agent:
            steps = agent.planned_steps
            for _ in range(_STAGES):
                agent.learn(steps // _STAGES, last.append)
                curve.append(last[0].mean_return)
                print(curve, file=sys.stderr, flush=True)
            policy = agent.policy
    else:
        if "sb3_steps" in row:
            settings = {"steps": row["sb3_steps"]}
        elif "exactly" not in row:
            settings = read_presets(algorithm)[env] | settings
        settings |= row.get("sb3_set", {})
        steps = settings.pop("steps")
        model = make_peer(algorithm, env, settings, seed, sbx=False).learn(steps)
        prepare = getattr(model.get_vec_normalize_env(), "normalize_obs", lambda x: x)

        def policy(observation: Any) -> Any:
            return model.predict(prepare(observation), deterministic=True)[0]

    seconds = time.perf_counter() - start
    result = canter.evaluate(policy, config, row.get("episodes", EPISODES), seed=seed)
    scores = {"mean": result.mean, "success": result.success_rate, "curve": curve}
    return {"steps": steps, "seconds": seconds} | scores


def run_all(runs: list[Run], results: Path) -> None:
    cores: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def run_one(run: Run) -> None:
        core = cores.get()
        try:
            command = ["taskset", "-c", str(core), sys.executable, "-m", "benchmarks.scores"]
            done = subprocess.run(
                [*command, "--one", *map(str, run)], capture_output=True, text=True
            )
        finally:
            cores.put(core)
        if done.returncode:
            raise SystemExit(f"{run} failed:\n{done.stderr}")
        line = done.stdout.splitlines()[-1]
        with results.open("a") as file:
            print(line, file=file)
        print(line, file=sys.stderr)

    with concurrent.futures.ThreadPoolExecutor(cores.qsize()) as pool:
        list(pool.map(run_one, runs))


def read(results: Path) -> dict[Run, dict[str, Any]]:
    found = map(json.loads, results.read_text().splitlines())
    return {tuple(result["run"]): result for result in found}


def table(names: list[str], results: dict[Run, dict[str, Any]]) -> str:
    def number(value: float) -> str:
        return f"{value:,.{2 if abs(value) < 3 else 0}f}".replace("-", "\N{MINUS SIGN}")

    def timed(runs: list[dict[str, Any]]) -> str:
        return f", in {statistics.median(x['seconds'] for x in runs):.0f} s"

    lines = ["| Env | Algorithm | Steps | Seeds | Mean | RL Zoo | SB3 here |", "|---" * 7 + "|"]
    for name in names:
        row = ROWS[name]
        ours, theirs = (
            [x for run, x in sorted(results.items()) if run[:2] == (name, who)]
            for who in ("canter", "sb3")
        )
        mean = number(statistics.fmean(x["mean"] for x in ours))
        if ours[0]["success"] is not None:
            mean += f", success {statistics.fmean(x['success'] for x in ours):.2f}"
        cells = [
            row["env"].rpartition(":")[2],
            f"{row['algorithm'].upper()} {row.get('label', '')}".strip() + " †" * row.get("own", 0),
            f"{ours[0]['steps']:,}",
            "; ".join(number(x["mean"]) for x in ours),
            mean,
            number(row["zoo"]) if "zoo" in row else "",
            "; ".join(number(x["mean"]) for x in theirs),
        ]
        if "sb3_steps" in row:
            cells[4] += timed(ours)
            cells[6] += f" after {row['sb3_steps']:,} steps{timed(theirs)}"
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scores", epilog=" ".join(ROWS))
    parser.add_argument("rows", nargs="*", default=["*"], help="names, or patterns such as 'dqn-*'")
    parser.add_argument("--results", type=Path, default=Path("runs/scores.jsonl"))
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        run = (*arguments.one[:2], int(arguments.one[2]))
        print(json.dumps({"run": run} | score(*run)))
        return
    names = []
    for pattern in arguments.rows:
        names += fnmatch.filter(ROWS, pattern) or parser.error(f"no row matches {pattern!r}")
    runs = [(name, "canter", seed) for name in names for seed in SEEDS[: ROWS[name].get("seeds")]]
    runs += [(name, "sb3", seed) for name in names for seed in SEEDS[: ROWS[name].get("sb3", 0)]]
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    arguments.results.touch()
    run_all([run for run in runs if run not in read(arguments.results)], arguments.results)
    print(table(names, read(arguments.results)))


if __name__ == "__main__":
    main()
