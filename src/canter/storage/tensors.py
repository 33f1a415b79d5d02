"""The safetensors files that hold every stored array."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from canter.storage.atomic import replacing
from canter.storage.formats import Format


def write_tensors(
    kind: Format, path: Path, tensors: dict[str, np.ndarray], metadata: dict[str, str]
) -> None:
    """Atomically, and with no second copy of the arrays in memory."""
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            raise kind.error(f"cannot write {path}: {error}") from None


@contextlib.contextmanager
def open_tensors(kind: Format, path: Path, source: str | Path | None = None) -> Iterator[Any]:
    """Errors name `source`, where the file at `path` is only a copy of a part of that."""
    if not path.is_file():
        cause = "It is a folder" if path.is_dir() else "There is no such file"
        raise kind.error(f"cannot open the {kind.name} {path}. {cause}.")
    with (
        kind.reading(source or path),
        _as_malformed(),
        safetensors.safe_open(path, "numpy") as file,
    ):
        yield file


def load_tensors(data: bytes) -> dict[str, np.ndarray]:
    with _as_malformed():
        return safetensors.numpy.load(data)


@contextlib.contextmanager
def _as_malformed() -> Iterator[None]:
    try:
        yield
    except safetensors.SafetensorError as error:
        raise ValueError(error) from None


def metadata_of(file: Any, key: str) -> str:
    if key not in (file.metadata() or {}):
        raise ValueError(f"it is a safetensors file, but without canter's metadata {key!r}")
    return file.metadata()[key]


def all_tensors(file: Any) -> dict[str, np.ndarray]:
    return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
