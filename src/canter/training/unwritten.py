"""Large arrays on the CPU whose zeros take no memory until they are written to.

JAX writes every element of an array that it makes. An array that it only borrows from NumPy cannot
be donated, and so is copied whole by the first update.
"""

import ctypes
import mmap
import sys

import jax
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext, buffer_callback

from canter.compiled.programs import program

_CHUNK_BYTES = 2**24


def can_stay_unwritten(leaf: object, device: jax.Device) -> bool:
    large = isinstance(leaf, np.ndarray) and leaf.nbytes > _CHUNK_BYTES
    return large and device.platform == "cpu" and sys.platform == "linux"


def put_without_zeros(array: np.ndarray, device: jax.Device) -> jax.Array:
    """A copy on the device, in which only the chunks that hold something are written."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    result = _unwritten_zeros(array.shape, dtype, jax.device_put(np.zeros(()), device))
    for rows in _chunks_in_use(array):
        result = _write_rows(result, array[rows], np.int32(rows.start)).block_until_ready()
    return result


def copy_without_zeros(array: np.ndarray) -> np.ndarray:
    """The same for a copy in NumPy, whose own zeros take no memory."""
    if array.nbytes <= _CHUNK_BYTES:
        return np.array(array, order="C")
    copy = np.zeros(array.shape, array.dtype)
    for rows in _chunks_in_use(array):
        copy[rows] = array[rows]
    return copy


def _chunks_in_use(array: np.ndarray) -> list[slice]:
    """Slices of one length, which cover every row that has a byte other than 0."""

    def in_use(rows: np.ndarray) -> bool:
        return bool(np.ascontiguousarray(rows).view(np.uint8).max())

    if not array.strides[0] and not in_use(array[:1]):  # A new buffer repeats one row.
        return []
    size = max(1, _CHUNK_BYTES * len(array) // array.nbytes)
    starts = [min(start, len(array) - size) for start in range(0, len(array), size)]
    return [slice(start, start + size) for start in starts if in_use(array[start : start + size])]


@program(static=(0, 1))
def _unwritten_zeros(shape: tuple[int, ...], dtype: np.dtype, beside: jax.Array) -> jax.Array:
    """XLA allocates a callback's output, on the device of `beside`, and leaves it untouched."""
    return buffer_callback(_discard, jax.ShapeDtypeStruct(shape, dtype))(beside)


def _discard(context: ExecutionContext, output: Buffer, beside: Buffer) -> None:
    """The allocator may reuse memory. Pages that are given back to Linux read as zeros."""
    data = np.asarray(output).reshape(-1).view(np.uint8)
    start = -data.ctypes.data % mmap.PAGESIZE
    stop = len(data) - (len(data) - start) % mmap.PAGESIZE
    data[:start] = data[stop:] = 0
    pages = ctypes.c_void_p(data.ctypes.data + start), ctypes.c_size_t(stop - start)
    madvise = ctypes.CDLL(None).madvise
    if madvise(*pages, mmap.MADV_DONTNEED):  # It fails in a process that has locked its memory.
        data[:] = 0
    madvise(*pages, mmap.MADV_HUGEPAGE)  # A checkpoint then scans the zeros ten times as fast.


@program(donated=(0,))
def _write_rows(array: jax.Array, rows: np.ndarray, start: np.int32) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(array, rows, start, 0)
