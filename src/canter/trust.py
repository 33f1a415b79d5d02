"""Which classes and functions a file may name.

Every name that comes from a file passes `require_trusted` before anything imports or calls it.
"""

import ast
import contextlib
import dataclasses
import enum
import functools
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from canter.errors import ConfigError, blaming, brief
from canter.importing import Home, find_callable, home_of, import_module, locate, split_name


class Kind(enum.Enum):
    """What a name is expected to stand for, and the classes that count as one."""

    ENV = "an env class", "gymnasium.Env", "canter.CompiledEnv"
    WRAPPER = "a wrapper class", "gymnasium.Wrapper"
    MODULE = "an Equinox module", "equinox.Module"
    GENOME = "a genome class", "neat.DefaultGenome"
    CALLBACK = "a callback class", "canter.BaseCallback"
    FUNCTION = ("",)
    ARGUMENT = "an env or a wrapper class", "gymnasium.Env", "canter.CompiledEnv"
    """Text in kwargs, which the class that gets it may look up, as `tasks.Constraint` does."""

    def __init__(self, noun: str, *bases: str) -> None:
        self.noun, self.bases = noun, bases

    def includes(self, cls: type) -> bool:
        """Bases are known by their names, so that checking imports neither JAX nor an extra."""
        names = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__)
        return any(name in self.bases for name in names)


class Name(NamedTuple):
    text: str
    kind: Kind


@dataclasses.dataclass(frozen=True)
class Source:
    """Where some settings came from."""

    label: str | Path
    trusted: bool = False
    """Whether it is the user's code, their command line, or a file that they vouch for."""
    folder: Path | None = None
    """The run folder that it came in. Code in there is not the user's own."""
    is_policy: bool = False

    def __str__(self) -> str:
        return str(self.label)


Layer = tuple[Source, Mapping[str, Any]]
"""Some settings, and where they came from."""

_OUR_FACTORIES = "canter.sb3.zoo_wrappers", "canter.tasks.office"
"""The modules in which canter has envs and wrappers that are functions, not classes."""


def require_trusted(names: Iterable[Name], layers: Sequence[Layer]) -> None:
    """Each name is as trusted as the last layer that holds it, or else as the first layer."""
    sources = {text: source for source, settings in layers for text in texts_in(settings)}
    for name in dict.fromkeys(names):
        source = sources.get(name.text, layers[0][0])
        if source.trusted or (name.kind is Kind.ARGUMENT and not _could_be_a_name(name.text)):
            continue
        if source.is_policy:
            raise ConfigError(
                f"{source} names {brief(name.text)}, and a policy file imports nothing. Give its "
                "run folder, or name that yourself with --env, --config or --set."
            )
        with blaming(source):
            reason = _objection(name, source.folder)
        if reason:
            raise ConfigError(
                f"{source} names {brief(name.text)}, which {reason}. If you trust the file, pass "
                "--trust (in Python, trust=True)."
            )


def texts_in(value: object) -> Iterator[str]:
    """Keys and values, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple | set):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from texts_in(item)


def _objection(name: Name, folder: Path | None) -> str | None:
    """Importing runs code too, so the module's place is judged before what the module holds."""
    module_name, path = _parts(name)
    specs = locate(module_name)
    if not specs:
        raise ConfigError(f"cannot import {module_name!r} for {name.text!r}: no such module.")
    if any(_lies_in(spec, folder) for spec in specs):
        return "is code that came with the run folder"
    if ".__main__" in module_name:
        return "is a program"
    if home_of(specs[0]) is Home.PYTHON:
        return _neither(name.kind)
    if name.kind is Kind.ARGUMENT and not _may_hold(module_name, specs[-1], path):
        return None
    target: Any = import_module(module_name, name.text)
    if name.kind in (Kind.ENV, Kind.ARGUMENT) and path in gymnasium.registry:
        return None
    for step, attribute in enumerate(path.strip().split(".")):
        if step and not isinstance(target, type):
            return "is reached through another module or object"
        target = getattr(target, attribute, None)
        if target is None and name.kind in (Kind.ENV, Kind.ARGUMENT):
            return None  # Nothing can call it, and what looks it up has the better message.
    if name.kind is not Kind.ARGUMENT:
        target = find_callable(name.text)
    elif not callable(target):
        return None
    return None if _is_permitted(target, name.kind, module_name, folder) else _neither(name.kind)


