"""Run folders: their names, and the config file that describes one."""

import itertools
import re
from pathlib import Path
from typing import Any

from canter.errors import ConfigError
from canter.files import read_yaml

CONFIG, POLICY, BEST = "config.yaml", "policy.safetensors", "best.safetensors"
CONFIG_FORMAT = 1


def require_unused(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise _in_use(folder)


def claim(folder: Path) -> None:
    """Make the folder this run's. Of two runs that try at once, only one succeeds."""
    require_unused(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CONFIG).touch(exist_ok=False)
    except FileExistsError:
        raise _in_use(folder) from None
    except OSError as error:
        raise ConfigError(f"cannot make the run folder {folder}: {error.strerror}.") from None


def _in_use(folder: Path) -> ConfigError:
    return ConfigError(f"{folder} is in use, and canter overwrites nothing. Name a new folder.")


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


def read_config(path: Path) -> dict[str, Any]:
    """The settings of a config file, without what only describes the run that wrote it."""
    config = read_yaml(path)
    version = config.pop("format", CONFIG_FORMAT)
    if version != CONFIG_FORMAT:
        raise ConfigError(
            f"{path} has config format {version!r}, and this canter reads {CONFIG_FORMAT}."
        )
    config.pop("versions", None)
    return config
