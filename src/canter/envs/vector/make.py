"""From anything that stands for an env to a vector env on the right backend."""

import contextlib
import dataclasses
import itertools
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from gymnasium.vector import VectorEnv

from canter.envs import registry
from canter.envs.build import Recipe
from canter.envs.config import ByIndex, EnvConfig
from canter.envs.monitor import SUCCESS, Monitor
from canter.envs.vector.block import same_instance_error
from canter.envs.vector.blocks import BlockEnvs, Crew
from canter.envs.vector.cores import usable_cores
from canter.envs.vector.foreign import ForeignEnvs
from canter.envs.vector.interface import Envs
from canter.envs.vector.on_ray import count_blocks
from canter.envs.vector.probe import Trace, probe, timed_probe
from canter.envs.vector.worker import MismatchError, TransferError
from canter.errors import ConfigError
from canter.settings import Count, Natural, Positive, Settings, checked, merged

MAX_PYTHON_ENVS = 65_536


@dataclasses.dataclass(frozen=True)
class Placement(Settings):
    """Where Python envs run."""

    backend: Literal["auto", "serial", "process", "ray"] = "auto"
    n_processes: Count | None = None
    timeout: Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backend == "serial" and (self.timeout or self.n_processes):
            raise ConfigError("timeout and n_processes need backend='process', not 'serial'.")

    def needs_timing(self, config: EnvConfig, n_envs: int) -> bool:
        """Whether the choice of backend hangs on how long a step takes."""
        return (
            self == AUTO
            and min(n_envs, usable_cores()) > 1
            and os.name == "posix"
            and not config.is_instance
            and registry.family_of(config.id) is not registry.RETRO
        )


AUTO = Placement()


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
) -> Envs:
    """Build `n_envs` copies of an env as one Gymnasium vector env, in same-step autoreset mode.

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
    """
    config = EnvConfig.of(env)
    extra = EnvConfig(config.id, kwargs=env_kwargs or {}, wrappers=wrappers)
    config = config.replace(
        kwargs=merged(config.kwargs, extra.kwargs), wrappers=config.wrappers + extra.wrappers
    )
    if backend == "compiled":
        raise ConfigError("the compiled backend runs inside training. Use it through canter.Agent.")
    placement = Placement(backend, n_processes, timeout)  # type: ignore[arg-type]
    n_envs, seed = checked("n_envs", n_envs, Count | None), checked("seed", seed, Natural | None)
    envs = open_envs(Recipe(config), n_envs, placement, seed=seed)
    if isinstance(envs, ForeignEnvs) and envs.idles:
        raise ConfigError(
            f"{config.name} resets a step after each ending, and cannot be made to reset sooner. "
            "Give it as it is to Agent, evaluate or Sampler."
        )
    if monitor_dir is not None:
        try:
            envs.monitor = open_monitor(Path(monitor_dir), config)
        except BaseException:
            envs.close()
            raise
    return envs


def open_envs(
    recipe: Recipe,
    n_envs: int | None,
    placement: Placement = AUTO,
    *,
    seed: int | None = None,
    total_steps: int | None = None,
    episodes: int | None = None,
    other_seconds: float = 0,
) -> Envs:
    """The envs of a recipe. Given the size of the job, `auto` starts no workers for a small one."""
    config = recipe.config
    if isinstance(config.id, VectorEnv):
        return _adopt(config, n_envs, placement, seed)
    n_envs = n_envs or 1
    if n_envs > MAX_PYTHON_ENVS:
        raise ConfigError(f"n_envs cannot be {n_envs:,}: the limit is {MAX_PYTHON_ENVS:,}.")
    if config.is_instance and (n_envs > 1 or placement not in (AUTO, Placement("serial"))):
        raise ConfigError(
            f"{config.name} is one ready-made env, so it runs alone in this process. "
            "For more, give an id, a class or a factory."
        )

    def start(n_workers: int, local: bool = True, expected: Trace | None = None) -> BlockEnvs:
        if (
            local
            and n_workers == n_envs - 1 > 0
            and not isinstance(config.id, str | type | ByIndex)
        ):
            _refuse_shared_instance(recipe)
        return BlockEnvs(recipe, n_envs, seed, Crew(n_workers, local, placement.timeout, expected))

    if placement.backend == "ray":
        alone = registry.family_of(config.id) is registry.RETRO
        wanted = n_envs if alone else placement.n_processes
        blocks = count_blocks(n_envs, wanted, evaluation=recipe.evaluation)
        return BlockEnvs(recipe, n_envs, seed, Crew(blocks, False, placement.timeout, None, True))
    if not placement.needs_timing(config, n_envs):
        return start(*_plan(config, n_envs, placement))
    seen = timed_probe(recipe)
    if episodes and seen.traits.time_limit:
        total_steps = episodes * seen.traits.time_limit
    n_workers = seen.best_processes(n_envs, total_steps, other_seconds) - 1
    try:
        return start(n_workers, expected=seen.trace)
    except TransferError:
        return start(0)
    except MismatchError as error:
        if probe(recipe, seen.trace.steps).trace != seen.trace:  # It never does the same twice.
            return start(n_workers)
        logging.getLogger("canter").warning("%s", error)
        return start(0)


def _plan(config: EnvConfig, n_envs: int, placement: Placement) -> tuple[int, bool]:
    """The number of workers, and whether this process steps a block too."""
    if registry.family_of(config.id) is registry.RETRO:  # A process can hold only one emulator.
        if placement.backend == "serial" and n_envs == 1:
            return 0, True
        if placement.backend == "serial" or (placement.n_processes or n_envs) < n_envs:
            raise ConfigError(f"{config.name} needs one process for each env. Use backend='auto'.")
        return n_envs, False
    if placement.backend == "serial" or placement == AUTO:
        return 0, True
    if os.name != "posix":
        raise ConfigError("worker processes need Linux or macOS. Use backend='serial'.")
    blocks = min(n_envs, placement.n_processes or max(2, usable_cores()))
    # An env that hangs can be stopped only if it is in another process.
    local = placement.timeout is None and blocks > 1
    return blocks - local, local


def _refuse_shared_instance(recipe: Recipe) -> None:
    """Blocks of one env cannot see for themselves that a factory hands out one instance."""
    if probe(recipe).env is probe(recipe).env:
        raise same_instance_error(recipe.config.name)


def _adopt(config: EnvConfig, n_envs: int | None, placement: Placement, seed: int | None) -> Envs:
    given = config.id
    if n_envs not in (None, given.num_envs):
        raise ConfigError(f"n_envs is {n_envs}, but the vector env holds {given.num_envs}.")
    if placement != AUTO or config.changes - {"monitor_keys"}:
        raise ConfigError("a vector env is used as it is: it takes no backend, kwargs or wrappers.")
    return given if isinstance(given, Envs) else ForeignEnvs(given, config.monitor_keys, seed)


def release(envs: Envs, config: EnvConfig) -> None:
    """Close envs that were opened for a task, unless they are the user's own vector env."""
    if not isinstance(config.id, VectorEnv):
        envs.close()
    elif not envs.closed:
        envs.rest(())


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
