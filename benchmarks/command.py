"""A whole `ppo CartPole-v1` run from the command line, beside RL Zoo's with the same settings."""

import math
import statistics
import tempfile

from benchmarks.process import Finished, run_python
from canter.sb3.zoo_config import shipped_file

CASES = ["whole-run"]
CANTER = "-m", "canter", "train", "ppo", "CartPole-v1", "--config", str(shipped_file("ppo"))
ZOO = "-m", "rl_zoo3.train", "--algo", "ppo", "--env", "CartPole-v1"


def compare(name: str, repeats: int, *, peers: bool) -> None:
    runs: dict[str, list[Finished]] = {}
    for seed in map(str, range(repeats)):
        with tempfile.TemporaryDirectory() as folder:
            commands = [
                (f"canter, {env} env, {cache}", (*CANTER, "--backend", backend))
                for env, backend in (("compiled", "auto"), ("Python", "serial"))
                for cache in ("cold", "warm")
            ]
            commands += [(f"zoo, {n} threads", (*ZOO, "--num-threads", n)) for n in "12" * peers]
            for label, command in commands:
                finished = run_python(*command, "--seed", seed, cache=f"{folder}/cache", cwd=folder)
                runs.setdefault(label, []).append(finished)
    seconds = {
        label: statistics.median(run.seconds for run in each) for label, each in runs.items()
    }
    zoo = min((time for label, time in seconds.items() if "zoo" in label), default=math.nan)
    print(f"{'':28}{'seconds':>8}{'x zoo':>7}{'MB':>6}")
    for label, each in runs.items():
        megabytes = max(run.megabytes for run in each)
        print(f"{label:28}{seconds[label]:8.2f}{zoo / seconds[label]:7.2f}{megabytes:6.0f}")
