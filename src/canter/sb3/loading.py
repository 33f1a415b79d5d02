"""A model's settings from its env, and from a saved model of ours or of SB3's."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from gymnasium.spaces import Box

from canter.algorithms import find_algorithm
from canter.errors import ConfigError
from canter.sb3 import model_file, pickles
from canter.sb3.archive import Archive
from canter.sb3.convert import convert
from canter.sb3.vec_env import VecEnv
from canter.spaces import is_image
from canter.training.transfer import network_settings

_log = logging.getLogger("canter")
_FAMILIES = {"a2c": "ppo", "ddpg": "td3"}
"""SB3's files of these do not always tell them apart."""


def normalization(
    norm_obs: bool = True, norm_reward: bool = True, clip_obs: float = 10, clip_reward: float = 10
) -> dict[str, Any]:
    """The run's settings that `VecNormalize`'s options stand for."""
    return {
        "normalize": {"observations": bool(norm_obs), "rewards": bool(norm_reward)},
        "clip_observations": float(min(clip_obs, 1e30)),
        "clip_rewards": float(min(clip_reward, 1e30)),
    }


def run_settings(env: VecEnv, gamma: float | None = None) -> dict[str, Any]:
    if (asked := env.normalizer) is None:
        return normalization(False, False)
    layout = env.vector.observation_layout
    pairs = zip(layout.paths, layout.leaves, strict=True)
    keys = {
        key for path, leaf in pairs for key in path if isinstance(leaf, Box) and not is_image(leaf)
    }
    if asked.norm_obs and asked.norm_obs_keys is not None and set(asked.norm_obs_keys) != keys:
        raise ConfigError(
            f"canter normalises every Box but images, so norm_obs_keys is {sorted(keys)}."
        )
    if asked.norm_reward and None not in (gamma, asked.gamma) and gamma != asked.gamma:
        _log.warning(
            "Rewards are normalised with the model's gamma, %s, not with VecNormalize's.", gamma
        )
    observations = asked.norm_obs and not asked.statistics
    return normalization(observations, asked.norm_reward, asked.clip_obs, asked.clip_reward)


def check_normalizer(env: VecEnv, run: Mapping[str, Any]) -> None:
    """Before a model with those settings learns."""
    if env.normalizer and not env.normalizer.training:
        raise ConfigError("statistics cannot be frozen while a model learns. Set training=True.")
    if run_settings(env) != run:
        _log.warning("The model goes on normalising as it began, %s, whatever its env says.", run)


def device_for(name: str) -> str:
    """As in SB3, a script that asks for CUDA also runs without it."""
    if not name.startswith("cuda"):
        return name
    if jax.default_backend() != "gpu":
        _log.warning("JAX finds no GPU, so the model learns on the CPU.")
    return "gpu" if jax.default_backend() == "gpu" else "cpu"


def read_any(path: Path, algorithm: str, makers: Mapping[str, Any]) -> model_file.Saved:
    ours = model_file.is_ours(path)
    saved = model_file.read_model(path, makers) if ours else _read_theirs(path, algorithm)
    found = saved.policy.origin["algorithm"]
    if found != algorithm and (
        ours or _FAMILIES.get(found, found) != _FAMILIES.get(algorithm, algorithm)
    ):
        raise ConfigError(f"{path} holds a model of {found.upper()}, not of {algorithm.upper()}.")
    return saved


def _read_theirs(path: Path, algorithm: str) -> model_file.Saved:
    """Of its settings, only plain values are read. Its schedules are code."""
    archive, cls = Archive(path), find_algorithm(algorithm)
    policy, data = convert(archive, None, None, with_critic=True), archive.data
    settings = {
        name: data[name] for name in cls.names() if type(data.get(name)) in (bool, int, float, str)
    }
    settings |= network_settings(policy, cls)
    if (log_ent_coef := archive.variable("log_ent_coef")) is not None:
        with pickles.blamed(path):
            settings["ent_coef"] = f"auto_{math.exp(log_ent_coef)}"
    notes = {
        "settings": settings,
        "run": normalization(False, False),
        "model": {"verbose": data.get("verbose", 0)},
        "num_timesteps": policy.origin["steps"],
        "exploration_rate": data.get("exploration_rate", 0.0),
    }
    return model_file.Saved(policy, {}, notes)
