"""What the methods of policy search reach, and how fast ARS runs beside sb3-contrib's."""

import statistics
import time

import numpy as np

from canter import EnvConfig, evaluate
from canter.search import ARS, Search, minimize

ONCE = {"episodes": 1}
RELATIVE = EnvConfig(
    "FetchReachDense-v4",
    wrappers=[("canter.tasks:GoalTools", {"relative": True})],
    filter_keys=["relative_goal"],
)
SEARCHES = {
    "search-swimmer-lamcts": ("Swimmer-v5", 1000, {"lamcts": {}}),
    "search-swimmer-random": ("Swimmer-v5", 1000, {"random": ONCE}),
    "search-swimmer-ars": ("Swimmer-v5", 1000, {"ars": {}}),
    "search-swimmer-cma": ("Swimmer-v5", 400, {"cma": {}}),
    "search-cartpole": ("CartPole-v1", 1000, {"neat": {}}),
    "search-fetch": ("FetchReachDense-v4", 400, {"neat": {}, "lamcts": {}}),
    "search-fetch-relative": (RELATIVE, 200, {"neat": {"population": 20}, "lamcts": {}}),
}
CASES = [*SEARCHES, "search-ackley", "search-ars-speed"]


def ackley(x):
    ripples = np.exp(np.cos(2 * np.pi * x).mean())
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((x * x).mean())) - ripples


def compare(name: str, repeats: int, *, peers: bool) -> None:
    if name == "search-ackley":
        box = np.full(20, -5.0), np.full(20, 10.0)
        for seed in range(repeats):
            drawn = np.random.default_rng(seed).uniform(*box, (1000, 20))
            found = minimize(ackley, *box, 1000, seed=seed).value
            print(f"seed {seed}: LA-MCTS {found:.2f}, random search {min(map(ackley, drawn)):.2f}")
    elif name == "search-ars-speed":
        for env, n_delta in (("Swimmer-v5", 1), ("Swimmer-v5", 8), ("LunarLander-v3", 8)):
            sides = {"canter": ours, "sb3-contrib": theirs, "in two processes": in_processes}
            rows = [[run(env, n_delta, seed) for run in sides.values()] for seed in range(repeats)]
            own, *others = speeds = list(map(statistics.median, zip(*rows, strict=True)))
            listed = ", ".join(f"{label} {x:,.0f}" for label, x in zip(sides, speeds, strict=True))
            print(f"{env}, {n_delta} directions: {listed} steps/s, {own / max(others):.1f}x")
    else:
        env, budget, methods = SEARCHES[name]
        for method, settings in methods.items():
            for seed in range(repeats):
                show(method, env, budget, seed, settings)


def show(method, env, budget, seed, settings):
    reports = []
    with Search(method, env, budget=budget, seed=seed, **settings) as search:
        search.run(reports.append)
    other = search.seconds - search.rollout_seconds
    print(
        f"{method:7}seed {seed}: first round {reports[0].mean:.2f}, winner "
        f"{evaluate(search.policy, env, 20, seed=1000 + seed)}; {search.steps:,} steps in "
        f"{search.rollout_seconds:.1f} s, and {other:.1f} s for all else",
        flush=True,
    )


def ours(env, n_delta, seed):
    """Without the evaluations, which the peer does not make."""
    reports = []
    with Search(ARS(n_delta=n_delta), env, seed=seed, budget=10**6, **ONCE) as search:
        search.run(lambda report: reports.append(report) or report.seconds < 2.5)
    return (reports[-1].steps - reports[0].steps) / (reports[-1].seconds - reports[0].seconds)


def theirs(env, n_delta, seed, workers=None):
    import torch
    from sb3_contrib import ARS
    from sb3_contrib.common.vec_env import AsyncEval
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def make():
        return VecNormalize(make_vec_env(env), norm_reward=False)

    torch.set_num_threads(1)
    model = ARS("LinearPolicy", make(), n_delta=n_delta, seed=seed, device="cpu")
    pool, marks = workers and AsyncEval([make] * workers, model.policy), []

    class Mark(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_start(self):
            marks.append((model.num_timesteps, time.perf_counter()))

    model.learn(17_000, Mark(), async_eval=pool)
    return (model.num_timesteps - marks[1][0]) / (time.perf_counter() - marks[1][1])


def in_processes(env, n_delta, seed):
    return theirs(env, n_delta, seed, workers=2)
