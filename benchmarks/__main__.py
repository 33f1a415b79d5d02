"""python -m benchmarks [CASE ...]: run cases beside their peers and print ratios of medians."""

import argparse
import fnmatch
import importlib.metadata
import platform

from benchmarks import (
    command,
    features,
    gpu,
    launches,
    own_envs,
    rescue,
    runs,
    sb3,
    search,
    tasks,
    time_to_score,
    together,
    training,
    tuning,
    vector,
)
from canter.envs.vector.cores import usable_cores

CASES = {
    name: module
    for module in (
        training,
        command,
        features,
        launches,
        own_envs,
        gpu,
        vector,
        runs,
        sb3,
        search,
        tasks,
        tuning,
        rescue,
        together,
        time_to_score,
    )
    for name in module.CASES
}
PACKAGES = "canter", "jax", "gymnasium", "stable-baselines3", "sbx-rl", "torch"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", epilog=f"cases: {' '.join(CASES)}"
    )
    parser.add_argument(
        "cases", nargs="*", default=["*"], help="names, or patterns such as 'ppo-*'"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="time canter without its peers")
    arguments = parser.parse_args()
    names = []
    for pattern in arguments.cases:
        names += fnmatch.filter(CASES, pattern) or parser.error(f"no case matches {pattern!r}")
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print(f"Python {platform.python_version()}, {usable_cores()} cores, {versions}")
    for name in names:
        print(f"\n{name}", flush=True)
        CASES[name].compare(name, arguments.repeats, peers=not arguments.alone)


def version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "missing"


if __name__ == "__main__":
    main()
