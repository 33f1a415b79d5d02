"""An entry of RL Zoo's as canter's own settings, for `--config`."""

import contextlib
from pathlib import Path
from typing import Any

from gymnasium.error import DependencyNotInstalled

from canter.algorithms import find_algorithm
from canter.envs.build import Recipe
from canter.errors import ConfigError
from canter.runs import announce_imports
from canter.sb3.arguments import VARIANTS, translate
from canter.sb3.loading import normalization
from canter.sb3.names import activation_of, as_options, known_only
from canter.sb3.zoo_config import ALGORITHMS, Entry


def settings_of(entry: Entry, algorithm: str, path: Path) -> dict[str, Any]:
    if algorithm == "ars" and path.stem not in set(ALGORITHMS) - {"ars"}:
        return _ars_settings(entry)
    return _run_settings(entry) | _algorithm_settings(entry, algorithm, path)


def _run_settings(entry: Entry) -> dict[str, Any]:
    others = [
        name for name, _ in (*entry.vec_wrappers, *entry.callbacks) if "VecMonitor" not in name
    ]
    if others:
        raise ConfigError(f"{others[0]} is made for SB3's classes. Train with 'canter zoo train'.")
    options = (
        {"norm_obs": False, "norm_reward": False} if entry.normalize is None else entry.normalize
    )
    steps = {"steps": entry.steps} if entry.steps else {}
    return steps | {"n_envs": entry.n_envs, "action_masks": False} | normalization(**options)


def _algorithm_settings(entry: Entry, algorithm: str, path: Path) -> dict[str, Any]:
    """All of them: beneath an entry lie SB3's defaults, and no preset."""
    variant = path.stem if path.stem in ALGORITHMS else algorithm
    if "Lstm" in str(entry.policy) and variant == "ppo":
        variant = "ppo_lstm"
    elif variant == "dqn" and "n_quantiles" in as_options(
        "policy_kwargs", entry.arguments.get("policy_kwargs")
    ):
        variant = "qrdqn"
    if variant not in VARIANTS or VARIANTS[variant].algorithm != algorithm:
        raise ConfigError(f"these are settings for {variant}, not for {algorithm}.")
    announce_imports(entry.env)
    with contextlib.closing(build(entry)) as env:
        spaces = env.observation_space, env.action_space
    settings = translate(variant, entry.policy, entry.arguments, spaces)
    return find_algorithm(algorithm)(**settings).to_dict()


def _ars_settings(entry: Entry) -> dict[str, Any]:
    """Its `n_envs` is left out: all of a round's candidates run side by side."""
    settings, linear = dict(entry.arguments), entry.policy == "LinearPolicy"
    given = settings.pop("policy_kwargs", None)
    network = known_only(
        "policy_kwargs", given, ["net_arch", "activation_fn", "with_bias", "squash_output"]
    )
    return {
        "steps": entry.steps,
        "episodes": settings.pop("n_eval_episodes", 1),
        "normalize": _run_settings(entry)["normalize"]["observations"],
        "action_masks": False,
        "net_arch": network.get("net_arch", [] if linear else [64, 64]),
        "activation_fn": activation_of(network.get("activation_fn", "ReLU")),
        "bias": network.get("with_bias", not linear),
        "squash": network.get("squash_output", not linear),
    } | settings


def build(entry: Entry) -> Any:
    try:
        return Recipe(entry.env).build()
    except (
        ImportError,
        DependencyNotInstalled,
    ) as error:  # Some entries are of versions long gone.
        raise ConfigError(f"{entry.env.name} cannot be built: {error}") from None
