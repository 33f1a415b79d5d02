"""Whether the current folder is the user's project, in which `my_module:MyEnv` is looked for."""

import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path

_OPENING_FOLDERS = "eval", "play", "resume", "export", "plot"


def add_current_folder(arguments: Sequence[str]) -> None:
    """A run folder stays off the path, unless the command line asks for its code.

    On the path, its files would stand in for any optional package that a library tries to import.
    """
    here = Path.cwd()
    if "--trust" in arguments or _names_a_module(here, arguments) or not _is_run(here, arguments):
        sys.path.append(str(here))  # Last, so that it shadows nothing.


def _names_a_module(folder: Path, arguments: Sequence[str]) -> bool:
    packages = re.findall(r"(?<![\w./])(\w+)[\w.]*:\w", " ".join(arguments))
    return any(PathFinder.find_spec(package, [str(folder)]) for package in packages)


def _is_run(folder: Path, arguments: Sequence[str]) -> bool:
    if arguments and arguments[0] in _OPENING_FOLDERS:
        named = map(os.path.realpath, arguments[1:])
        if any(map(folder.is_relative_to, named)):
            return True
    if not any(folder.glob("*.yaml")):  # This spares `--help` the import of Gymnasium.
        return False

    from canter.runs import is_run_folder

    return is_run_folder(folder)
