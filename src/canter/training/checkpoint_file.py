"""The checkpoint file: one safetensors file of a run's arrays, with notes as JSON among them."""

import contextlib
import functools
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from canter.errors import CheckpointError
from canter.files import replacing

FORMAT_VERSION = 1
_FORMAT_KEY, _NOTES = "canter_checkpoint", "notes"
_CHUNK_BYTES = 2**24
"""Large arrays are scanned and read in pieces, so that replay is never in memory twice."""


def write_checkpoint(path: Path, arrays: Any, notes: dict[str, Any]) -> None:
    """Rows of zeros at the end of an array are left out: replay costs only what it holds."""
    tensors: dict[str, np.ndarray] = {}
    document = {"notes": _encode(notes, tensors), "shapes": {}}
    for name, leaf in named_arrays(arrays).items():
        array = np.asarray(_as_numbers(leaf), order="C")
        document["shapes"][name], tensors[name] = array.shape, _trimmed(array)
    document["crc32"] = {name: zlib.crc32(_bytes(array)) for name, array in tensors.items()}
    text = json.dumps(document).encode()
    metadata = {_FORMAT_KEY: str(FORMAT_VERSION), "crc32": str(zlib.crc32(text))}
    with replacing(path) as draft:
        try:
            tensors[_NOTES] = np.frombuffer(text, np.uint8)
            safetensors.numpy.save_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            raise CheckpointError(f"cannot write {path}: {error}") from None


class CheckpointFile:
    """An opened checkpoint. No code runs, and nothing that it names is imported."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            metadata = file.metadata()
            if int(metadata[_FORMAT_KEY]) > FORMAT_VERSION:
                raise CheckpointError(
                    f"{path} has checkpoint format {metadata[_FORMAT_KEY]}, and this canter reads "
                    f"up to {FORMAT_VERSION}. Upgrade canter."
                )
            text = file.get_tensor(_NOTES).tobytes()
            _verify(_NOTES, zlib.crc32(text), int(metadata["crc32"]))
            document = json.loads(text)
            self._shapes, self._checksums = document["shapes"], document["crc32"]
            self.notes: dict[str, Any] = self._decode(document["notes"], file)

    def fill(self, arrays: Any) -> Any:
        """The saved arrays, in the memory of a new run's, which are used up."""
        named = named_arrays(arrays)
        shapes = {name: list(_as_numbers(leaf).shape) for name, leaf in named.items()}
        for name in sorted(shapes.keys() | self._shapes.keys()):
            saved, wanted = self._shapes.get(name, "missing"), shapes.get(name, "missing")
            if saved != wanted:
                raise CheckpointError(
                    f"{self.path} does not fit this env and these settings: its array {name} is "
                    f"{saved}, and theirs is {wanted}."
                )
        with self._opened() as file:
            filled = [self._fill(file, name, leaf) for name, leaf in named.items()]
        return jax.tree.unflatten(jax.tree.structure(arrays), filled)

    def _fill(self, file: Any, name: str, leaf: Any) -> Any:
        if _is_key(leaf):
            data = self._fill(file, name, jax.random.key_data(leaf))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        if leaf.nbytes <= _CHUNK_BYTES or not leaf.ndim:
            array = self._read(file, name)
            array = _padded(array, len(leaf)) if leaf.ndim else array
            return jax.device_put(array, leaf.sharding, may_alias=False)
        saved, rows, checksum = file.get_slice(name), _rows_in_a_chunk(leaf), 0
        for start in range(0, len(leaf), rows):
            stop = min(start + rows, saved.get_shape()[0])
            piece = (
                saved[start:stop] if start < stop else np.zeros((0, *leaf.shape[1:]), leaf.dtype)
            )
            checksum = zlib.crc32(_bytes(piece), checksum)
            piece = _padded(piece, min(rows, len(leaf) - start))
            leaf = _overwrite(leaf, piece, np.int32(start)).block_until_ready()
        _verify(name, checksum, self._checksums[name])
        return leaf

    def _read(self, file: Any, name: str) -> np.ndarray:
        array: np.ndarray = file.get_tensor(name)
        _verify(name, zlib.crc32(_bytes(array)), self._checksums[name])
        return array

    def _decode(self, value: Any, file: Any) -> Any:
        match value:
            case {"array": name}:
                return self._read(file, name)
            case {"scalar": name}:
                return self._read(file, name)[()]
            case {"tuple": items}:
                return tuple(self._decode(items, file))
            case {"dict": items}:
                return dict(self._decode(items, file))
            case list():
                return [self._decode(item, file) for item in value]
        return value

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                yield file
        except CheckpointError:
            raise
        except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
            raise CheckpointError(
                f"{self.path} is damaged or not a checkpoint: {error}. "
                "Move it away to resume from the one before."
            ) from None


def _encode(value: Any, tensors: dict[str, np.ndarray]) -> Any:
    """As JSON data that keeps tuples and keys as they are. Arrays go to `tensors`."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        tensors[name := f"{_NOTES}.{len(tensors)}"] = np.asarray(value, order="C")
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if isinstance(value, dict):
        return {"dict": _encode(list(map(list, value.items())), tensors)}
    if isinstance(value, list | tuple):
        items = [_encode(item, tensors) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if value is None or isinstance(value, int | float | str):
        return value
    raise CheckpointError(
        f"a checkpoint cannot hold a {type(value).__name__}. An env's get_lasting_state may give "
        "numbers, text and NumPy arrays of numbers, in dicts, lists and tuples."
    )


def named_arrays(arrays: Any) -> dict[str, Any]:
    paths = jax.tree.leaves_with_path(arrays)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in paths}


def _is_key(leaf: Any) -> bool:
    return jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_numbers(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _bytes(array: np.ndarray) -> Any:
    return array.reshape(-1).view(np.uint8)


def _verify(name: str, checksum: int, expected: int) -> None:
    if checksum != expected:
        raise ValueError(f"the checksum of {name} does not match")


def _rows_in_a_chunk(array: Any) -> int:
    return max(1, _CHUNK_BYTES * len(array) // array.nbytes)


def _trimmed(array: np.ndarray) -> np.ndarray:
    if not (array.ndim and array.size):
        return array
    stop, rows = len(array), _rows_in_a_chunk(array)
    while stop and not _bytes(array[max(0, stop - rows) : stop]).max():
        stop = max(0, stop - rows)
    while stop and (rows := rows // 2):
        if not _bytes(array[max(0, stop - rows) : stop]).max():
            stop = max(0, stop - rows)
    return array[:stop]


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    if len(array) == rows:
        return array
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])


@functools.partial(jax.jit, donate_argnums=0)
def _overwrite(array: Any, piece: Any, start: Any) -> Any:
    return jax.lax.dynamic_update_slice_in_dim(array, piece, start, 0)
