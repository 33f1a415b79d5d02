"""Speed on a GPU. Where JAX has none, the cases run on the CPU, with far fewer envs and agents."""

import contextlib
import statistics
import time
from typing import Any, NamedTuple

import canter


class Case(NamedTuple):
    algorithm: str
    env: str
    n_envs: int
    settings: dict[str, Any]
    cycles: int
    agents: int = 1
    backend: str = "auto"


_PENDULUM = {"n_epochs": 2, "gamma": 0.9}
_PONG = {"n_steps": 128, "batch_size": 256, "n_epochs": 4}
CASES = {
    "gpu-many-envs": Case(
        "PPO", "Pendulum-v1", 16_384, _PENDULUM | {"n_steps": 32, "batch_size": 65_536}, 200
    ),
    "gpu-many-agents": Case(
        "PPO", "Pendulum-v1", 4, _PENDULUM | {"n_steps": 1024, "batch_size": 256}, 64, agents=512
    ),
    "gpu-sac": Case("SAC", "Pendulum-v1", 1, {"learning_starts": 0}, 10_000, backend="serial"),
    "gpu-pong": Case("PPO", "PongNoFrameskip-v4", 8, _PONG, 40),
}


def compare(name: str, repeats: int, *, peers: bool) -> None:
    import jax

    from canter.training.agent import learn_together

    case, device = CASES[name], jax.default_backend()
    if device == "cpu":
        less = {"n_envs": min(case.n_envs, 256), "agents": min(case.agents, 2)}
        case = case._replace(cycles=max(1, case.cycles // 64), **less)
    algorithm = getattr(canter, case.algorithm)(**case.settings)
    options = {"n_envs": case.n_envs, "backend": case.backend, "device": device}
    cycle, speeds = case.n_envs * algorithm.rollout_length, []
    with contextlib.ExitStack() as closing:
        agents = [
            closing.enter_context(canter.Agent(algorithm, case.env, seed=seed, **options))
            for seed in range(case.agents)
        ]
        learn_together(agents, cycle)
        for _ in range(repeats):
            start = time.perf_counter()
            learn_together(agents, case.cycles * cycle)
            speeds.append(case.agents * case.cycles * cycle / (time.perf_counter() - start))
    sizes = f"{case.agents} x {case.n_envs} envs"
    print(f"{statistics.median(speeds):,.0f} steps/s on {jax.devices()[0].device_kind}, {sizes}")
