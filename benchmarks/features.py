"""The features around training, each beside what SB3 has for it."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import canter
from canter import sb3 as ours

IMAGE, VECTOR = Box(0, 255, (4, 84, 84), np.uint8), Box(-1, 1, (17,))
MODELS = {
    "PPO, 64 x 64": ("PPO", "MlpPolicy", VECTOR, Discrete(4)),
    "SAC, 256 x 256": ("SAC", "MlpPolicy", VECTOR, Box(-1, 1, (6,))),
    "PPO, a Dict": (
        "PPO",
        "MultiInputPolicy",
        Dict(a=VECTOR, b=VECTOR, c=Discrete(5)),
        Discrete(4),
    ),
    "PPO, images": ("PPO", "CnnPolicy", IMAGE, Discrete(4)),
}


class Spaces(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


def seconds(function, at_least=0.15):
    function()
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < at_least:
        function()
        count += 1
    return elapsed / count


def pairs():
    import stable_baselines3 as theirs

    for label, (name, kind, *spaces) in MODELS.items():
        options = {"buffer_size": 100} if name == "SAC" else {"n_steps": 64}
        yield (
            label,
            spaces[0],
            *(getattr(x, name)(kind, Spaces(*spaces), **options) for x in (ours, theirs)),
        )


def inference():
    for label, space, own, other in pairs():
        batch = gymnasium.vector.utils.batch_space(space, 64 if space is IMAGE else 1024).sample()
        for size, x in (("one", space.sample()), ("a batch", batch)):
            yield (
                f"{label}, {size}",
                lambda policy=own.policy, x=x: policy(x),
                lambda own=own, x=x: own.predict(x, deterministic=True),
                lambda other=other, x=x: other.predict(x, deterministic=True),
            )


def files():
    for label, _, own, other in pairs():
        yield (
            f"{label}, save",
            lambda x=own: x.agent.policy.save("p"),
            lambda x=own: x.save("ours"),
            lambda x=other: x.save("theirs"),
        )
        yield (
            f"{label}, load",
            lambda: canter.load_policy("p"),
            lambda x=own: x.load("ours"),
            lambda x=other: x.load("theirs"),
        )


def evaluation():
    import stable_baselines3 as theirs
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    for env, episodes, n_envs in (
        ("Pendulum-v1", 1, 1),
        ("Pendulum-v1", 10, 1),
        ("Pendulum-v1", 100, 10),
        ("HalfCheetah-v5", 4, 4),
    ):
        own, other = (
            ours.PPO("MlpPolicy", ours.make_vec_env(env, n_envs)),
            theirs.PPO("MlpPolicy", make_vec_env(env, n_envs)),
        )
        yield (
            f"{env}, {episodes} episodes, {n_envs} envs",
            lambda x=own, env=env, n=episodes: canter.evaluate(x.policy, env, n),
            lambda x=own, n=episodes: ours.evaluate_policy(x, x.env, n),
            lambda x=other, n=episodes: evaluate_policy(x, x.env, n),
        )
        own.env.close()


def startup():
    def python(*codes):
        return [
            lambda code=code: subprocess.run([sys.executable, "-c", code], check=True)
            for code in codes
        ]

    libraries = "canter.sb3", "stable_baselines3"
    train = (
        "from {0} import PPO; PPO('MlpPolicy', 'CartPole-v1', n_steps=64).learn(64).save('{0}.zip')"
    )
    native = (
        "from canter import PPO, Agent; "
        "Agent(PPO(n_steps=64), 'CartPole-v1', backend='serial').learn(64).policy.save('p')"
    )
    yield "launch to a first update, saved", *python(native, *map(train.format, libraries))
    act = "from {0} import PPO; PPO.load('{0}.zip').predict([0, 0, 0, 0])"
    yield (
        "launch to a first action",
        *python(
            "import canter; canter.load_policy('p')([0, 0, 0, 0])", *map(act.format, libraries)
        ),
    )


CASES = {f"features-{case.__name__}": case for case in (inference, files, evaluation, startup)}


def compare(name: str, repeats: int, *, peers: bool) -> None:
    import torch

    print(f"{'milliseconds':42}{'canter':>10}{'canter.sb3':>12}{'SB3':>10}{'x':>7}{'x':>7}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for label, native, script, other in CASES[name]():
            rows = []
            for _ in range(repeats):
                rows.append([seconds(native), seconds(script)])
                for threads in (1, min(2, os.cpu_count()))[: 1 if "launch" in label else 2]:
                    torch.set_num_threads(threads)
                    rows[-1].append(seconds(other))
            own, through, *others = (1e3 * statistics.median(x) for x in zip(*rows, strict=True))
            ratios = f"{min(others) / own:7.1f}{min(others) / through:7.1f}"
            print(f"{label:42}{own:10.3f}{through:12.3f}{min(others):10.3f}{ratios}", flush=True)
