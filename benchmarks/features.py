"""The features around training, each beside what SB3 has for it."""

import contextlib
import functools
import os
import statistics
import tempfile
import time
import warnings

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import canter
from benchmarks.envs import Camera, Gauges
from benchmarks.training import python_backend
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

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def seconds(function, at_least=0.1):
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < at_least:
        function()
        count += 1
    return elapsed / count


def pairs():
    import stable_baselines3 as theirs

    for label, (name, kind, *spaces) in MODELS.items():
        options = {"n_steps": 64, "n_epochs": 1}
        if name == "SAC":
            options = {"buffer_size": 100, "learning_starts": 60}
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
        own.learn(64), other.learn(64)  # Until then, SB3 has no optimiser state to save.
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


def resuming():
    """SAC with 100,000 steps in replay, of which only the first few are real."""
    import stable_baselines3 as theirs

    env, size = "HalfCheetah-v5", 100_000
    native = canter.Agent(canter.SAC(buffer_size=size), env).learn(1)
    own, other = (x.SAC("MlpPolicy", env, buffer_size=size).learn(1) for x in (ours, theirs))
    for agent in (native, own.agent):
        arrays = agent.get_state(replay=True).items()
        agent.set_state({k: np.ones_like(x) for k, x in arrays if ".rows." in k})

    def save(model, name):
        return lambda: (model.save(name), model.save_replay_buffer(f"{name}.pkl"))

    def load(model, name):
        return lambda: model.load(name, model.env).load_replay_buffer(f"{name}.pkl")

    yield "SAC with replay, save", lambda: native.save("run"), save(own, "a"), save(other, "b")
    yield (
        "SAC with replay, resume",
        lambda: canter.Agent.resume("run", run_dir=None).close(),
        load(own, "a"),
        load(other, "b"),
    )


def export():
    """Each side checks ONNX Runtime's results on 1,000 observations."""
    import onnxruntime
    import torch

    class Deterministic(torch.nn.Module):
        def __init__(self, policy):
            super().__init__()
            self.policy = policy

        def forward(self, x):
            return self.policy._predict(x, deterministic=True)

    def by_torch(model, space):
        x = gymnasium.vector.utils.batch_space(space, 1000).sample()
        module, options = Deterministic(model.policy), {"dynamic_axes": {"x": [0]}, "dynamo": False}
        torch.onnx.export(module, torch.tensor(x[:1]), "b.onnx", input_names=["x"], **options)
        onnxruntime.InferenceSession("b.onnx").run(None, {"x": x})
        model.predict(x, deterministic=True)

    for label, space, own, other in pairs():
        if not isinstance(space, Dict):
            write = functools.partial(canter.export_onnx, own.policy, "a.onnx")
            yield f"{label}, ONNX", write, write, functools.partial(by_torch, other, space)


def training():
    """One cycle of PPO, with four epochs."""
    import stable_baselines3 as theirs
    from stable_baselines3.common.env_util import make_vec_env

    for label, kind, env, n_envs, n_steps, batch_size in (
        ("1 env", "MlpPolicy", "Acrobot-v1", 1, 512, 64),
        ("1,024 envs", "MlpPolicy", "Acrobot-v1", 1024, 8, 2048),
        ("a Dict, 8 envs", "MultiInputPolicy", Gauges, 8, 64, 128),
        ("images, 8 envs", "CnnPolicy", Camera, 8, 16, 64),
    ):
        settings, steps = (
            {"n_steps": n_steps, "batch_size": batch_size, "n_epochs": 4},
            n_envs * n_steps,
        )
        backend = python_backend(env, n_envs)
        with canter.Agent(canter.PPO(**settings), env, n_envs=n_envs, backend=backend) as native:
            own = ours.PPO(kind, ours.make_vec_env(env, n_envs), **settings)
            other = theirs.PPO(kind, make_vec_env(env, n_envs), **settings)
            models = (
                functools.partial(x.learn, steps, reset_num_timesteps=False) for x in (own, other)
            )
            yield f"a cycle of PPO, {label}", functools.partial(native.learn, steps), *models
            own.env.close()


CASES = {
    f"features-{case.__name__}": case
    for case in (inference, files, resuming, export, evaluation, training)
}


def compare(name: str, repeats: int, *, peers: bool) -> None:
    import torch

    warnings.simplefilter("ignore")
    print(f"{'milliseconds':42}{'canter':>10}{'canter.sb3':>12}{'SB3':>10}{'x':>7}{'x':>7}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for label, native, script, other in CASES[name]():
            rows = []
            native(), script(), other()
            for _ in range(repeats):
                rows.append([seconds(native), seconds(script)])
                for threads in (1, min(2, os.cpu_count())):
                    torch.set_num_threads(threads)
                    rows[-1].append(seconds(other))
            own, through, *others = (1e3 * statistics.median(x) for x in zip(*rows, strict=True))
            ratios = f"{min(others) / own:7.1f}{min(others) / through:7.1f}"
            print(f"{label:42}{own:10.3f}{through:12.3f}{min(others):10.3f}{ratios}", flush=True)
