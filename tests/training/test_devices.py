import types

import jax
import numpy as np
import pytest

from canter import DQN, PPO, SAC, Agent
from canter.arrays import chosen
from canter.training import compiled, devices, learner
from canter.training.plan import make_plan
from tests.probes import run_python

CPU, GPU = (types.SimpleNamespace(platform=name) for name in ("cpu", "gpu"))


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "expected"),
    [
        (PPO(), "CartPole-v1", {"backend": "serial"}, CPU),
        (PPO(), "CartPole-v1", {"n_envs": 8}, CPU),
        (DQN(), "CartPole-v1", {"backend": "serial"}, CPU),
        (SAC(net_arch=[64, 64]), "Pendulum-v1", {"backend": "serial"}, CPU),
        (SAC(), "Pendulum-v1", {"backend": "serial"}, GPU),
        (SAC(), "Pendulum-v1", {"device": "cpu"}, CPU),
        (PPO(n_steps=32, batch_size=65_536), "Pendulum-v1", {"n_envs": 16_384}, GPU),
        (PPO(), "benchmarks.envs:Catch", {}, GPU),
    ],
)
def test_auto_takes_a_gpu_only_for_much_arithmetic(algorithm, env, settings, expected, monkeypatch):
    plan = make_plan(algorithm, env, settings)
    monkeypatch.setattr(jax, "devices", lambda name=None: [CPU if name == "cpu" else GPU])
    assert devices.choose_device(plan) is expected


def test_auto_stays_on_the_gpu_where_the_cpu_is_left_out(monkeypatch):
    def only_a_gpu(name=None):
        if name == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return [GPU]

    plan = make_plan(PPO(), "CartPole-v1", {"backend": "serial"})
    monkeypatch.setattr(jax, "devices", only_a_gpu)
    assert devices.choose_device(plan) is GPU


def test_a_platform_that_is_not_there_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = run_python("-m", "canter", "train", "ppo", "CartPole-v1", cwd=tmp_path, check=False)
    assert done.returncode == 2
    [line] = done.stderr.strip().splitlines()
    assert "JAX_PLATFORMS is 'cuda'" in line and "Unset it" in line


def test_the_default_device_is_followed():
    script = """if True:
        import canter, jax
        jax.config.update("jax_num_cpu_devices", 2)
        second = jax.devices("cpu")[1]
        for device in ("auto", "cpu"):
            algorithm = canter.DQN(net_arch=[], buffer_size=2 * 10**6)
            with jax.default_device(second):
                agent = canter.Agent(algorithm, "CartPole-v1", backend="serial", device=device)
            arrays = jax.tree.leaves(agent.learn(4)._run.collector.state)
            assert agent.device == second and all(x.devices() == {second} for x in arrays)
    """
    run_python("-c", script)


def precisions(function, *arguments):
    """Of each matrix product, as an accelerator would be told it."""
    code = jax.jit(function).lower(*arguments).as_text()
    return {"HIGHEST" in line for line in code.splitlines() if "dot_general" in line}


def test_a_one_hot_selection_is_not_rounded():
    assert precisions(chosen, np.eye(3), np.ones((3, 3, 2))) == {True}


def test_ppo_acts_and_learns_in_true_float32_unless_the_user_says_otherwise():
    with Agent(PPO(n_steps=4, net_arch=[4]), "CartPole-v1") as agent:
        collector = agent._run.collector

    def cycle(algorithm, state, states):
        rollout = compiled._collect(collector._env, collector.task, algorithm, state, states, 1.0)[
            1
        ]
        return learner.learn(collector.task, algorithm, state, rollout, 1.0)

    assert precisions(cycle, *collector.operands) == {True}
    with jax.default_matmul_precision("default"):
        assert precisions(cycle, *collector.operands) == {False}
