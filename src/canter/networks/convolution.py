"""Convolutions, from (batch, channels, height, width, channels) to (batch, height, width, filters).

A kernel is (height, width, channels, filters), with the two groups of channels as one axis.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from canter.arrays import Array


class Convolution(NamedTuple):
    filters: int
    kernel: int
    """A multiple of the stride."""
    stride: int

    def shrink(self, side: int) -> int:
        return (side - self.kernel) // self.stride + 1


def by_xla(x: Array, kernel: Array, layer: Convolution) -> Array:
    """For accelerators. Inside a loop on a CPU, its gradient is ten times slower than need be."""
    from jax import lax

    x, axes = _channels_last(x), ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, [layer.stride] * 2, "VALID", dimension_numbers=axes)


def by_export(x: Array, kernel: Array, layer: Convolution) -> Array:
    return _channels_last(x).convolve(kernel, layer.stride)


def _channels_last(x: Array) -> Array:
    return x.transpose(0, 2, 3, 1, 4).reshape(len(x), *x.shape[2:4], -1).astype(np.float32)


def by_patches(x: np.ndarray, kernel: np.ndarray, layer: Convolution) -> np.ndarray:
    """For NumPy: one product with a copy of every patch. Long rows are the quickest to copy."""
    side, stride = layer.kernel, layer.stride
    if x.shape[1] > 1 or x.dtype != np.float32:
        x, kernel = _squares_as_pixels(x, kernel, layer)
        side, stride = len(kernel), 1
    else:
        x = np.ascontiguousarray(x[:, 0])
    (batch, height, width, channels), (image, row, pixel, number) = x.shape, x.strides
    shape = batch, (height - side) // stride + 1, (width - side) // stride + 1
    steps = image, row * stride, pixel * stride, row, number
    patches = np.ndarray((*shape, side, side * channels), x.dtype, x, 0, steps)
    kernel = kernel.reshape(-1, layer.filters)
    return patches.reshape(-1, len(kernel)).dot(kernel).reshape(*shape, layer.filters)


def by_products(x: Array, kernel: Array, layer: Convolution) -> Array:
    """For XLA on a CPU."""
    x, kernel = _squares_as_pixels(x, kernel, layer)
    return _shift_outputs(x, kernel) if len(kernel) <= 2 else _shift_inputs(x, kernel)


def _squares_as_pixels(x: Array, kernel: Array, layer: Convolution) -> tuple[Array, Array]:
    """Each stride by stride square becomes one pixel, which leaves a stride of 1."""
    stride, taps = layer.stride, layer.kernel // layer.stride
    batch, before, height, width, after = x.shape
    rows, columns = layer.shrink(height) + taps - 1, layer.shrink(width) + taps - 1
    x = x[:, :, : rows * stride, : columns * stride]
    x = x.reshape(batch, before, rows, stride, columns, stride * after)
    order = 0, 2, 4, 1, 3, 5
    if isinstance(x, np.ndarray):  # Four times as fast, with each short run moved as one item.
        runs = np.ascontiguousarray(x).view(f"V{x.shape[5] * x.itemsize}")
        x = runs.transpose(order).ravel().view(x.dtype)
    else:
        x = x.transpose(order)
    x = x.reshape(batch, rows, columns, -1).astype(np.float32)
    kernel = kernel.reshape(taps, stride, taps, stride, before, after, layer.filters)
    return x, kernel.transpose(0, 2, 4, 1, 3, 5, 6).reshape(taps, taps, -1, layer.filters)


def _shift_inputs(x: Array, kernel: Array) -> Array:
    """One product for each row of the kernel."""
    taps, filters = len(kernel), kernel.shape[3]
    height, width = x.shape[1] - taps + 1, x.shape[2] - taps + 1
    x = x.__array_namespace__().concat([x[:, :, j : j + width] for j in range(taps)], axis=3)
    each = [
        x[:, i : i + height].reshape(-1, x.shape[3]).dot(kernel[i].reshape(-1, filters))
        for i in range(taps)
    ]
    return sum(each[1:], each[0]).reshape(len(x), height, width, filters)


def _shift_outputs(x: Array, kernel: Array) -> Array:
    """One product of every pixel with every tap. It wastes work at the edges, but copies less."""
    wide = kernel.transpose(2, 0, 1, 3).reshape(x.shape[3], -1)
    y = x.reshape(-1, x.shape[3]).dot(wide).reshape(*x.shape[:3], *kernel.shape[:2], -1)
    return _overlap_with_gradient()(y, len(kernel))


def _overlap(y: Array) -> Array:
    taps = y.shape[3]
    height, width = y.shape[1] - taps + 1, y.shape[2] - taps + 1
    each = [y[:, i : i + height, j : j + width, i, j] for i, j in np.ndindex(taps, taps)]
    return sum(each[1:], each[0])


@functools.cache
def _overlap_with_gradient() -> Any:
    """JAX's own gradient would pad each tap to the whole size, and add them all up."""
    import jax

    def backward(taps: int, _: None, gradient: Array) -> tuple[Array]:
        each = [
            jax.numpy.pad(gradient, [(0, 0), (i, taps - 1 - i), (j, taps - 1 - j), (0, 0)])
            for i, j in np.ndindex(taps, taps)
        ]
        return (jax.numpy.concat(each, axis=3).reshape(*each[0].shape[:3], taps, taps, -1),)

    overlap = jax.custom_vjp(lambda y, taps: _overlap(y), nondiff_argnums=(1,))
    overlap.defvjp(lambda y, taps: (_overlap(y), None), backward)
    return overlap
