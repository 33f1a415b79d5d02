"""The checkpoint file: one safetensors file of a run's arrays, with notes as JSON among them."""

import functools
import json
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from canter.errors import CheckpointError
from canter.storage.formats import CHECKPOINT
from canter.storage.limits import one_line, parse_json
from canter.storage.tensors import metadata_of, open_tensors, write_tensors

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
    metadata = {_FORMAT_KEY: str(CHECKPOINT.version), "crc32": str(zlib.crc32(text))}
    tensors[_NOTES] = np.frombuffer(text, np.uint8)
    write_tensors(CHECKPOINT, path, tensors, metadata)


class CheckpointFile:
    """An opened checkpoint. No code runs, and nothing that it names is imported."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_tensors(CHECKPOINT, path) as file:
            version = CHECKPOINT.require_known(int(metadata_of(file, _FORMAT_KEY)), path)
            text = file.get_tensor(_NOTES).tobytes()
            _verify(_NOTES, zlib.crc32(text), int(metadata_of(file, "crc32")))
            document = CHECKPOINT.read(parse_json(text), version, path)
            self._shapes, self._checksums = {**document["shapes"]}, {**document["crc32"]}
            self.notes: dict[str, Any] = dict(self._decode(document["notes"], file, set()))

    def fill(self, arrays: Any) -> Any:
        """The saved arrays, in the memory of a new run's, which are used up."""
        named = named_arrays(arrays)
        shapes = {name: list(_as_numbers(leaf).shape) for name, leaf in named.items()}
        for name in sorted(shapes.keys() | self._shapes.keys()):
            saved, wanted = self._shapes.get(name, "missing"), shapes.get(name, "missing")
            if saved != wanted:
                raise CheckpointError(
                    f"{self.path} does not fit this env and these settings: its array "
                    f"{one_line(name)} is {one_line(saved)}, and theirs is {wanted}."
                )
        with open_tensors(CHECKPOINT, self.path) as file:
            filled = [self._fill(file, name, leaf) for name, leaf in named.items()]
        return jax.tree.unflatten(jax.tree.structure(arrays), filled)

    def _fill(self, file: Any, name: str, leaf: Any) -> Any:
        if _is_key(leaf):
            data = self._fill(file, name, jax.random.key_data(leaf))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        if leaf.nbytes <= _CHUNK_BYTES or not leaf.ndim:
            array = self._read(file, name)
            _require_like(name, array, leaf)
            array = _padded(array, len(leaf)) if leaf.ndim else array
            return jax.device_put(array, leaf.sharding, may_alias=False)
        saved, rows, checksum = file.get_slice(name), _rows_in_a_chunk(leaf), 0
        for start in range(0, len(leaf), rows):
            stop = min(start + rows, saved.get_shape()[0])
            size = min(rows, len(leaf) - start)
            if start >= stop and _is_blank(leaf, np.int32(start), size):
                continue  # Writing zeros would make an empty part of replay take memory.
            piece = (
                saved[start:stop] if start < stop else np.zeros((0, *leaf.shape[1:]), leaf.dtype)
            )
            _require_like(name, piece, leaf)
            checksum = zlib.crc32(_bytes(piece), checksum)
            leaf = _overwrite(leaf, _padded(piece, size), np.int32(start)).block_until_ready()
        _verify(name, checksum, self._checksums[name])
        return leaf

    def _read(self, file: Any, name: str) -> np.ndarray:
        array: np.ndarray = file.get_tensor(name)
        _verify(name, zlib.crc32(_bytes(array)), self._checksums[name])
        return array

    def _decode(self, value: Any, file: Any, taken: set[str]) -> Any:
        match value:
            case {"array": name} | {"scalar": name}:
                if name in taken:  # Each mention would be a copy in memory.
                    raise ValueError(f"its notes hold the array {name} twice")
                taken.add(name)
                return self._read(file, name) if "array" in value else self._read(file, name)[()]
            case {"tuple": items}:
                return tuple(self._decode(items, file, taken))
            case {"dict": items}:
                return dict(self._decode(items, file, taken))
            case list():
                return [self._decode(item, file, taken) for item in value]
        return value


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


def _require_like(name: str, rows: np.ndarray, leaf: Any) -> None:
    """The checksum is of an array's bytes, and does not cover how the header says to read them."""
    if (rows.dtype, rows.ndim, rows.shape[1:]) != (leaf.dtype, leaf.ndim, leaf.shape[1:]):
        raise ValueError(
            f"its array {name} is {rows.dtype} of shape {rows.shape}, "
            f"and the run's is {leaf.dtype} of shape {leaf.shape}"
        )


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


@functools.partial(jax.jit, static_argnums=2)
def _is_blank(array: jax.Array, start: np.int32, rows: int) -> jax.Array:
    return ~jax.lax.dynamic_slice_in_dim(array, start, rows).any()


@functools.partial(jax.jit, donate_argnums=0)
def _overwrite(array: Any, piece: Any, start: Any) -> Any:
    return jax.lax.dynamic_update_slice_in_dim(array, piece, start, 0)