def _neither(kind: Kind) -> str:
    function = "a function that your own project defines there"
    return f"is neither {kind.noun} nor {function}" if kind.noun else f"is not {function}"


def _is_permitted(target: Any, kind: Kind, named_in: str, folder: Path | None) -> bool:
    while isinstance(target, functools.partial):
        target = target.func
    if isinstance(target, type):
        if kind.includes(target) or kind is not Kind.ARGUMENT:
            return kind.includes(target)
    elif not inspect.isroutine(inspect.unwrap(target)):
        return False
    defined_in = str(target.__module__)
    if defined_in in _OUR_FACTORIES or defined_in == named_in == "__main__":
        return defined_in == named_in
    # A package may offer what its own modules define. Anything else was imported from elsewhere.
    specs = locate(defined_in) if f"{defined_in}.".startswith(f"{named_in}.") else []
    return bool(specs) and home_of(specs[-1]) is Home.PROJECT and not _lies_in(specs[-1], folder)


def _lies_in(spec: ModuleSpec, folder: Path | None) -> bool:
    if not (folder and spec.has_location and spec.origin) or home_of(spec) is not Home.PROJECT:
        return False
    file = Path(spec.origin)
    return any(place.resolve().is_relative_to(folder.resolve()) for place in (file, *file.parents))


def _parts(name: Name) -> tuple[str, str]:
    """The module, and the path of attributes in it."""
    if name.kind is Kind.ENV:
        module, _, path = name.text.rpartition(":")
        return module, path
    if name.kind is not Kind.ARGUMENT:
        return split_name(name.text)
    before, _, after = name.text.rpartition(":" if ":" in name.text else ".")
    parts, depth = before.split("."), len(locate(before))
    return ".".join(parts[:depth]), ".".join([*parts[depth:], after])


def _could_be_a_name(text: str) -> bool:
    """Tells `os.system` from `train.csv` without importing either module."""
    module_name, path = _parts(Name(text, Kind.ARGUMENT))
    if not (specs := locate(module_name)):
        return False
    if ":" in text:  # As an env's id, it would import the module whatever that holds.
        return path[:1].isidentifier() or home_of(specs[0]) is not Home.PYTHON
    return _may_hold(module_name, specs[-1], path)


def _may_hold(module_name: str, spec: ModuleSpec, path: str) -> bool:
    """Whether a module may have something to call at that path. It is not imported."""
    first, *rest = path.strip().split(".")
    if module := sys.modules.get(module_name):
        found = getattr(module, first, None)
        return callable(found) or (found is not None and bool(rest))
    return home_of(spec) is Home.INSTALLED or _may_define(spec, first, or_import=bool(rest))


def _may_define(spec: ModuleSpec, name: str, *, or_import: bool) -> bool:
    if spec.origin is None:  # A folder with no code of its own.
        return False
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        bound: set[str] = set()
        for node in ast.walk(ast.parse(Path(spec.origin).read_bytes())):
            match node:
                case ast.FunctionDef(name=own) | ast.ClassDef(name=own):
                    bound.add(own)
                case ast.Name(own, ast.Store()):
                    bound.add(own)
                case ast.ImportFrom() | ast.Import() if or_import or type(node) is ast.ImportFrom:
                    bound.update(x.asname or x.name.partition(".")[0] for x in node.names)
        return not bound.isdisjoint([name, "*", "__getattr__"])
    return True
