"""A whole network: an encoder, perhaps an LSTM, and a head."""

import dataclasses
from typing import Any, get_args

import numpy as np
from gymnasium.spaces import Discrete, MultiBinary

from canter.arrays import Array, Leaves
from canter.errors import ConfigError
from canter.importing import find_callable
from canter.networks.encoders import Encoder, EncoderName
from canter.networks.graph import Graph, GraphForm
from canter.networks.layers import Layers
from canter.networks.lstm import LSTM
from canter.networks.mlp import MLP, Activation
from canter.networks.preprocessor import Preprocessor
from canter.networks.weights import Shapes, Weights

ENCODERS = get_args(EncoderName)
MODULE_ROLES = "encoder", "network"
"""The settings that take the user's own modules."""


@dataclasses.dataclass(frozen=True)
class Architecture:
    hidden: tuple[int, ...]
    activation: Activation
    layer_norm: bool = False
    lstm_hidden_size: int | None = None
    encoder: Any = "flatten"
    """One of `ENCODERS`, or the maker of the user's own module."""
    network: Any = None
    """The maker of the user's module, which then stands in for everything above."""
    heads: str | None = None
    """The entry of the observation that chooses among last layers."""
    graph: GraphForm | None = None
    """In place of the hidden layers and the last."""
    critic: Any = None
    """A `CriticForm`, if the policy also has values."""


class Network:
    """From features, and for a critic an action, to `outputs` numbers.

    Networks that have the same `encoder_name` share that part's weights.
    """

    def __init__(
        self,
        name: str,
        preprocessor: Preprocessor,
        architecture: Architecture,
        outputs: int,
        *,
        actions: int = 0,
        encoder_name: str = "encoder",
    ) -> None:
        self.encoder: Any = None
        self.lstm: LSTM | None = None
        self.head: Any
        self.encodes_images_alone = False
        """Whether the encoder is costly, and its output does not hang on running means."""
        if architecture.network is not None:
            self.head = _custom(name, architecture.network, preprocessor, actions, outputs)
            return
        if architecture.encoder in ENCODERS:
            self.encoder = Encoder(encoder_name, preprocessor, architecture.encoder)
            self.encodes_images_alone = bool(self.encoder.cnns) and all(
                preprocessor.images[leaf] for leaf in preprocessor.normalized
            )
        else:
            self.encoder = _custom(encoder_name, architecture.encoder, preprocessor, 0, None)
        width = self.encoder.size
        if architecture.lstm_hidden_size:
            self.lstm = LSTM(f"{name}.lstm", width, width := architecture.lstm_hidden_size)
        sizes = (width + actions, *architecture.hidden, outputs)
        selector = self._selector(architecture.heads, preprocessor) if architecture.heads else None
        self.head = MLP(name, sizes, architecture.activation, architecture.layer_norm, selector)
        if architecture.graph:
            self.head = Graph(name, width, outputs, architecture.graph)

    def _selector(self, key: str, preprocessor: Preprocessor) -> tuple[int, int]:
        layout = preprocessor.layout
        leaf = layout.paths.index((key,)) if (key,) in layout.paths else None
        if leaf is None or not isinstance(layout.leaves[leaf], Discrete | MultiBinary):
            raise ConfigError(
                f"heads is {key!r}, which is no Discrete or one-hot entry of {layout}."
            )
        if self.lstm or not isinstance(self.encoder, Encoder):
            raise ConfigError("heads cannot be combined with an LSTM or an encoder of your own.")
        return (start := self.encoder.starts[leaf]), start + preprocessor.sizes[leaf]

    @property
    def _parts(self) -> list[Layers]:
        return [part for part in (self.encoder, self.lstm, self.head) if part]

    @property
    def shapes(self) -> Shapes:
        return {name: shape for part in self._parts for name, shape in part.shapes.items()}

    def init(self, rng: np.random.Generator, output_gain: float | None = None) -> Weights:
        each = [part.init(rng, output_gain) for part in self._parts]
        return {name: array for weights in each for name, array in weights.items()}

    def encode(self, weights: Weights, features: Leaves) -> Any:
        """What the LSTM reads, or without one the head."""
        return self.encoder(weights, features) if self.encoder else features

    def remember(self, weights: Weights, x: Any, memory: Array | None) -> tuple[Any, Array | None]:
        """What the head reads, and the next memory. None is the memory of an episode's start."""
        if not self.lstm:
            return x, None
        memory = self.lstm(weights, x, self.lstm.blank(len(x)) if memory is None else memory)
        return self.lstm.output(memory), memory

    def judge(self, weights: Weights, x: Any, action: Array) -> Array:
        """The head of a network that takes actions."""
        if not self.encoder:
            return self.head(weights, x, action)
        return self.head(weights, x.__array_namespace__().concat([x, action], axis=1))


def _custom(name: str, maker: Any, preprocessor: Preprocessor, *sizes: Any) -> Any:
    """Building one runs the user's code, and an algorithm asks for its networks many times."""
    from canter.networks.custom import CustomModule

    if preprocessor.advisers:
        raise ConfigError("advisers need canter's own encoder and network.")
    if (key := (name, maker, *sizes)) not in preprocessor.modules:
        inputs = preprocessor.layout, preprocessor.images
        preprocessor.modules[key] = CustomModule(name, find_callable(maker), *inputs, *sizes)
    return preprocessor.modules[key]
