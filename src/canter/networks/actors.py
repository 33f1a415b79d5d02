"""Actors: a network and the distribution over actions that its output describes."""

import abc
import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np

from canter.arrays import Array, Leaves, one_hot_of_highest
from canter.errors import ConfigError
from canter.networks.critic import Critic
from canter.networks.decoder import Decoder
from canter.networks.network import Architecture, Network
from canter.networks.noise import Noise
from canter.networks.preprocessor import Preprocessor
from canter.networks.weights import Shapes, Weights

FORBIDDEN = -1e30
"""The logit or value of a masked action. Infinity would make NaNs in an entropy."""


@dataclasses.dataclass(frozen=True)
class Actor(abc.ABC):
    kind: ClassVar[str]
    """Its name in a policy file."""
    values_by_mask: ClassVar[bool] = False
    """Whether the value of a state hangs on its action mask."""
    preprocessor: Preprocessor
    decoder: Decoder
    architecture: Architecture

    @property
    def options(self) -> dict[str, Any]:
        """The fields that this kind of actor adds."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[3:]}

    @functools.cached_property
    def n_continuous(self) -> int:
        return self.decoder.n_continuous

    @functools.cached_property
    def network(self) -> Network:
        return Network("actor", self.preprocessor, self.architecture, self._n_outputs)

    @property
    def _n_outputs(self) -> int:
        return self.n_continuous + sum(self.decoder.choices)

    @property
    def shapes(self) -> Shapes:
        """Of the weights that are learned."""
        return self.network.shapes

    @property
    def policy_shapes(self) -> Shapes:
        """Of all that acting needs: the learned weights and the normaliser."""
        return self.shapes | self.preprocessor.shapes | (self.critic.shapes if self.critic else {})

    @functools.cached_property
    def critic(self) -> Critic | None:
        parts = self.preprocessor, self.architecture, self.n_continuous
        return self.architecture.critic and Critic(*parts)

    @property
    def noise(self) -> Noise:
        """How many draws an action takes."""
        return Noise(self.n_continuous, self.n_continuous, sum(self.decoder.choices))

    def __call__(
        self, weights: Weights, features: Leaves, memory: Array | None = None
    ) -> tuple[Array, Array | None]:
        """The output, which the methods below read, and a recurrent network's next memory."""
        network = self.network
        x, memory = network.remember(weights, network.encode(weights, features), memory)
        return self.output(weights, x, features), memory

    def output(self, weights: Weights, x: Any, features: Leaves) -> Array:
        """From what the network's head reads."""
        output = self._head(weights, x)
        return self.masked(output, features) if self.preprocessor.masked else output

    def _head(self, weights: Weights, x: Any) -> Array:
        return self.network.head(weights, x)

    def masked(self, scores: Array, features: Leaves) -> Array:
        """Scores that end with one for each choice, with those of forbidden choices lowest."""
        if not self.preprocessor.masked:
            return scores
        xp, allowed = scores.__array_namespace__(), features[-1] != 0
        if self.n_continuous:
            allowed = xp.concat([xp.ones((len(scores), self.n_continuous), bool), allowed], axis=1)
        return xp.where(allowed, scores, FORBIDDEN)

    @abc.abstractmethod
    def mode(self, output: Array) -> Array:
        """The deterministic action."""

    def sample(self, weights: Weights, output: Array, noise: Noise) -> Array:
        return self.mode(output)

    def preferences(self, output: Array) -> list[Array]:
        """The action for each continuous element, and then the probability of each choice."""
        return [self.mode(output)]

    def sample_log_prob(self, weights: Weights, output: Array, noise: Noise) -> Array:
        """The log-probability of what `sample` gives, before it is clipped or rescaled."""
        return self.log_prob(weights, output, self.sample(weights, output, noise))

    @abc.abstractmethod
    def log_prob(self, weights: Weights, output: Array, action: Array) -> Array: ...

    @abc.abstractmethod
    def parameters(self, weights: Weights, output: Array) -> dict[str, Array]:
        """The distribution, by the names of `canter.Distribution`."""


@dataclasses.dataclass(frozen=True)
class Deterministic(Actor):
    """tanh of the output."""

    kind = "deterministic"

    def mode(self, output: Array) -> Array:
        return output.__array_namespace__().tanh(output)

    def sample_log_prob(self, weights: Weights, output: Array, noise: Noise) -> None:
        return None

    def log_prob(self, weights: Weights, output: Array, action: Array) -> Array:
        raise ConfigError("a TD3 or DDPG policy is deterministic, so its actions have no density.")

    def parameters(self, weights: Weights, output: Array) -> dict[str, Array]:
        return {"mean": self.mode(output), "std": np.zeros_like(output)}


@dataclasses.dataclass(frozen=True)
class Greedy(Actor):
    """The choice of the highest value. The output is the value of each choice."""

    kind = "greedy"
    values_by_mask = True
    dueling: bool = False
    """Whether the network gives the state's value first, and then each choice's advantage."""
    n_quantiles: int = 1

    @property
    def _n_outputs(self) -> int:
        return (self.dueling + self.decoder.choices[0]) * self.n_quantiles

    @property
    def noise(self) -> Noise:
        return Noise(uniform=1, gumbel=self.decoder.choices[0])

    def quantiles(self, weights: Weights, x: Any) -> Array:
        """Of shape (batch, choices, quantiles), from what the network's head reads."""
        values = self.network.head(weights, x)
        values = values.reshape(len(values), -1, self.n_quantiles)
        if not self.dueling:
            return values
        return values[:, :1] + values[:, 1:] - values[:, 1:].mean(axis=1, keepdims=True)

    def _head(self, weights: Weights, x: Any) -> Array:
        values = self.quantiles(weights, x)
        return values[..., 0] if self.n_quantiles == 1 else values.mean(axis=2)

    def mode(self, output: Array) -> Array:
        return output.argmax(1)[:, None].astype(np.float32)

    def preferences(self, output: Array) -> list[Array]:
        return [one_hot_of_highest(output)]

    def log_prob(self, weights: Weights, output: Array, action: Array) -> Array:
        return np.where((action == self.mode(output))[:, 0], np.float32(0), -np.inf)

    def parameters(self, weights: Weights, output: Array) -> dict[str, Array]:
        values = np.where(output == np.float32(FORBIDDEN), -np.inf, output)
        return {"probabilities": one_hot_of_highest(output), "values": values}
