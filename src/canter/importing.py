"""The user's classes and functions, to and from the names that config files hold."""

import importlib
import importlib.metadata
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from canter.errors import ConfigError, unknown

UNWRITABLE = "python_object"
"""Marks, in a config file, a value that only the program that made the run can give."""


def find_callable(target: str | Callable[..., Any]) -> Callable[..., Any]:
    """What `module:name` or `module.name` stands for."""
    if not isinstance(target, str):
        return target
    module_name, _, name = target.rpartition(":" if ":" in target else ".")
    if not module_name:
        raise ConfigError(f"{target!r} needs its module, as in 'gymnasium.wrappers:ClipReward'.")
    module = import_module(module_name, target)
    try:
        found = pkgutil.resolve_name(f"{module_name}:{name}")
    except (AttributeError, ValueError):
        raise unknown("name", name, dir(module), module_name) from None
    if not callable(found):
        raise ConfigError(f"{target!r} is not a class or a function.")
    return found


def import_module(module: str, named_in: str) -> Any:
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise ConfigError(f"{named_in!r} must start with a module's name, as in 'my_envs:Maze'.")
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # The module is there, and one of its own imports failed.
        raise ConfigError(f"cannot import {module!r} for {named_in!r}: no such module.") from None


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
