"""Pickling for a worker: as cloudpickle does, and C libraries that a script has loaded too."""

import ast
import ctypes
import io
import itertools
from pathlib import Path
from typing import Any

import cloudpickle

_FUNCTION: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
_SIGNATURE = "argtypes", "restype"


def dumps(value: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ctypes.CDLL):
            functions = {name: x for name, x in vars(value).items() if isinstance(x, _FUNCTION)}
            signatures = {
                name: [getattr(x, y) for y in _SIGNATURE] for name, x in functions.items()
            }
            path = Path(value._name)
            return _load, (type(value), str(path.absolute() if path.exists() else path), signatures)
        if isinstance(value, type) and issubclass(value, ctypes._Pointer):
            return ctypes.POINTER, (value._type_,)
        if type(value) is itertools.count:  # Python pickles these only up to 3.13.
            return itertools.count, ast.literal_eval(f"{repr(value).removeprefix('count')[:-1]},)")
        return super().reducer_override(value)


def _load(kind: type[ctypes.CDLL], path: str, signatures: dict[str, list[Any]]) -> ctypes.CDLL:
    """The worker gets a library of its own, in the state in which it is loaded."""
    library = kind(path)
    for name, (arguments, result) in signatures.items():
        function = getattr(library, name)
        function.restype = result
        if arguments is not None:
            function.argtypes = arguments
    return library
