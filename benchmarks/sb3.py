"""A script through canter.sb3 beside the same job natively, and its vector env beside SB3's."""

import contextlib
import statistics
import time

import gymnasium
import numpy as np

import canter
from canter import sb3

PPO = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
SAC = {"batch_size": 100, "net_arch": [64, 64]}
CASES = {
    "sb3-ppo": ("PPO", "CartPole-v1", 8, PPO, 60_000, 10_000),
    "sb3-ppo-defaults": ("PPO", "LunarLander-v3", 1, {}, 20_480, 10_000),
    "sb3-sac": ("SAC", "Pendulum-v1", 1, SAC, 4000, 2000),
    "sb3-vector": None,
}


def native(name, env, n_envs, settings, steps, every):
    backend = "serial" if n_envs == 1 else "process"
    algorithm = getattr(canter, name)(**settings)
    with canter.Agent(algorithm, env, n_envs=n_envs, seed=0, backend=backend) as agent:
        start = time.perf_counter()
        agent.learn(steps, canter.Evaluate(every, episodes=5))
        return agent.steps / (time.perf_counter() - start)


def script(name, env, n_envs, settings, steps, every, own=False):
    cls = sb3.DummyVecEnv if n_envs == 1 else sb3.SubprocVecEnv
    with contextlib.closing(sb3.make_vec_env(env, n_envs, vec_env_cls=cls)) as envs:
        model, start = (
            getattr(sb3, name)("MlpPolicy", envs, seed=0, **settings),
            time.perf_counter(),
        )
        evaluation = sb3.EvalCallback(gymnasium.make(env), eval_freq=every // n_envs, verbose=0)
        model.learn(steps, [evaluation, *[lambda *_: True] * own])
        return model.num_timesteps / (time.perf_counter() - start)


def stepping(make, env):
    with contextlib.closing(make(env, 16)) as envs:
        actions = [[envs.action_space.sample() for _ in range(16)] for _ in range(32)]
        actions, count = list(map(np.array, actions)), 0
        envs.reset()
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < 0.7:
            envs.step(actions[(count := count + 1) % 32])
        return 16 * count / elapsed


def compare(name: str, repeats: int, *, peers: bool) -> None:
    if case := CASES[name]:
        native(*case[:4], 1, 1)  # Compiles.
        groups = [
            {
                "canter.Agent": lambda: native(*case),
                "canter.sb3": lambda: script(*case),
                "and a callback on every step": lambda: script(*case, own=True),
            }
        ]
    else:
        from stable_baselines3.common.env_util import make_vec_env

        groups = [
            {
                f"{env}, {label}": lambda make=make, env=env: stepping(make, env)
                for label, make in (("SB3", make_vec_env), ("canter.sb3", sb3.make_vec_env))
            }
            for env in ("CartPole-v1", "LunarLander-v3", "HalfCheetah-v5")
        ]
    for group in groups:
        rows = [[run() for run in group.values()] for _ in range(repeats)]
        speeds = list(map(statistics.median, zip(*rows, strict=True)))
        for label, speed in zip(group, speeds, strict=True):
            print(f"{label:34}{speed:10,.0f} steps/s{speed / speeds[0]:7.2f}x")
