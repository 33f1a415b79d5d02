import types

import jax
import pytest

from canter import DQN, PPO, SAC
from canter.training import devices
from canter.training.plan import make_plan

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
