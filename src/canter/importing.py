"""The user's classes and functions, to and from the names that config files hold."""

import enum
import importlib
import importlib.metadata
import importlib.util
import pkgutil
import sys
import sysconfig
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from canter.errors import ConfigError, unknown

UNWRITABLE = "python_object"
"""Marks, in a config file, a value that only the program that made the run can give."""


def find_callable(target: str | Callable[..., Any]) -> Callable[..., Any]:
    """What `module:name` or `module.name` stands for."""
    if not isinstance(target, str):
        return target
    module_name, name = split_name(target)
    module = import_module(module_name, target)
    try:
        found = pkgutil.resolve_name(f"{module_name}:{name}")
    except (AttributeError, ValueError):
        raise unknown("name", name, dir(module), module_name) from None
    if not callable(found):
        raise ConfigError(f"{target!r} is not a class or a function.")
    return found


def split_name(target: str) -> tuple[str, str]:
    module_name, _, name = target.rpartition(":" if ":" in target else ".")
    if not module_name:
        raise ConfigError(f"{target!r} needs its module, as in 'gymnasium.wrappers:ClipReward'.")
    return module_name, name


def import_module(module: str, named_in: str) -> Any:
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise ConfigError(f"{named_in!r} must start with a module's name, as in 'my_envs:Maze'.")
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # The module is there, and one of its own imports failed.
        raise ConfigError(f"cannot import {module!r} for {named_in!r}: no such module.") from None


def locate(module: str) -> list[ModuleSpec]:
    """The packages that lead to a module, and the module, as far as they exist. None is run."""
    specs: list[ModuleSpec] = []
    for part in module.split("."):
        if not part.isidentifier():
            break
        if specs:
            spec = PathFinder.find_spec(part, list(specs[-1].submodule_search_locations or ()))
        elif part in sys.modules:
            spec = getattr(sys.modules[part], "__spec__", None) or ModuleSpec(part, None)
        else:
            spec = importlib.util.find_spec(part) or PathFinder.find_spec(part, [str(Path.cwd())])
        if spec is None:
            break
        specs.append(spec)
    return specs


class Home(enum.Enum):
    """Where a module's code lies."""

    PYTHON = enum.auto()
    INSTALLED = enum.auto()
    PROJECT = enum.auto()


def home_of(spec: ModuleSpec) -> Home:
    if spec.origin in ("built-in", "frozen"):
        return Home.PYTHON
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), None)
    if place is None:
        return Home.INSTALLED
    path = Path(place).resolve()
    ours = path.is_relative_to(Path(__file__).resolve().parent)
    if ours or {"site-packages", "dist-packages"} & {*Path(place).parts, *path.parts}:
        return Home.INSTALLED
    standard = path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return Home.PYTHON if standard else Home.PROJECT


def plugins(kind: str) -> dict[str, Callable[[], Any]]:
    """Loaders of what installed packages offer under the entry point group `canter.<kind>`."""
    return {
        each.name: each.load for each in importlib.metadata.entry_points(group=f"canter.{kind}")
    }


def module_of(name: str) -> str:
    """The module that `find_callable(name)` imports."""
    return name.partition(":")[0] if ":" in name else name.rpartition(".")[0] or name


def reference(target: Any) -> Any:
    """`module:name` where another program can import `target` by it, or else `target`."""
    module, name = getattr(target, "__module__", "__main__"), getattr(target, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is target:
        return f"{module}:{name}"
    return target


def unwritable(value: Any) -> dict[str, str]:
    return {UNWRITABLE: getattr(value, "__qualname__", f"a {type(value).__name__}")}


def is_importable(target: Any) -> bool:
    """Anything else is pickled by value, and unpickling a class overwrites its attributes."""
    return isinstance(reference(target), str)
