"""A digest of the user's own code behind an env, which comments and layout do not change."""

import dis
import functools
import hashlib
import numbers
import os
import types
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from canter.envs.bytecode import nested
from canter.envs.footprint import Footprint, is_users

_DEPTH = 6
"""How far into nested data the digest reaches."""


def code_digest(roots: Iterable[object], written: frozenset[str]) -> str:
    """Of the loaded functions that `roots` lead to, and of the constants that those read.

    `written` has the labels of globals that the env changes, which are state and not constants.
    """
    footprint = Footprint(roots)
    state = footprint.written | written
    parts = {repr(_data(roots))}
    for function in footprint.functions:
        defaults = _data((function.__defaults__, function.__kwdefaults__))
        parts.add(repr((function.__qualname__, defaults, *_instructions(function))))
    for label, bindings in footprint.bindings.items():
        if label not in state:
            parts.update(repr((each.name, _data(each.get()))) for each in bindings)
    return hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()[:16]


def _instructions(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    for code in nested(function.__code__):
        for instruction in dis.get_instructions(code):
            if instruction.opname != "NOP":
                is_jump = instruction.opcode in dis.hasjrel
                yield instruction.opname, None if is_jump else _data(instruction.argval)


def _data(value: object, depth: int = _DEPTH) -> object:
    """A form whose text is the same in every process. Paths, which may not be, are left out."""
    if isinstance(value, numbers.Number | np.bool_):
        return str(value)
    if isinstance(value, str):
        return None if os.sep in value else value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if depth == 0 or isinstance(value, type):
        return None
    if isinstance(value, functools.partial):
        value = value.args, value.keywords
    elif isinstance(value, types.SimpleNamespace) or is_users(type(value).__module__):
        value = getattr(value, "__dict__", None) or value
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(repr(_data(item, depth - 1)) for item in value)
    return [_data(item, depth - 1) for item in value] if isinstance(value, list | tuple) else None
