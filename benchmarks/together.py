"""Eight seeds on a compiled env under `vmap`, beside the same eight one after the other."""

import contextlib
import statistics
import time

import canter
from canter.training.agent import learn_together

CASES = ["together"]
RUNS = {
    "ppo, CartPole's preset": ("ppo", "CartPole-v1", 20_480),
    "a2c, CartPole's preset": ("a2c", "CartPole-v1", 100_000),
    "ppo, 16 x 16": (canter.PPO(net_arch=[16, 16], batch_size=32), "CartPole-v1", 20_480),
    "sac, 64 x 64": (canter.SAC(net_arch=[64, 64], buffer_size=10**4), "Pendulum-v1", 1000),
}


def seconds(algorithm, env, steps, width):
    with contextlib.ExitStack() as closing:
        options = {"backend": "compiled", "steps": steps, "log_freq": steps}
        agents = [canter.Agent(algorithm, env, seed=seed, **options) for seed in range(8)]
        agents, start = list(map(closing.enter_context, agents)), time.perf_counter()
        for first in range(0, 8, width):
            learn_together(agents[first : first + width])
        return time.perf_counter() - start


def compare(name: str, repeats: int, *, peers: bool) -> None:
    for label, run in RUNS.items():
        ratios = [seconds(*run, 1) / seconds(*run, 8) for _ in range(1 + repeats)]
        print(f"{label:26}{statistics.median(ratios[1:]):.2f}x as fast", flush=True)
