"""Convolutional networks for images in any order of axes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from canter.arrays import Array, is_jax
from canter.networks.convolution import Convolution, by_export, by_patches, by_products, by_xla
from canter.networks.layers import HIDDEN_GAIN, affine_shapes, init_affine
from canter.networks.mlp import ACTIVATIONS
from canter.networks.weights import Shapes, Weights
from canter.spaces import picture_axis

_CHUNK_PIXELS = 460_000
"""Images are convolved about this much at a time, which a CPU's cache can hold."""

_NATURE = Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3, 1)
"""Mnih et al., 2015."""
_SMALL = Convolution(16, 4, 2), Convolution(32, 4, 2)
_TINY = Convolution(16, 3, 1), Convolution(32, 3, 1)
SHORTEST_SIDE = {"nature": 36, "small": 5}


def choose_cnn(name: str, shape: tuple[int, ...], kind: str, *, alone: bool) -> "CNN | None":
    """None if the array is too small. The picture is its largest two neighbouring axes.

    Policy files say only `kind`, so what this chooses is part of their format.
    """
    axis, side = picture_axis(shape)
    if kind == "auto":
        kind = "nature" if side >= SHORTEST_SIDE["nature"] else "small"
    if side < SHORTEST_SIDE.get(kind, math.inf):
        return None
    image = math.prod(shape[:axis]), shape[axis], shape[axis + 1], math.prod(shape[axis + 2 :])
    if kind == "nature":
        return CNN(name, image, _NATURE, 512 if alone else 256)
    return CNN(name, image, _SMALL if side >= 16 else _TINY, 128)


@dataclasses.dataclass(frozen=True)
class CNN:
    """Convolutions and then one dense layer, each with ReLU."""

    name: str
    image: tuple[int, int, int, int]
    """The channels before the picture's axes, its height and width, and the channels after."""
    convolutions: tuple[Convolution, ...]
    size: int

    @functools.cached_property
    def _affine(self) -> Shapes:
        """A kernel is (height, width, channels, filters)."""
        before, height, width, after = self.image
        channels, shapes = before * after, []
        for layer in self.convolutions:
            shapes.append((layer.kernel, layer.kernel, channels, layer.filters))
            height, width, channels = layer.shrink(height), layer.shrink(width), layer.filters
        dense = (height * width * channels, self.size)
        return {f"{self.name}.{index}": shape for index, shape in enumerate([*shapes, dense])}

    @property
    def shapes(self) -> Shapes:
        return {k: v for layer in self._affine.items() for k, v in affine_shapes(*layer).items()}

    def init(self, rng: np.random.Generator, output_gain: float | None) -> Weights:
        gain = output_gain and HIDDEN_GAIN
        return {
            k: v
            for layer in self._affine.items()
            for k, v in init_affine(*layer, rng, gain).items()
        }

    def __call__(self, weights: Weights, images: Array) -> Array:
        *layers, (weight, bias) = [
            (weights[f"{name}.weight"], weights[f"{name}.bias"]) for name in self._affine
        ]
        if images.dtype == np.uint8:  # Cheaper than dividing every pixel.
            layers[0] = layers[0][0] / 255, layers[0][1]
        images = images.reshape(len(images), *self.image)
        if isinstance(images, np.ndarray):
            size = max(1, _CHUNK_PIXELS // math.prod(self.image))
            chunks = [images[n : n + size] for n in range(0, len(images), size)]
            x = np.concatenate([self._convolve(by_patches, layers, each) for each in chunks])
        elif not is_jax(images):
            x = self._convolve(by_export, layers, images)
        else:
            from jax import lax

            direct = functools.partial(self._convolve, by_xla)
            x = lax.platform_dependent(layers, images, cpu=self._in_chunks, default=direct)
        return ACTIVATIONS["relu"](x.__array_namespace__(), x.dot(weight) + bias)

    def _convolve(self, method: Callable[..., Array], layers: Any, x: Array) -> Array:
        for (kernel, bias), convolution in zip(layers, self.convolutions, strict=True):
            x = method(x, kernel, convolution) + bias
            if is_jax(x):
                from jax.ad_checkpoint import checkpoint_name

                x = checkpoint_name(x, "convolved")
            x = ACTIVATIONS["relu"](x.__array_namespace__(), x)[:, None]
        return x.reshape(len(x), -1)

    def _in_chunks(self, layers: Any, images: Array) -> Array:
        """The gradient keeps each layer's output, and derives the next one's input again."""
        import jax

        count = -(-images.size // _CHUNK_PIXELS)
        size = -(-len(images) // count)
        padded = jax.numpy.pad(images, [(0, count * size - len(images)), *[(0, 0)] * 4])
        convolve = jax.checkpoint(
            functools.partial(self._convolve, by_products),
            policy=jax.checkpoint_policies.save_only_these_names("convolved"),
            prevent_cse=False,
        )
        x = jax.lax.map(lambda x: convolve(layers, x), padded.reshape(count, size, *self.image))
        return x.reshape(count * size, -1)[: len(images)]
