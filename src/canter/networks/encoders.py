"""The built-in encoder: one part for each leaf of the observation, joined into one vector."""

from typing import Literal, TypeAlias

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from canter.arrays import Array, Leaves
from canter.errors import ConfigError
from canter.networks.cnn import CNN, SHORTEST_SIDE, choose_cnn
from canter.networks.preprocessor import Preprocessor
from canter.networks.weights import Shapes, Weights

EncoderName: TypeAlias = Literal["auto", "nature", "small", "flatten"]


class Encoder:
    """Each image goes through a CNN of its own, or is flattened. Other features pass through.

    A CNN that is asked for by name also takes any other grid of numbers that is large enough.
    """

    def __init__(self, name: str, preprocessor: Preprocessor, kind: EncoderName) -> None:
        layout = preprocessor.layout
        self.cnns: dict[int, CNN] = {}
        self._flattened: list[int] = []
        self._n_leaves, self.size = len(layout.leaves), 0
        self.starts: list[int] = []
        """Of each leaf's part of the output."""
        for index, (leaf, shape) in enumerate(zip(layout.leaves, layout.shapes, strict=True)):
            self.starts.append(self.size)
            grid = preprocessor.images[index] or (
                kind != "auto" and isinstance(leaf, Box | MultiBinary)
            )
            cnn = choose_cnn(f"{name}.{index}", shape, kind, alone=not layout.nested)
            if grid and cnn:
                self.cnns[index] = cnn
                self.size += cnn.size
            else:
                self._flattened += [index] * preprocessor.images[index]
                self.size += preprocessor.sizes[index]
        self._n_leaves += bool(preprocessor.advisers)
        self.size += sum(adviser.size for adviser in preprocessor.advisers)
        if kind in SHORTEST_SIDE and not self.cnns:
            raise ConfigError(
                f"the {kind} encoder needs an image of at least {SHORTEST_SIDE[kind]} pixels a "
                f"side, but the observation is {layout}. Use encoder='auto'."
            )
        self._plain = self._n_leaves == 1 and not (self.cnns or self._flattened)

    @property
    def shapes(self) -> Shapes:
        return {name: shape for cnn in self.cnns.values() for name, shape in cnn.shapes.items()}

    def init(self, rng: np.random.Generator, output_gain: float | None) -> Weights:
        each = [cnn.init(rng, output_gain) for cnn in self.cnns.values()]
        return {name: array for weights in each for name, array in weights.items()}

    def __call__(self, weights: Weights, features: Leaves) -> Array:
        if self._plain:
            return features[0]
        parts = list(features[: self._n_leaves])
        for index, cnn in self.cnns.items():
            parts[index] = cnn(weights, parts[index])
        for index in self._flattened:
            parts[index] = parts[index].reshape(len(parts[index]), -1).astype(np.float32) / 255
        return parts[0].__array_namespace__().concat(parts, axis=1)
