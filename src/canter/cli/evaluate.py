"""`canter eval`."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from canter import evaluation
from canter.cli.settings import (
    env_config,
    read_layers,
    require_env_only,
)
from canter.envs.config import EnvConfig, without_text
from canter.errors import ConfigError
from canter.networks.network import MODULE_ROLES
from canter.policy import Policy
from canter.policy_file import PolicyFile
from canter.runs import (
    BEST,
    CONFIG,
    POLICY,
    announce_imports,
    names_in_settings,
    network_modules,
    read_config,
    seed_folders,
)
from canter.trust import Source, require_trusted


def policy_path(source: Path, *, best: bool) -> Path:
    if best and not source.is_dir():
        raise ConfigError(f"--best needs a run folder, and {source} is not one.")
    if seeds := seed_folders(source):
        raise ConfigError(f"{source} holds several runs. Name one, such as {seeds[0]}.")
    return source / (BEST if best else POLICY) if source.is_dir() else source


def find_policy(
    source: Path,
    env: str | None,
    config: Path | None,
    assignments: Sequence[str],
    *,
    best: bool,
    trust: bool,
) -> tuple[Policy, EnvConfig]:
    """A policy and the env to run it on. Modules are imported only if a config file names them."""
    path = policy_path(source, best=best)
    file, given = PolicyFile(path), list(read_layers(config, assignments, env, trust=trust))
    require_env_only(given, besides=MODULE_ROLES)
    trained_on = {"env": file.origin.get("env")}
    folder = path.parent.parent if path.parent.name == "checkpoint" else path.parent
    run = read_config(folder / CONFIG) if (folder / CONFIG).is_file() else None
    if run is not None and (source.is_dir() or _same_env(run.get("env"), trained_on["env"])):
        given.insert(0, (Source(folder / CONFIG, trust, folder.absolute()), run))
        layers = given
    elif not (trained_on["env"] or env or any("env" in layer for _, layer in given)):
        raise ConfigError(f"{path} does not say what it was trained on. Name that with --env.")
    else:
        layers = [(Source(path, is_policy=True), trained_on), *given]
    named = {role: x for _, layer in given for role, x in layer.items() if role in file.modules}
    with _output_to_stderr():
        described = env_config(layers, env)
        require_trusted(names_in_settings(named), given)
        announce_imports(described)
        return Policy(*file.restore(network_modules(named)), file.origin), described


def options_of_run(source: Path) -> dict[str, Any]:
    """A run's `timeout`, and one env if it never built a second, since there may be only one."""
    run = read_config(source / CONFIG) if (source / CONFIG).is_file() else {}
    had_one_copy = (run.get("n_envs"), run.get("eval_freq")) == (1, 0)
    return {"timeout": run.get("timeout"), "n_envs": 1 if had_one_copy else None}


def _same_env(in_config: object, in_policy: object) -> bool:
    return isinstance(in_config, dict) and without_text(in_config) == in_policy


def evaluate(
    policy: Policy, env: EnvConfig, episodes: Any, *, as_json: bool, **options: Any
) -> None:
    with _output_to_stderr():
        result = evaluation.evaluate(policy, env, episodes, **options)
    if not as_json:
        print(f"{env.name}: {result}")
        return
    fields = ("mean", "std", "success_rate", "capped")
    summary = {name: getattr(result, name) for name in fields}
    lists = {"returns": result.returns.tolist(), "lengths": result.lengths.tolist()}
    print(json.dumps(summary | lists))


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Keep what envs print, from Python, C or a worker, out of the result."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
