"""Run folders: their names, their files, and the lock that keeps each to one writer."""

import contextlib
import functools
import importlib.metadata
import itertools
import json
import logging
import os
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from canter.envs.config import EnvConfig
from canter.errors import ConfigError
from canter.importing import module_of
from canter.networks.network import ENCODERS, MODULE_ROLES
from canter.revision import git_revision
from canter.settings import Settings
from canter.storage import formats
from canter.storage.atomic import is_draft
from canter.storage.yaml_files import read_yaml
from canter.trust import Kind, Name, Source

CONFIG, POLICY, BEST = "config.yaml", "policy.safetensors", "best.safetensors"
PROGRESS, EVALUATIONS, CHECKPOINTS = "progress.jsonl", "evaluations.npz", "checkpoint"
STEPS = "time/total_timesteps"
BOOKKEEPING = "eval_freq", "log_freq", "log_infos", "checkpoint_freq", "keep_checkpoints"
"""The settings that have no effect on what is learned."""
_LOCK, _STOP = ".lock", "stop"
_log = logging.getLogger("canter")


def unused_folder(path: str | os.PathLike[str]) -> Path:
    """The folder for a new run, in a form that an env cannot move by changing directory."""
    require_unused(Path(path))
    _versions()  # Of the checkout that the run is started in.
    return Path(path).absolute()


def require_unused(folder: Path) -> None:
    """What a run leaves if it is killed before it has a config does not count."""
    if folder.exists() and not (
        folder.is_dir() and all(path.name == _LOCK or is_draft(path) for path in folder.iterdir())
    ):
        raise in_use(folder)


def in_use(folder: Path) -> ConfigError:
    resumable = ", or resume the run that is there" * (folder / CONFIG).exists()
    return ConfigError(
        f"{folder} is in use, and canter overwrites nothing. Name a new folder{resumable}."
    )


