"""From anything that stands for an env to a vector env on the right backend."""

import contextlib
import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv

from canter.envs import registry
from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
from canter.envs.inspection import Inspector
from canter.envs.monitor import SUCCESS, Monitor
from canter.envs.vector.foreign import ForeignEnvs
from canter.envs.vector.interface import Envs
from canter.envs.vector.layout import open_envs
from canter.envs.vector.placement import Placement
from canter.errors import ConfigError, unknown
from canter.settings import Count, Natural, checked, merged, plain_name


def make_vec(
    env: Any,
    n_envs: int | None = None,
    *,
    seed: int | None = None,
    backend: str = "auto",
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = (),
    monitor_dir: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    n_processes: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
) -> Envs:
    """Build `n_envs` copies of an env as one Gymnasium vector env.

    Args:
        env: An id, `module:Id`, a class, a factory, an `EnvConfig` or a vector env.
        n_envs: How many copies. One by default.
        seed: Seeds the first `reset`, each env from a stream of its own.
        backend: `serial`, `process`, `auto` for the faster of the two, or `ray` for a cluster.
            Results are identical.
        env_kwargs: Laid over the config's kwargs.
        wrappers: Applied after the config's wrappers.
        monitor_dir: A folder for a CSV file of each episode's raw return and length.
        timeout: Seconds that one env may take over one call. Every env then runs in a worker.
        n_processes: How many processes share the envs, in place of the number of cores.
        autoreset_mode: Any of Gymnasium's three, or its name, such as `next_step`.
    """
    folder = None if monitor_dir is None else Path(monitor_dir).absolute()
    config = EnvConfig.of(env)
    extra = EnvConfig(config.id, kwargs=env_kwargs or {}, wrappers=wrappers)
    config = config.replace(
        kwargs=merged(config.kwargs, extra.kwargs), wrappers=config.wrappers + extra.wrappers
    )
    if plain_name(backend) == "compiled":
        raise ConfigError("the compiled backend runs inside training. Use it through canter.Agent.")
    placement, mode = Placement(backend, n_processes, timeout), _autoreset_mode(autoreset_mode)  # type: ignore[arg-type]
    n_envs, seed = checked("n_envs", n_envs, Count | None), checked("seed", seed, Natural | None)
    with Inspector(Recipe(config, seed=seed), placement) as inspector:
        envs = open_envs(inspector, n_envs, seed=seed, mode=mode)
    if isinstance(config.id, VectorEnv):
        _adopt(envs, config.name, seed, mode)
    if folder:
        try:
            envs.monitor = open_monitor(folder, config)
        except BaseException:
            envs.close()
            raise
    return envs


def _autoreset_mode(given: Any) -> AutoresetMode:
    modes = {plain_name(mode.name): mode for mode in AutoresetMode}
    if (name := plain_name(getattr(given, "name", given))) not in modes:
        raise unknown("autoreset_mode", given, [mode.name.lower() for mode in AutoresetMode])
    return modes[name]


def _adopt(envs: Envs, name: str, seed: int | None, mode: AutoresetMode) -> None:
    if mode is not envs.metadata["autoreset_mode"]:
        raise ConfigError(
            f"{name} is a vector env already, so it cannot be given the mode {mode.name.lower()}. "
            "Give an id, a class or a factory."
        )
    if isinstance(envs, ForeignEnvs):
        if envs.idles:
            raise ConfigError(
                f"{name} resets a step after each ending, and cannot be made to reset sooner. "
                "Give it as it is to Agent, evaluate or Sampler."
            )
        envs.first_seed = seed


def release(envs: Envs, config: EnvConfig) -> None:
    """Close envs that were opened for a task, unless they are the user's own vector env."""
    if not isinstance(config.id, VectorEnv):
        envs.close()


def open_monitor(folder: Path, config: EnvConfig, *, append: bool = False) -> Monitor:
    """On the first free `<n>.monitor.csv`, so that no two monitors share a file.

    With `append`, it goes on with the first, in a folder that is its own.
    """
    has_goals = registry.family_of(config.id) is registry.ROBOTICS
    keys = dict.fromkeys([SUCCESS] * has_goals + list(config.monitor_keys))
    folder.mkdir(parents=True, exist_ok=True)
    paths = (folder / f"{number}.monitor.csv" for number in itertools.count())
    while True:
        with contextlib.suppress(FileExistsError):
            return Monitor(next(paths), config.name, list(keys), "a" if append else "x")
