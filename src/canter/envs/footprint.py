"""What an env's code can reach outside the env: the program's globals, classes and closures.

A worker process has its own copy of all that. Only the user's code is read, since a program
seldom changes what an installed package holds.
"""

import collections
import dataclasses
import enum
import functools
import itertools
import logging
import os
import random
import re
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from canter.envs.bytecode import nested, uses_in

_LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(__file__).parents[1],
    )
)
_CODE = types.ModuleType | type | types.FunctionType | types.BuiltinFunctionType | np.ufunc
_CONSTANT = (
    *(types.NoneType, int, float, complex, str, bytes, range, slice, frozenset, np.generic),
    *(np.dtype, enum.Enum, PurePath, re.Pattern, logging.Logger, types.MemberDescriptorType),
    *(gymnasium.Space, gymnasium.envs.registration.EnvSpec),
)
_GLOBAL_GENERATORS = random.random.__self__, np.random.random.__self__  # type: ignore[attr-defined]
_COLLECTIONS = dict, list, set, collections.deque
_STEP_METHODS = {"step", "action", "observation", "reward", "action_masks", "__call__", "<lambda>"}
_MOST_ITEMS, _MOST_OBJECTS = 64, 20_000
"""How far the search goes: in one collection, and in all."""


class Binding(NamedTuple):
    """A name in a module, a class or a closure."""

    owner: dict[str, Any] | type | types.CellType
    name: str

    def get(self) -> Any:
        if isinstance(self.owner, types.CellType):
            return self.owner.cell_contents
        return (self.owner if isinstance(self.owner, dict) else vars(self.owner)).get(self.name)

    def set(self, value: Any) -> None:
        if isinstance(self.owner, types.CellType):
            self.owner.cell_contents = value
        elif isinstance(self.owner, dict):
            self.owner[self.name] = value
        else:
            setattr(self.owner, self.name, value)


class Footprint:
    """Follows the code of `roots`, such as a factory and its kwargs, and that of a built env."""

    def __init__(self, roots: Iterable[Any], env: Any = None) -> None:
        self.bindings: dict[str, list[Binding]] = collections.defaultdict(list)
        """The data that the code reads, by labels that are the same in every process."""
        self.classes: list[type] = []
        self._objects: dict[int, tuple[str, Any]] = {}
        """Whatever the roots and the bindings lead to, with the label of the way there."""
        self.functions: list[types.FunctionType] = []
        self._drawing: set[types.FunctionType] = set()
        self._assigned: set[str] = set()
        self._mutated: set[str] = set()
        own = list(contents(env))
        for root in (*roots, *(x if isinstance(x, _CODE) else type(x) for x in own)):
            self._follow(root, "an argument of the env")
        self.held = sorted({self._objects[id(x)][0] for x in own if self._is_shared(x)})
        """The program's objects that the env keeps, and that either side could change."""

    @property
    def written(self) -> set[str]:
        """The labels of the bindings that the env's own code appears to change."""
        return self._assigned & self.bindings.keys() | {
            label
            for label, (binding, *_) in self.bindings.items()
            if is_mutable(value := binding.get())
            and (binding.name in self._mutated or _awaits_entries(binding, value))
        }

    @property
    def generators(self) -> dict[str, Any]:
        """By label, and without the global ones."""
        kinds = np.random.Generator, np.random.RandomState, random.Random
        found = {label: value for label, value in self._objects.values() if type(value) in kinds}
        return {label: x for label, x in found.items() if not _is_global(x)}

    @property
    def has_iterators(self) -> bool:
        return any(isinstance(value, Iterator) for _, value in self._objects.values())

    @property
    def draws_from_random(self) -> bool:
        """Whether the code uses the generator of Python's `random` module."""
        return bool(self._drawing)

    @property
    def steps_draw_from_random(self) -> bool:
        """Whether `step` may lead there, going by the names of the functions that it calls."""
        names, left = set(_STEP_METHODS), set(self.functions)
        while called := {function for function in left if function.__name__ in names}:
            left -= called
            names.update(*(code.co_names for x in called for code in nested(x.__code__)))
        return bool(self._drawing - left)

    def _is_shared(self, value: Any) -> bool:
        if id(value) not in self._objects or not is_mutable(value):
            return False
        label = self._objects[id(value)][0]
        return not (hasattr(value, "__array__") and label in self.bindings)  # A table of data.

    def _follow(self, root: Any, label: str) -> None:
        for value in contents(root, self._objects):
            self._objects[id(value)] = label, value
            if isinstance(value, type):
                self._read_class(value)
            elif isinstance(value, types.FunctionType) and is_users(value.__module__):
                self._read_function(value)

    def _bind(self, label: str, owner: Any, name: str) -> Any:
        binding = Binding(owner, name)
        value = binding.get()
        is_data = not (isinstance(value, _CODE | gymnasium.Space) or name.startswith("__"))
        is_data &= not (callable(value) and not is_mutable(value))
        if is_data and not any(other.owner is owner for other in self.bindings[label]):
            self.bindings[label].append(binding)
        self._follow(value, label)
        return value

    def _read_class(self, cls: type) -> None:
        is_env = issubclass(cls, gymnasium.Env) and not issubclass(cls, gymnasium.Wrapper)
        if is_users(cls.__module__) or (is_env and cls is not gymnasium.Env):
            self.classes.append(cls)
        if not is_users(cls.__module__) or issubclass(cls, enum.Enum):
            return
        for name, value in list(vars(cls).items()):
            label = f"{cls.__module__}.{cls.__qualname__}.{name}"
            if hasattr(type(value), "__get__"):
                self._follow(value, label)
            elif name not in ("metadata", "_abc_impl") and not name.startswith("__"):
                self._bind(label, cls, name)
        self._follow(cls.__bases__, cls.__name__)

    def _read_function(self, function: types.FunctionType) -> None:
        self.functions.append(function)
        module, code = function.__globals__.get("__name__"), function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        defaults = function.__defaults__, function.__kwdefaults__
        self._follow(defaults, f"a default argument of {function.__qualname__}")
        for use in uses_in(code):
            name, label, value = use.names[0], None, None
            if use.scope == "closure" and name in cells and cells[name] != types.CellType():
                label = f"{module}.{code.co_qualname.rpartition('.<locals>')[0]}.{name}"
                value = self._bind(label, cells[name], name)
            elif use.scope == "global" and (
                name in function.__globals__ or (use.assigns and len(use.names) == 1)
            ):
                value = self._bind(label := f"{module}.{name}", function.__globals__, name)
            elif use.scope == "import":
                value = sys.modules.get(name)
            elif name in ("cls", "type") or "__class__" in use.names:
                value = next((x for x in self.classes if _defines(x, use.names[-1])), None)
                use = use._replace(names=(name, use.names[-1]))
            for attribute in use.names[1:]:
                label, value = self._attribute(value, attribute)
            if getattr(value, "__self__", None) is _GLOBAL_GENERATORS[0]:
                self._drawing.add(function)
            if use.assigns and label:
                self._assigned.add(label)
            self._mutated.update(use.names[: len(use.names) - use.assigns] if use.mutates else ())

    def _attribute(self, owner: Any, name: str) -> tuple[str | None, Any]:
        if isinstance(owner, type):
            cls = next((base for base in owner.__mro__ if name in vars(base)), owner)
            return f"{cls.__module__}.{cls.__qualname__}.{name}", vars(cls).get(name)
        if not isinstance(owner, types.ModuleType):
            return None, None
        if not is_users(owner.__name__):
            self._follow(vars(owner).get(name) if _is_env(vars(owner).get(name)) else None, name)
            return None, vars(owner).get(name)
        return (label := f"{owner.__name__}.{name}"), self._bind(label, vars(owner), name)


