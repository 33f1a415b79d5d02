"""What is searched unless the user says otherwise.

Numbers cost nothing to change, but each combination of the settings that fix shapes is compiled.
Those get two choices each. PPO and A2C keep their networks: 128 by 128 would take three times as
long as their usual 64 by 64.
"""

from typing import Any

from canter.algorithms.actor_critic import ActorCritic
from canter.algorithms.dqn import DQN
from canter.algorithms.off_policy import OffPolicy
from canter.algorithms.ppo import PPO
from canter.algorithms.td3 import TD3
from canter.algorithms.tqc import TQC
from canter.replay.hindsight import Hindsight
from canter.replay.prioritized import Prioritized
from canter.spaces import is_image
from canter.training.plan import Plan


def default_space(plan: Plan) -> dict[str, Any]:
    algorithm: Any = plan.algorithm
    space: dict[str, Any] = {
        "learning_rate": _log(5e-5, 5e-3),
        "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
    }
    if not isinstance(algorithm, OffPolicy):
        return space | _on_policy(algorithm, plan.run.n_envs)
    if algorithm.network is None and not any(map(is_image, plan.task.observations.leaves)):
        hidden = algorithm.architecture(plan.task.preprocessor).hidden
        other = [256, 256] if 64 <= max(hidden, default=0) < 128 else [64, 64]
        space["net_arch"] = [algorithm.net_arch or hidden, other]
    return space | _off_policy(algorithm)


def _on_policy(algorithm: Any, n_envs: int) -> dict[str, Any]:
    space: dict[str, Any] = {
        "gae_lambda": [0.8, 0.9, 0.95, 0.98, 1.0],
        "ent_coef": _log(1e-5, 3e-2),
    }
    if algorithm.use_sde:
        space["log_std_init"] = {"low": -4.0, "high": 1.0}
    if not isinstance(algorithm, PPO):
        return space | {"n_steps": _pair(algorithm.n_steps, 5, 32), "vf_coef": _log(0.1, 1.0)}
    return space | {
        "n_epochs": [2, 4, 10, 20],
        "clip_range": [0.1, 0.2, 0.3],
        "n_steps": _pair(algorithm.n_steps, max(8, 256 // n_envs), max(32, 2048 // n_envs)),
        "batch_size": _pair(algorithm.batch_size, 64, 256),
    }


def _off_policy(algorithm: Any) -> dict[str, Any]:
    space: dict[str, Any] = {}
    if isinstance(algorithm.replay, Hindsight):
        space["replay.goal_selection_strategy"] = ["future", "final", "episode"]
        space["replay.n_sampled_goal"] = _pair(algorithm.replay.n_sampled_goal, 2, 6)
    else:
        space["batch_size"] = _pair(algorithm.batch_size, 64, 256)
        space |= {} if isinstance(algorithm, TD3) else {"n_steps": _pair(algorithm.n_steps, 1, 3)}
    if isinstance(algorithm.replay, Prioritized):
        space["replay.alpha"] = {"low": 0.3, "high": 0.9}
    if isinstance(algorithm, DQN):
        space["target_update_interval"] = _log(10, 10_000)
        space["exploration_fraction"] = _log(0.02, 0.5)
        space["exploration_final_eps"] = _log(0.005, 0.2)
    if isinstance(algorithm, ActorCritic):
        space["tau"] = _log(0.002, 0.08)
        noise = algorithm.action_noise
        if isinstance(algorithm, TD3):
            space["action_noise.kind"] = ["normal", "ornstein_uhlenbeck"]
        if not isinstance(noise.sigma, tuple) if noise else isinstance(algorithm, TD3):
            space["action_noise.sigma"] = _log(0.05, 1.0)
    if getattr(algorithm, "use_sde", False):
        space["log_std_init"] = {"low": -4.0, "high": 1.0}
    if isinstance(algorithm, TQC):
        space["top_quantiles_to_drop_per_net"] = list(range(min(5, algorithm.n_quantiles)))
    return space


def _log(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


def _pair(own: int, low: int, high: int) -> list[int]:
    """The starting value, and whichever of two others is further from it."""
    return sorted([own, low if own * own > low * high else high])
