"""Training on envs with the habits of real simulators, beside SB3 in the layout that each needs."""

import json
import random
import statistics
import sys
import tempfile
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.process import run_python


class Light(gymnasium.Env[Any, Any]):
    """Keep a number near zero, for 50 steps."""

    observation_space, action_space = Box(-9, 9, (4,)), Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time, self.state = 0, self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self.state.copy(), {}

    def step(self, action: Any) -> Any:
        self.time += 1
        self.state[0] += 0.02 * action - 0.01
        return self.state.copy(), -abs(float(self.state[0])), False, self.time == 50, {}


class Random(Light):
    def step(self, action: Any) -> Any:
        self.state[1] = random.random()
        return super().step(action)


class Waiting(Light):
    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return super().step(action)


class OneSimulator(Light):
    """Its state belongs to the process."""

    state = property(lambda _: vars(sys)["_state"], lambda _, x: vars(sys).update(_state=x))


CASES = {
    "own-light": (Light, 60, "DummyVecEnv"),
    "own-random": (Random, 60, "DummyVecEnv"),
    "own-waiting": (Waiting, 4, "SubprocVecEnv"),
    "own-simulator": (OneSimulator, 20, "SubprocVecEnv"),
}
"""The env, the rollouts of 1,024 steps that are timed, and SB3's class of vector env."""


def train(name: str, side: str) -> dict[str, float]:
    """With PPO's `vectors` preset on both sides."""
    launched, (env, rollouts, vector) = time.perf_counter(), CASES[name]
    if side == "canter":
        import canter

        learn = canter.Agent("ppo", env, seed=0).learn
    else:
        import torch
        from stable_baselines3 import PPO
        from stable_baselines3.common import vec_env

        torch.set_num_threads(1)
        options = {"start_method": "fork"} if vector == "SubprocVecEnv" else {}
        envs = vec_env.VecNormalize(getattr(vec_env, vector)([env] * 16, **options))
        learn = PPO("MlpPolicy", envs, n_steps=64, batch_size=128, n_epochs=8, seed=0).learn
    learn(1024)
    start = time.perf_counter()
    learn(1024 * rollouts)
    return {"first": start - launched, "speed": 1024 * rollouts / (time.perf_counter() - start)}


def compare(name: str, repeats: int, *, peers: bool) -> None:
    program = "import benchmarks.own_envs as m, json; print(json.dumps(m.train({!r}, {!r})))"
    results: dict[str, list[Any]] = {side: [] for side in ["canter", "sb3"][: 1 + peers]}
    with tempfile.TemporaryDirectory() as cache:
        run_python("-c", program.format("own-light", "canter"), cache=cache)  # To fill the cache.
        for _ in range(repeats):
            for side, found in results.items():
                output = run_python("-c", program.format(name, side), cache=cache).output
                found.append(json.loads(output.splitlines()[-1]))
    for side, found in results.items():
        first, speed = (statistics.median(x[key] for x in found) for key in ("first", "speed"))
        print(f"{side:8}{speed:10,.0f} steps/s, first update after {first:.2f} s")