def _awaits_entries(binding: Binding, value: Any) -> bool:
    """An empty global is there to be filled. In a closure, it is as likely to be `**kwargs`."""
    is_global = not isinstance(binding.owner, types.CellType)
    return is_global and isinstance(value, _COLLECTIONS) and not value


def _defines(cls: type, name: str) -> bool:
    return is_users(cls.__module__) and name in vars(cls)


def _is_env(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, gymnasium.Env)


def is_users(module_name: str | None) -> bool:
    """Whether a module is the user's own, and not installed or part of Python."""
    path = getattr(sys.modules.get(module_name or ""), "__file__", None)
    return not path.startswith(_LIBRARIES) if path else module_name == "__main__"


def is_mutable(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.flags.writeable
    frozen = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
    is_code = isinstance(value, _CODE | types.MethodType | functools.partial)
    immutable = (*_CONSTANT, tuple, types.MappingProxyType)
    is_code = is_code or _is_global(value) or _is_global(getattr(value, "__self__", None))
    return not (frozen or is_code or isinstance(value, immutable) or _wrapped(value))


def _is_global(value: Any) -> bool:
    return any(value is generator for generator in _GLOBAL_GENERATORS)


def contents(root: Any, known: Mapping[int, Any] = types.MappingProxyType({})) -> Iterator[Any]:
    """`root` and the objects inside it, without those whose ids are `known`."""
    seen: dict[int, Any] = {}
    waiting = collections.deque([root])
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.popleft()
        if id(value) not in seen and id(value) not in known and not isinstance(value, _CONSTANT):
            seen[id(value)] = value
            yield value
            waiting.extend(_parts(value))


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict | types.MappingProxyType):
        return list(itertools.islice(value.values(), _MOST_ITEMS))
    if isinstance(value, (tuple, *_COLLECTIONS)):
        return list(itertools.islice(value, _MOST_ITEMS))
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.BuiltinMethodType) and is_mutable(value.__self__):
        return (value.__self__,)
    if isinstance(value, property):
        return value.fget, value.fset
    if wrapped := _wrapped(value):
        return (wrapped,)
    opened = isinstance(value, gymnasium.Env | types.SimpleNamespace)
    if not isinstance(value, _CODE) and (opened or is_users(type(value).__module__)):
        return type(value), *getattr(value, "__dict__", {}).values()
    return ()


def _wrapped(value: Any) -> Any:
    """The function under a decorator, such as `staticmethod` or `functools.cache`."""
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    return (
        vars(value).get("__wrapped__") if callable(value) and hasattr(value, "__dict__") else None
    )
