"""Trials per hour of PPO on Pendulum, beside RL Zoo's `--optimize`, from launch to exit.

Both sides train the same draws from canter's default space, on one seed each, with no pruning and a
cold cache. Each has a process for every core. The Zoo's share a journal, with one thread each.
"""

import concurrent.futures
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.process import run_python

CASES = ["tuning"]
ENV, TRIALS, STEPS, N_ENVS, EVALUATIONS, EPISODES = "Pendulum-v1", 32, 100_000, 4, 4, 5


def draw_trials():
    import canter
    from canter.training.plan import make_plan
    from canter.tuning.default_space import default_space

    rng = random.Random(0)

    def draw(dimension):
        if isinstance(dimension, list):
            return rng.choice(dimension)
        return dimension["low"] * (dimension["high"] / dimension["low"]) ** rng.random()

    space = default_space(make_plan(canter.PPO(n_steps=512), ENV, {"n_envs": N_ENVS}))
    return [{name: draw(each) for name, each in space.items()} for _ in range(TRIALS)]


def tune_canter(trials, backend):
    import canter

    options = {"trials": TRIALS, "steps": STEPS, "n_envs": N_ENVS, "seeds": 1, "finalists": 0}
    options |= {"evaluations": EVALUATIONS, "eval_episodes": EPISODES, "pruner": "none"}
    first, space = canter.PPO(**trials[0]), lambda trial: trials[trial.number]
    canter.tune(first, ENV, space=space, backend=backend, out=backend, **options)


def tune_zoo(trials):
    from rl_zoo3 import hyperparams_opt, train

    hyperparams_opt.HYPERPARAMS_SAMPLER["ppo"] = lambda trial, *_: trials[trial.number % TRIALS]
    sys.argv[1:] = (
        f"--algo ppo --env {ENV} -conf zoo.yml -optimize --max-total-trials {TRIALS} --verbose 0 "
        f"--sampler random --pruner none --n-evaluations {EVALUATIONS} --eval-episodes {EPISODES} "
        "--storage zoo/study.log --study-name zoo --num-threads 1 --no-optim-plots"
    ).split()
    train.train()


def scores(journal):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(journal))
    trials = optuna.load_study(study_name=None, storage=storage).trials
    return [trial.value for trial in trials if trial.value is not None]


def compare(name: str, repeats: int, *, peers: bool) -> None:
    from canter.envs.vector.cores import usable_cores

    trials, root = json.dumps(draw_trials()), Path(__file__).parents[1]
    program = f"import sys; sys.path.append({str(root)!r}); import {__name__} as b; b.main()"
    zoo = {ENV: {"policy": "MlpPolicy", "n_timesteps": STEPS, "n_envs": N_ENVS}}
    results: dict[str, list] = {}
    for side in ["serial", "compiled", *["zoo"] * peers] * repeats:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "zoo.yml").write_text(json.dumps(zoo))

            def run(_, side=side, folder=folder):
                return run_python("-c", program, side, trials, cache=f"{folder}/jax", cwd=folder)

            with concurrent.futures.ThreadPoolExecutor() as threads:
                ends = list(threads.map(run, range(usable_cores() if side == "zoo" else 1)))
            found = scores(f"{folder}/{side}/study.log")
            rate = 3600 * len(found) / max(end.seconds for end in ends)
            results.setdefault(side, []).append((rate, statistics.median(found), max(found)))
    medians = {k: [*map(statistics.median, zip(*x, strict=True))] for k, x in results.items()}
    print(f"{'':10}{'trials/h':>10}{'x zoo':>7}{'median score':>14}{'best':>7}")
    for side, (rate, median, best) in medians.items():
        ratio = rate / medians["zoo"][0] if peers else float("nan")
        print(f"{side:10}{rate:10,.0f}{ratio:7.1f}{median:14.0f}{best:7.0f}")


def main():
    side, trials = sys.argv[1], json.loads(sys.argv[2])
    tune_zoo(trials) if side == "zoo" else tune_canter(trials, side)
