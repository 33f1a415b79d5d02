"""SB3's functions that make and check envs."""

import functools
import random
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from canter.envs import check, registry
from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
from canter.envs.vector.make import make_vec
from canter.errors import ConfigError
from canter.sb3.names import atari_kwargs, known_only, name_of
from canter.sb3.vec_env import VecEnv

_BACKENDS = {"None": "auto", "DummyVecEnv": "serial", "SubprocVecEnv": "process"}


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
) -> VecEnv:
    """Without `vec_env_cls`, the envs run where that is fastest. `env_id` may be an `EnvConfig`."""
    if name_of(vec_env_cls) not in _BACKENDS:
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
    envs = VecEnv(
        make_vec(
            config.replace(monitor_keys=config.monitor_keys + keys),
            n_envs,
            backend=_BACKENDS[name_of(vec_env_cls)],
            env_kwargs=env_kwargs,
            wrappers=[(wrapper_class, wrapper_kwargs or {})] if wrapper_class else (),
            **options,
        )
    )
    if seed is not None:
        envs.seed(seed + start_index)
        envs.action_space.seed(seed + start_index)
    if monitor_dir is not None:
        envs.record_in(monitor_dir, config.monitor_keys + keys, start_index, **monitoring)
    return envs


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
    _, findings = check.check(Recipe(EnvConfig(env)))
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
