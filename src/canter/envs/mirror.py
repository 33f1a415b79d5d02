"""Keeping a worker's copies of the program's globals equal to the program's own."""

import copy
import pickle
import types
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from canter.envs.footprint import Footprint, is_mutable, is_users

_MOST_BYTES = 2**22


class Mirror:
    """Watches the bindings that an env reads, without those in `left_out`."""

    def __init__(self, footprint: Footprint, left_out: Container[str] = ()) -> None:
        self._bindings = {
            label: bindings[0]
            for label, bindings in footprint.bindings.items()
            if label not in left_out
        }
        self._last = {label: state_of(x.get()) for label, x in self._bindings.items()}
        self.unwatchable = sorted(label for label, state in self._last.items() if state is None)
        """The labels of values that are too large to compare, or cannot be pickled."""
        for label in self.unwatchable:
            del self._bindings[label]

    def __len__(self) -> int:
        return len(self._bindings)

    def values(self) -> dict[str, Any]:
        return {label: binding.get() for label, binding in self._bindings.items()}

    def changes(self) -> dict[str, Any]:
        """The values that have changed since the last call."""
        changed = {}
        for label, binding in self._bindings.items():
            value, last = binding.get(), self._last[label]
            if value is not last and (state := state_of(value)) != last:
                self._last[label], changed[label] = state, value
        return changed


def assign(footprint: Footprint, values: Mapping[str, Any]) -> None:
    """In a worker, take over what a `Mirror` gave."""
    for label, value in values.items():
        for binding in footprint.bindings.get(label, ()):
            binding.set(_updated(binding.get(), value))


def _updated(old: Any, new: Any) -> Any:
    """In place where possible, since an env may have the old object under a name of its own."""
    if type(old) is not type(new) or old is new or not is_mutable(old):
        return new
    if isinstance(old, dict):
        items = {key: _updated(old.get(key), value) for key, value in new.items()}
        old.clear()
        old.update(items)
    elif isinstance(old, list) or (isinstance(old, np.ndarray) and _same_form(old, new)):
        old[:] = new
    elif getattr(new, "__dict__", None):
        vars(old).update(vars(copy.copy(new)))
    else:
        return new
    return old


def _same_form(old: np.ndarray, new: np.ndarray) -> bool:
    return old.ndim > 0 and (old.shape, old.dtype) == (new.shape, new.dtype)


def state_of(value: Any) -> Any:
    """Something that changes when the value does. None if there is nothing of the kind."""
    if type(value) in (bool, int, float, str) and value == value:
        return value
    pieces = _Pieces()
    try:
        _CodeById(pieces, pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception:
        return None
    return b"".join(pieces)


class _Pieces(list[bytes]):
    size = 0

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes
        if self.size > _MOST_BYTES:
            raise OverflowError
        self.append(memoryview(data).tobytes())


class _CodeById(pickle.Pickler):
    """Takes the user's local classes and lambdas too, since nothing is ever unpickled."""

    def reducer_override(self, value: Any) -> Any:
        by_id = isinstance(value, type | types.FunctionType) and is_users(value.__module__)
        if by_id or isinstance(value, types.ModuleType):
            return int, (id(value),)
        if is_users(type(value).__module__):
            _, arguments, *rest = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            return int, arguments, *rest
        return NotImplemented
