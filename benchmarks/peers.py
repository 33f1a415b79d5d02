"""A peer's model with the same settings as a canter agent's."""

import importlib
from typing import Any

import numpy as np

_OF_THE_POLICY = "net_arch", "ortho_init", "log_std_init", "use_expln", "lstm_hidden_size"


def make_peer(
    algorithm: str, env_id: str, settings: dict[str, Any], seed: int, *, sbx: bool
) -> Any:
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common import noise, utils

    settings = dict(settings)
    env = _make_env(env_id, settings.pop("n_envs", 1), seed)
    if settings.pop("normalize", False):
        env = sb3.common.vec_env.VecNormalize(env, gamma=settings.get("gamma", 0.99))
    policy = {name: settings.pop(name) for name in _OF_THE_POLICY if name in settings}
    if "activation_fn" in settings:
        activations = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}
        policy["activation_fn"] = activations[settings.pop("activation_fn")]
    for name in ("learning_rate", "clip_range"):
        if isinstance(value := settings.get(name), dict):
            settings[name] = utils.LinearSchedule(value["start"], value.get("end", 0), 1)
    if added := settings.get("action_noise"):
        added = {"sigma": 0.1} | ({"kind": added} if isinstance(added, str) else added)
        drifts, ones = added["kind"] != "normal", np.ones(env.action_space.shape)
        kind = noise.OrnsteinUhlenbeckActionNoise if drifts else noise.NormalActionNoise
        settings["action_noise"] = kind(0 * ones, added["sigma"] * ones)

    name, kind = algorithm.upper(), "CnnPolicy" if "NoFrameskip" in env_id else "MlpPolicy"
    if settings.pop("replay", None) == "hindsight":
        settings["replay_buffer_class"], kind = sb3.HerReplayBuffer, "MultiInputPolicy"
    if "lstm_hidden_size" in policy:
        name, kind = "RecurrentPPO", "MlpLstmPolicy"
    library = "sbx" if sbx else "stable_baselines3" if hasattr(sb3, name) else "sb3_contrib"
    model = getattr(importlib.import_module(library), name)
    return model(kind, env, seed=seed, policy_kwargs=policy, **settings)


def _make_env(env_id: str, n_envs: int, seed: int) -> Any:
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    from canter.envs.registry import find_env

    found = find_env(env_id)
    if "NoFrameskip" in env_id:
        return VecFrameStack(make_atari_env(env_id, n_envs, seed=seed), 4)
    return make_vec_env(found if callable(found) else env_id, n_envs, seed=seed)
