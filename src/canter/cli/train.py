"""`canter train`."""

import collections
import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from canter.algorithms import find_algorithm
from canter.algorithms.interface import Algorithm
from canter.cli.progress import show_progress
from canter.cli.settings import Layer, announce_imports, env_config, network_modules, read_layers
from canter.envs.config import merged
from canter.errors import ConfigError
from canter.runs import new_run_folder
from canter.training.agent import Agent
from canter.training.loop import Report
from canter.training.plan import split_settings


def train(
    name: str,
    env: str,
    flags: Mapping[str, str | None],
    config: Path | None,
    assignments: Sequence[str],
    out: Path | None,
) -> None:
    algorithm, layers = find_algorithm(name), list(read_layers(config, assignments))
    given = {flag: value for flag, value in flags.items() if value is not None}
    settings: dict[str, Any] = _combine(algorithm, layers) | given
    split_settings(algorithm, settings)
    described = env_config(layers, env)
    announce_imports(described)
    network_modules(settings)
    folder = out or new_run_folder(Path("runs"), algorithm.name(), env)
    try:
        agent = Agent(name, described, run_dir=folder, **settings)
    except BaseException:
        if out is None:
            with contextlib.suppress(OSError):
                os.removedirs(folder)  # Only while empty: a run that never began leaves nothing.
        raise
    with agent:
        total = agent.planned_steps or 0
        preset = "its preset" if agent.preset == env else f"the {agent.preset} preset"
        envs = f"{agent.n_envs} env{'s' * (agent.n_envs > 1)}"
        print(
            f"{algorithm.name()} on {env} with {preset}: {total:,} steps, {envs}, "
            f"{agent.backend} backend, seed {agent.seed}",
            flush=True,
        )
        last: collections.deque[Report] = collections.deque(maxlen=1)
        try:
            with show_progress(total) as show:
                agent.learn(callbacks=[show, last.append])
        except KeyboardInterrupt:
            print(f"Stopped at {agent.steps:,} steps. The run so far is in {folder}")
            raise
    report = last[0]
    print(f"Trained for {report.steps:,} steps in {report.seconds:.1f} s.")
    if report.evaluation:
        print(f"Final evaluation: {report.evaluation}")
    print(f"The run is in {folder}")


def _combine(algorithm: type[Algorithm], layers: Sequence[Layer]) -> dict[str, Any]:
    """The layers, one over the other. Each is checked when added, so errors name their source."""
    settings: dict[str, Any] = {}
    for source, layer in layers:
        named = layer.get("algorithm", algorithm.name())
        if str(named).lower() != algorithm.name():
            raise ConfigError(f"{source} holds settings for {named}, not for {algorithm.name()}.")
        settings = merged(
            settings, {k: v for k, v in layer.items() if k not in ("algorithm", "env")}
        )
        try:
            split_settings(algorithm, settings)
        except ConfigError as error:
            raise ConfigError(f"{source}: {error}") from None
    return settings