@contextlib.contextmanager
def lock(folder: Path) -> Iterator[None]:
    """The system lets go of it when the process ends, in whatever way."""
    held = filelock.FileLock(folder / _LOCK, thread_local=False)
    try:
        held.acquire(blocking=False)
    except filelock.Timeout:
        raise ConfigError(
            f"{folder} is in use by a run that is still going, or an agent that is not closed."
        ) from None
    try:
        yield
    finally:
        held.release()


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Make the folder a new run's. Of two runs that try at once, only one succeeds."""
    require_unused(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot make the run folder {folder}: {error.strerror}.") from None
    with lock(folder):
        require_unused(folder)
        yield


def asked_to_stop(folder: Path) -> bool:
    """Whether there is a file named `stop`. It is removed, so that the run can be resumed."""
    if not (folder / _STOP).is_file():
        return False
    (folder / _STOP).unlink(missing_ok=True)
    _log.warning("Stopping, since %s appeared.", folder / _STOP)
    return True


def new_run_folder(root: Path, algorithm: str, env_name: str) -> Path:
    """Create `root/<algorithm>/<env>_<n>`, numbered after the highest that is there."""
    parent, name = root / algorithm, re.sub(r"[^\w.-]+", "-", env_name).strip(".-")[:100] or "env"
    parent.mkdir(parents=True, exist_ok=True)
    matches = (re.fullmatch(rf"{re.escape(name)}_(\d+)", path.name) for path in parent.iterdir())
    numbers = itertools.count(1 + max((int(match[1]) for match in matches if match), default=0))
    while True:
        folder = parent / f"{name}_{next(numbers)}"
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder


@contextlib.contextmanager
def removed_if_empty(folder: Path, ours: bool) -> Iterator[None]:
    """What never began leaves nothing, if it was canter that chose the folder."""
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            if ours and {path.name for path in folder.iterdir()} <= {_LOCK}:
                (folder / _LOCK).unlink(missing_ok=True)
                os.removedirs(folder)
        raise


def checkpoint_path(folder: Path, steps: int) -> Path:
    return folder / CHECKPOINTS / f"state-{steps}.safetensors"


def checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return _numbered(folder / CHECKPOINTS, r"state-(\d+)\.safetensors")


def adviser_name(index: int) -> str:
    return f"adviser-{index}.safetensors"


def seed_folder(group: Path, seed: int) -> Path:
    return group / f"seed_{seed}"


def seed_folders(group: Path) -> list[Path]:
    """The runs that `--seeds` made in a folder."""
    return [path for path in _numbered(group, r"seed_(\d+)") if (path / CONFIG).is_file()]


def _numbered(folder: Path, pattern: str) -> list[Path]:
    matches = {path: re.fullmatch(pattern, path.name) for path in folder.glob("*")}
    return [path for _, path in sorted((int(m[1]), path) for path, m in matches.items() if m)]


def read_progress(folder: Path) -> list[dict[str, Any]]:
    """The rows of a run's log. A last line that is still being written is left out."""
    path = folder / PROGRESS
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows += [dict(json.loads(line))] if line.strip() else []
        except (ValueError, TypeError):
            raise ConfigError(f"{path}, line {number}: not a row of a log.") from None
    return rows


def config_of(
    algorithm: str, settings: Iterable[Settings], env: EnvConfig, eval_env: EnvConfig | None = None
) -> dict[str, Any]:
    head = {"format": formats.CONFIG.version, "algorithm": algorithm}
    envs = {"env": env.to_dict()} | ({"eval_env": eval_env.to_dict()} if eval_env else {})
    return (
        head
        | {k: v for each in settings for k, v in each.to_dict().items()}
        | envs
        | {"versions": _versions()}
    )


@functools.cache
def _versions() -> dict[str, str]:
    """Of the code that this process has loaded, which later commits do not change."""
    versions = {"python": platform.python_version()}
    for package in ("canter", "jax", "numpy", "gymnasium"):
        versions[package] = importlib.metadata.version(package)
    if revision := git_revision():
        versions["git"] = revision
    return versions


def read_config(path: Path) -> dict[str, Any]:
    return settings_in(read_yaml(path), path)


def settings_in(config: dict[str, Any], path: Path) -> dict[str, Any]:
    """What a config file holds, without what only describes the run that wrote it."""
    config = formats.CONFIG.read(config, config.pop("format", formats.CONFIG.version), path)
    config.pop("versions", None)
    return config


def is_run_folder(folder: Path) -> bool:
    """A project may have a `config.yaml` too, but only canter's records versions."""
    if (folder / "study.yaml").is_file() and (folder / "study.log").is_file():
        return True
    results = (folder / name for name in (POLICY, BEST, PROGRESS, CHECKPOINTS))
    try:
        return any(map(Path.exists, results)) and "versions" in read_yaml(folder / CONFIG)
    except ConfigError:
        return False


def source_of(path: Path, *, trust: bool) -> Source:
    """Of a settings file that the user has named."""
    return Source(path, trust, path.parent.absolute() if is_run_folder(path.parent) else None)


def names_in_settings(settings: Mapping[str, Any]) -> Iterator[Name]:
    """Those of an algorithm or a search method."""
    for role, kind in (dict.fromkeys(MODULE_ROLES, Kind.MODULE) | {"genome": Kind.GENOME}).items():
        if isinstance(text := settings.get(role), str) and {*text} & {*":."}:
            yield Name(text, kind)


def announce_imports(*configs: EnvConfig | None) -> None:
    if modules := sorted({module for config in configs if config for module in config.modules}):
        _log.warning("Importing %s for the env.", ", ".join(modules))


def network_modules(
    settings: Mapping[str, Any], roles: Iterable[str] = MODULE_ROLES
) -> dict[str, str]:
    """The user's own encoder or network, where the settings name one. It says what they import."""
    given = {role: settings.get(role) for role in roles}
    named = {role: x for role, x in given.items() if isinstance(x, str) and x not in ENCODERS}
    for role, name in named.items():
        _log.warning("Importing %s for the %s.", module_of(name), role)
    return named
