"""SB3's functions that make and check envs."""

import contextlib
import dataclasses
import functools
import logging
import random
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from canter.envs import registry
from canter.envs.build import Recipe
from canter.envs.check.findings import check
from canter.envs.config import EnvConfig
from canter.envs.inspection import Inspector
from canter.envs.vector.make import make_vec
from canter.envs.vector.placement import Placement
from canter.envs.vector.worker import TransferError
from canter.errors import ConfigError, EnvError
from canter.sb3.names import atari_kwargs, known_only, name_of
from canter.sb3.vec_env import VecEnv, open_as_sb3
from canter.settings import Count, checked, merged

_TRIAL_SECONDS = 10.0


def make_vec_env(
    env_id: Any,
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: str | None = None,
    wrapper_class: Callable[..., Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    vec_env_cls: type | None = None,
    vec_env_kwargs: Mapping[str, Any] | None = None,
    monitor_kwargs: Mapping[str, Any] | None = None,
    wrapper_kwargs: Mapping[str, Any] | None = None,
    *,
    backend: str | None = None,
) -> VecEnv:
    """Without `vec_env_cls`, your own envs stay in this process, and Gymnasium's run where that is
    fastest. `backend` is that of `canter.make_vec`. `env_id` may be an `EnvConfig`.
    """
    if name_of(vec_env_cls) not in ("None", "DummyVecEnv", "SubprocVecEnv"):
        raise ConfigError(f"vec_env_cls is DummyVecEnv or SubprocVecEnv, not {vec_env_cls!r}.")
    options = known_only(
        "vec_env_kwargs", vec_env_kwargs, ["start_method", "timeout", "n_processes"]
    )
    options.pop("start_method", None)
    monitoring = known_only(
        "monitor_kwargs", monitor_kwargs, ["info_keywords", "override_existing"]
    )
    keys = tuple(monitoring.pop("info_keywords", ()))
    if registry.family_of(env_id) is registry.ATARI:  # Unprocessed, as in SB3.
        spec: Any = registry.find_env(env_id)
        env_id = functools.partial(gymnasium.make, spec)
    config = EnvConfig.of(env_id)
    extra = EnvConfig(
        config.id, wrappers=[(wrapper_class, wrapper_kwargs or {})] * bool(wrapper_class)
    )
    config = config.replace(
        wrappers=config.wrappers + extra.wrappers, monitor_keys=config.monitor_keys + keys
    )
    folder, n_envs = monitor_dir and Path(monitor_dir).absolute(), checked("n_envs", n_envs, Count)
    recipe = Recipe(config.replace(kwargs=merged(config.kwargs, env_kwargs or {})), seed=seed)
    if backend or options or (vec_env_cls is None and Inspector(recipe).standard):
        serial = name_of(vec_env_cls) == "DummyVecEnv"
        backend = backend or ("serial" if serial else "process" if vec_env_cls else "auto")
        blocks = make_vec(recipe.config, n_envs, backend=backend, **options)
    else:
        apart = name_of(vec_env_cls) == "SubprocVecEnv"
        apart |= vec_env_cls is None and n_envs > 1 and _copies_clash(recipe, n_envs)
        if env_kwargs and not (
            apart or isinstance(env_id, EnvConfig) or registry.family_of(env_id)
        ):
            recipe = dataclasses.replace(recipe, config=_sharing_kwargs(config, env_kwargs))
        blocks = open_as_sb3(recipe, n_envs, apart=apart)
    envs = VecEnv(blocks)
    if seed is not None:
        envs.seed(seed + start_index)
        envs.action_space.seed(seed + start_index)
    if folder:
        envs.record_in(folder, config.monitor_keys, start_index, **monitoring)
    return envs


def _copies_clash(recipe: Recipe, n_envs: int) -> bool:
    """Whether they are seen to disturb each other. The script sees nothing of the trial copies."""
    inspector, config = Inspector(recipe), recipe.config
    if inspector.footprint.written or config.kwargs or not isinstance(config.id, str | type):
        inspector = Inspector(recipe, Placement(timeout=_TRIAL_SECONDS))
    with contextlib.suppress(TransferError, EnvError), inspector:
        trial = inspector.inspect(n_envs).trial
        if trial and trial.proven:
            logging.getLogger("canter").warning(
                "%s: %s, so each gets a process.", config.name, trial.conflict
            )
            return True
    return False


def _sharing_kwargs(config: EnvConfig, kwargs: Mapping[str, Any]) -> EnvConfig:
    """Every env gets the script's own objects, where canter would give each a copy."""
    source = registry.find_env(config.id) if isinstance(config.id, str) else config.id
    if not isinstance(source, EnvSpec):
        registry.check_arguments(source, kwargs, config.name)

    def make() -> Any:
        if not isinstance(source, EnvSpec):
            return source(**kwargs)
        own = dict(kwargs)
        return registry.make_registered(source, own, own.pop("max_episode_steps", None))

    make.__name__ = config.name
    return config.replace(id=make)


def make_atari_env(
    env_id: str,
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: str | None = None,
    wrapper_kwargs: Mapping[str, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> VecEnv:
    """Its frames have the shape (1, 84, 84), which `VecFrameStack` joins along the first axis."""
    if registry.family_of(env_id) is not registry.ATARI:
        raise ConfigError(
            f"make_atari_env takes an id such as 'PongNoFrameskip-v4', not {env_id!r}."
        )
    kwargs = {**atari_kwargs(wrapper_kwargs), **(env_kwargs or {})}
    config = EnvConfig(env_id, kwargs=kwargs)
    return make_vec_env(config, n_envs, seed, start_index, monitor_dir, **options)


def check_env(env: Any, warn: bool = True, skip_render_check: bool = True) -> None:
    """What `canter check` finds: a problem is an AssertionError, and the rest are warnings."""
    findings = check(Recipe(EnvConfig(env))).findings
    if problems := [finding.text for finding in findings if finding.serious]:
        raise AssertionError("\n".join(problems))
    for finding in findings if warn else ():
        warnings.warn(finding.text, stacklevel=2)
    if not skip_render_check and env.render_mode:
        env.render()


def set_random_seed(seed: int, using_cuda: bool = False) -> None:
    """Of the global generators, which only envs draw from."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
