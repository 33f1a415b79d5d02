"""python -m benchmarks.zoo_entries [FILE ...]: train each entry of RL Zoo's files a little."""

import argparse
import collections
import dataclasses
import math

import jax

from canter import Agent, ConfigError
from canter.algorithms import find_algorithm
from canter.cli.settings import read_layers, read_run
from canter.sb3.arguments import VARIANTS
from canter.sb3.zoo_config import read_file, shipped_file
from canter.training.plan import Plan, make_plan

FILES = "a2c", "ppo", "ppo_lstm", "dqn", "qrdqn", "ddpg", "td3", "sac", "tqc"


def load(variant: str, name: str) -> Plan:
    """As `canter train --config` does."""
    algorithm = VARIANTS[variant].algorithm
    unlisted = "FrozenLake-v1" if algorithm in ("a2c", "ppo", "dqn") else "InvertedPendulum-v5"
    env = {"atari": "PongNoFrameskip-v4", "default": unlisted}.get(name, name)
    layers = list(read_layers(shipped_file(variant), [], env, algorithm))
    settings, described, _ = read_run(find_algorithm(algorithm), env, layers, {})
    return make_plan(algorithm, described, settings)


def train_briefly(plan: Plan) -> None:
    """Two updates or more, with what sets the amount of work turned down."""
    algorithm, settings = plan.algorithm, vars(plan.run) | {"n_envs": min(plan.run.n_envs, 2)}
    if hasattr(algorithm, "buffer_size"):
        small = {"buffer_size": 2000, "learning_starts": 0, "gradient_steps": 2, "batch_size": 16}
    else:
        small = {"n_steps": 8} | (
            {"batch_size": 16, "n_epochs": 1} if hasattr(algorithm, "n_epochs") else {}
        )
    with Agent(
        dataclasses.replace(algorithm, **small), plan.env, **settings | {"backend": "serial"}
    ) as agent:
        losses: list[float] = []

        def watch(report):
            losses.extend(
                x for name, x in report.metrics.items() if "loss" in name and math.isfinite(x)
            )

        while len(set(losses)) < 2 or agent.steps < 32:
            if agent.steps > 10_000:
                raise SystemExit(f"{plan.env.name} has no finite losses")
            agent.learn(32, watch)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo_entries")
    parser.add_argument("files", nargs="*", default=FILES)
    jax.config.update("jax_disable_most_optimizations", True)
    counts: collections.Counter[str] = collections.Counter()
    for variant in parser.parse_args().files:
        jax.clear_caches()  # Linux lets a process map the code of only a few hundred programs.
        for name in read_file(shipped_file(variant)):
            try:
                plan = load(variant, name)
            except ConfigError as error:
                outcome = f"refused: {str(error).partition('.yml: ')[2] or error}"
            else:
                outcome = "trained"
                train_briefly(plan)
            counts[outcome[:7]] += 1
            print(f"{variant:9}{name:40}{outcome}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
