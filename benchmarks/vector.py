"""Vector envs through their public `step`, infos included, under random actions."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import canter
from benchmarks import envs

PONG = "PongNoFrameskip-v4"
CASES = {
    "vec-cartpole": ("CartPole-v1", 16),
    "vec-pendulum": ("Pendulum-v1", 16),
    "vec-lunarlander": ("LunarLander-v3", 16),
    "vec-halfcheetah": ("HalfCheetah-v5", 16),
    "vec-ant": ("Ant-v5", 16),
    "vec-atari": (PONG, 16),
    "vec-1-env": ("CartPole-v1", 1),
    "vec-2-envs": ("CartPole-v1", 2),
    "vec-256-envs": ("CartPole-v1", 256),
    "vec-image": (envs.Camera, 16),
    "vec-dict": (envs.Sensors, 16),
    "vec-uneven": (envs.Uneven, 16),
}
SLICE_SECONDS = 0.3
SLICES_PER_REPEAT = 3


def compare(name: str, repeats: int, *, peers: bool) -> None:
    env, n_envs = CASES[name]
    # Peers fork, so they start before anything that has threads or pipes.
    contenders = (open_peers(env, n_envs) if peers else {}) | {
        "canter": canter.make_vec(env, n_envs, seed=0)
    }
    space = contenders["canter"].action_space
    actions = [space.sample() for _ in range(211)]
    speeds: dict[str, list[float]] = {who: [] for who in contenders}
    for vector_env in contenders.values():
        vector_env.reset()
        steps_per_second(vector_env.step, actions, n_envs)
    for _ in range(repeats * SLICES_PER_REPEAT):
        for who, vector_env in contenders.items():
            speeds[who].append(steps_per_second(vector_env.step, actions, n_envs))
    medians = {who: statistics.median(each) for who, each in speeds.items()}
    python = [speed for who, speed in medians.items() if who.startswith(("gymnasium", "sb3"))]
    for who, vector_env in contenders.items():
        label = f"canter ({vector_env.backend})" if who == "canter" else who
        ratio = medians[who] / max(python or [math.nan])
        print(f"{label:20}{medians[who]:9,.0f} steps/s{ratio:7.2f}x", flush=True)
        vector_env.close()


def steps_per_second(step: Callable[[Any], Any], actions: list[np.ndarray], n_envs: int) -> float:
    start = time.perf_counter()
    for count, action in enumerate(itertools.cycle(actions), 1):
        step(action)
        if (elapsed := time.perf_counter() - start) > SLICE_SECONDS:
            return count * n_envs / elapsed
    raise AssertionError


def open_peers(env: Any, n_envs: int) -> dict[str, Any]:
    import envpool
    from stable_baselines3.common.atari_wrappers import AtariWrapper
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    if env == PONG:
        games = [lambda: AtariWrapper(gymnasium.make(f"ale_py:{PONG}"))] * n_envs
        return {
            "sb3 subproc": VecFrameStack(SubprocVecEnv(games, "fork"), 4),
            "sb3 dummy": VecFrameStack(DummyVecEnv(games), 4),
            "envpool (C++)": envpool.make_gymnasium("Pong-v5", num_envs=n_envs),
        }
    factories = [functools.partial(gymnasium.make, env) if isinstance(env, str) else env] * n_envs
    mode = gymnasium.vector.AutoresetMode.SAME_STEP
    peers = {
        "gymnasium async": gymnasium.vector.AsyncVectorEnv(
            factories, context="fork", autoreset_mode=mode
        ),
        "sb3 subproc": SubprocVecEnv(factories, "fork"),
        "gymnasium sync": gymnasium.vector.SyncVectorEnv(factories, autoreset_mode=mode),
        "sb3 dummy": DummyVecEnv(factories),
    }
    if isinstance(env, str):
        peers["envpool (C++)"] = envpool.make_gymnasium(env, num_envs=n_envs)
    return peers
