"""Actors: a network and the distribution over actions that its output describes."""

import abc
import itertools
import math
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from canter.arrays import Array, clip
from canter.networks.decoder import Decoder
from canter.networks.encoder import Encoder
from canter.networks.mlp import MLP, Activation
from canter.networks.weights import Shapes, Weights

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Noise(NamedTuple):
    """The randomness of a batch of actions. It is drawn ahead, for many steps at once."""

    normal: Array
    """One for each continuous element."""
    uniform: Array
    """One for each continuous element, in [-1, 1]."""
    gumbel: Array
    """One for each choice of each discrete element."""


class Actor(abc.ABC):
    kind: ClassVar[str]
    """Its name in a policy file."""
    outputs_per_continuous: ClassVar[int]

    def __init__(
        self, encoder: Encoder, decoder: Decoder, hidden: tuple[int, ...], activation: Activation
    ) -> None:
        self.encoder, self.decoder = encoder, decoder
        self.n_continuous = decoder.n_continuous
        outputs = self.outputs_per_continuous * self.n_continuous + sum(decoder.choices)
        self.network = MLP("actor", (encoder.size, *hidden, outputs), activation)

    @property
    def shapes(self) -> Shapes:
        """Of the weights that are learned."""
        return self.network.shapes

    @property
    def policy_shapes(self) -> Shapes:
        """Of all that acting needs: the learned weights and the normaliser."""
        return self.shapes | self.encoder.shapes

    def noise(self, draw: Callable[[str, tuple[int, ...]], Array], shape: tuple[int, ...]) -> Noise:
        """Noise for a batch of `shape`, from `draw(distribution, shape)`."""
        widths = self.n_continuous, self.n_continuous, sum(self.decoder.choices)
        return Noise(*map(draw, Noise._fields, [(*shape, width) for width in widths]))

    def numpy_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Noise:
        def draw(distribution: str, size: tuple[int, ...]) -> np.ndarray:
            arguments = (-1, 1) if distribution == "uniform" else (0, 1)
            return np.asarray(getattr(rng, distribution)(*arguments, size), np.float32)

        return self.noise(draw, shape)

    @abc.abstractmethod
    def mode(self, output: Array) -> Array:
        """The deterministic action."""

    @abc.abstractmethod
    def sample(self, weights: Weights, output: Array, noise: Noise) -> Array: ...

    @abc.abstractmethod
    def sample_log_prob(self, weights: Weights, output: Array, noise: Noise) -> Array:
        """The log-probability of what `sample` gives, before it is clipped or rescaled."""


class GaussianCategorical(Actor):
    """A Gaussian with a learned, fixed spread for each continuous element, and a categorical
    distribution for each discrete one. The output is the means, then the logits.
    """

    kind = "gaussian_categorical"
    outputs_per_continuous = 1
    LOG_STD = "actor.log_std"

    def __init__(
        self, encoder: Encoder, decoder: Decoder, hidden: tuple[int, ...], activation: Activation
    ) -> None:
        super().__init__(encoder, decoder, hidden, activation)
        self._groups = [(len(list(run)), n) for n, run in itertools.groupby(decoder.choices)]

    @property
    def shapes(self) -> Shapes:
        spread: Shapes = {self.LOG_STD: (self.n_continuous,)} if self.n_continuous else {}
        return self.network.shapes | spread

    def mode(self, output: Array) -> Array:
        return self._action(output[:, : self.n_continuous], output[:, self.n_continuous :])

    def sample(self, weights: Weights, output: Array, noise: Noise) -> Array:
        if not self.n_continuous:
            return self._action(None, output + noise.gumbel)
        step = output.__array_namespace__().exp(weights[self.LOG_STD]) * noise.normal
        if not self._groups:
            return output + step
        mean, logits = output[:, : self.n_continuous], output[:, self.n_continuous :]
        return self._action(mean + step, logits + noise.gumbel)

    def sample_log_prob(self, weights: Weights, output: Array, noise: Noise) -> Array:
        return self.log_prob(weights, output, self.sample(weights, output, noise))

    def log_prob(self, weights: Weights, output: Array, action: Array) -> Array:
        xp, column = output.__array_namespace__(), self.n_continuous
        total: Array = 0.0
        if column:
            log_std = weights[self.LOG_STD]
            normal = (action[:, :column] - output[:, :column]) * xp.exp(-log_std)
            total += _gaussian_log_prob(normal, log_std)
        for logits in self._grouped(output[:, column:]):
            _, elements, choices = logits.shape
            chosen = action[:, column : (column := column + elements), None] == xp.arange(choices)
            total += xp.sum(xp.where(chosen, _log_softmax(logits), 0.0), axis=(1, 2))
        return total

    def entropy(self, weights: Weights, output: Array) -> Array:
        xp = output.__array_namespace__()
        total = xp.zeros(len(output), output.dtype)
        if self.n_continuous:
            total += xp.sum(weights[self.LOG_STD] + 0.5 + _LOG_SQRT_2PI)
        for log_prob in map(_log_softmax, self._grouped(output[:, self.n_continuous :])):
            total -= xp.sum(xp.exp(log_prob) * log_prob, axis=(1, 2))
        return total

    def _action(self, continuous: Array, logits: Array) -> Array:
        parts = [continuous] if self.n_continuous else []
        parts += [group.argmax(-1).astype(np.float32) for group in self._grouped(logits)]
        return parts[0] if len(parts) == 1 else logits.__array_namespace__().concat(parts, axis=1)

    def _grouped(self, logits: Array) -> Iterator[Array]:
        """Logits as (batch, elements, choices), for each run of elements with as many choices."""
        start = 0
        for elements, choices in self._groups:
            columns = slice(start, start := start + elements * choices)
            yield logits[:, columns].reshape(-1, elements, choices)


class SquashedGaussian(Actor):
    """tanh of a Gaussian. The output is the means, then the logs of the standard deviations."""

    kind = "squashed_gaussian"
    outputs_per_continuous = 2

    def mode(self, output: Array) -> Array:
        return output.__array_namespace__().tanh(output[:, : self.n_continuous])

    def sample(self, weights: Weights, output: Array, noise: Noise) -> Array:
        xp = output.__array_namespace__()
        mean = output[:, : self.n_continuous]
        return xp.tanh(mean + xp.exp(self._log_std(output)) * noise.normal)

    def sample_log_prob(self, weights: Weights, output: Array, noise: Noise) -> Array:
        xp = output.__array_namespace__()
        squashing = xp.log(1 - self.sample(weights, output, noise) ** 2 + 1e-6)
        return _gaussian_log_prob(noise.normal, self._log_std(output)) - xp.sum(squashing, axis=1)

    def _log_std(self, output: Array) -> Array:
        return clip(output[:, self.n_continuous :], -20.0, 2.0)


ACTORS: dict[str, type[Actor]] = {cls.kind: cls for cls in (GaussianCategorical, SquashedGaussian)}


def _gaussian_log_prob(normal: Array, log_std: Array) -> Array:
    return (-0.5 * normal**2 - log_std - _LOG_SQRT_2PI).sum(axis=1)


def _log_softmax(logits: Array) -> Array:
    xp = logits.__array_namespace__()
    if xp is not np:
        from jax.nn import log_softmax  # It spares the gradient a pass through the maximum.

        return log_softmax(logits)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
