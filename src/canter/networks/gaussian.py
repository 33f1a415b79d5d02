"""Actors that sample: Gaussian and categorical ones, with plain or state-dependent noise."""

import abc
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from canter.arrays import Array, clip, is_jax
from canter.networks.actors import Actor
from canter.networks.noise import Noise
from canter.networks.weights import Shapes, Weights

LOG_STD = "actor.log_std"
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@dataclasses.dataclass(frozen=True)
class Gaussian(Actor):
    """An actor whose output starts with the mean of each continuous element.

    With state-dependent exploration (Raffin et al., 2021), the noise is a random linear function
    of the last hidden layer, and the output is the means, then that layer, joined or as a pair.
    """

    use_sde: bool = False
    use_expln: bool = False
    """Whether that function's spread grows only as a logarithm above 1."""

    @property
    def shapes(self) -> Shapes:
        if not self.use_sde:
            return self.network.shapes
        return self.network.shapes | {LOG_STD: (self.network.head.sizes[-2], self.n_continuous)}

    @property
    def noise(self) -> Noise:
        widths = super().noise
        return widths._replace(normal=math.prod(self.shapes[LOG_STD])) if self.use_sde else widths

    def _mean(self, output: Any) -> Array:
        return output[0] if isinstance(output, tuple) else output[:, : self.n_continuous]

    def _rest(self, output: Any) -> Array:
        return output[1] if isinstance(output, tuple) else output[:, self.n_continuous :]

    def log_std(self, weights: Weights, output: Array) -> Array:
        if not self.use_sde:
            return self._plain_log_std(weights, output)
        variance = (self._rest(output) ** 2).dot(self.spread(weights) ** 2)
        return 0.5 * variance.__array_namespace__().log(variance + 1e-6)

    @abc.abstractmethod
    def _plain_log_std(self, weights: Weights, output: Array) -> Array: ...

    def spread(self, weights: Weights) -> Array:
        """The standard deviations that are weights of their own."""
        log_std = weights[LOG_STD]
        xp = log_std.__array_namespace__()
        if not self.use_expln:
            return xp.exp(log_std)
        return xp.where(log_std > 0, 1 + xp.log1p(abs(log_std)), xp.exp(log_std * (log_std <= 0)))

    def _deviation(self, weights: Weights, output: Array, normal: Array) -> Array:
        """From the mean. With state-dependent noise, one row of `normal` may serve the batch."""
        if not self.use_sde:
            return normal.__array_namespace__().exp(self._plain_log_std(weights, output)) * normal
        spread, latent = self.spread(weights), self._rest(output)
        matrices = spread * normal.reshape(-1, *spread.shape)
        return latent.dot(matrices[0]) if len(normal) == 1 else (latent[:, None] @ matrices)[:, 0]

    def _density(self, weights: Weights, output: Array, value: Array) -> Array:
        log_std = self.log_std(weights, output)
        normal = (value - self._mean(output)) * value.__array_namespace__().exp(-log_std)
        return _gaussian_log_prob(normal, log_std)

    def parameters(self, weights: Weights, output: Array) -> dict[str, Array]:
        if not self.n_continuous:
            return {}
        mean = self._mean(output)
        return {"mean": mean, "std": np.exp(self.log_std(weights, output)) + np.zeros_like(mean)}


@dataclasses.dataclass(frozen=True)
class GaussianCategorical(Gaussian):
    """A Gaussian with a learned spread for each continuous element, and a categorical
    distribution for each discrete one. The output is the means, then the logits.
    """

    kind = "gaussian_categorical"

    @functools.cached_property
    def _groups(self) -> list[tuple[int, int]]:
        return [(len(list(run)), n) for n, run in itertools.groupby(self.decoder.choices)]

    @property
    def shapes(self) -> Shapes:
        if self.use_sde or not self.n_continuous:
            return super().shapes
        return self.network.shapes | {LOG_STD: (self.n_continuous,)}

    def _head(self, weights: Weights, x: Any) -> Array:
        head = self.network.head
        if not self.use_sde:
            return head(weights, x)
        latent = head.latent(weights, x)
        parts = [head.output(weights, latent), _without_gradient(latent)]
        return latent.__array_namespace__().concat(parts, axis=1)

    def _plain_log_std(self, weights: Weights, output: Array) -> Array:
        return weights[LOG_STD]

    def mode(self, output: Array) -> Array:
        return self._action(output[:, : self.n_continuous], output[:, self.n_continuous :])

    def sample(self, weights: Weights, output: Array, noise: Noise) -> Array:
        if not self.n_continuous:
            return self._action(None, output + noise.gumbel)
        drawn = output[:, : self.n_continuous] + self._deviation(weights, output, noise.normal)
        if not self._groups:
            return drawn
        return self._action(drawn, output[:, self.n_continuous :] + noise.gumbel)

    def log_prob(self, weights: Weights, output: Array, action: Array) -> Array:
        xp, column = output.__array_namespace__(), self.n_continuous
        total: Array = self._density(weights, output, action[:, :column]) if column else 0.0
        for logits in self._grouped(output[:, column:]):
            _, elements, choices = logits.shape
            chosen = action[:, column : (column := column + elements), None] == xp.arange(choices)
            total += xp.sum(xp.where(chosen, _log_softmax(logits), 0.0), axis=(1, 2))
        return total

    def preferences(self, output: Array) -> list[Array]:
        xp = output.__array_namespace__()
        parts = [clip(self._mean(output), -1.0, 1.0)] if self.n_continuous else []
        for logits in self._grouped(output[:, self.n_continuous :]):
            odds = xp.exp(clip(logits, -80.0, 80.0))
            parts.append(
                (odds / odds.mean(axis=2, keepdims=True)).reshape(len(odds), -1) / odds.shape[2]
            )
        return parts

    def entropy(self, weights: Weights, output: Array) -> Array:
        xp = output.__array_namespace__()
        total = xp.zeros(len(output), output.dtype)
        if self.n_continuous:
            total += xp.sum(self.log_std(weights, output) + 0.5 + _LOG_SQRT_2PI, axis=-1)
        for log_prob in map(_log_softmax, self._grouped(output[:, self.n_continuous :])):
            total -= xp.sum(xp.exp(log_prob) * log_prob, axis=(1, 2))
        return total

    def parameters(self, weights: Weights, output: Array) -> dict[str, Array]:
        groups = self._grouped(output[:, self.n_continuous :])
        each = [np.exp(_log_softmax(logits)).reshape(len(output), -1) for logits in groups]
        discrete = {"probabilities": np.concatenate(each, axis=1)} if each else {}
        return super().parameters(weights, output) | discrete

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


@dataclasses.dataclass(frozen=True)
class SquashedGaussian(Gaussian):
    """tanh of a Gaussian. The output is the means, then the logs of the standard deviations."""

    kind = "squashed_gaussian"
    clip_mean: float = 2.0
    """With state-dependent noise, the limit of the mean. Beyond, tanh leaves no gradient."""

    @property
    def _n_outputs(self) -> int:
        return self.n_continuous * (1 if self.use_sde else 2)

    def _head(self, weights: Weights, x: Any) -> Array:
        head = self.network.head
        if not self.use_sde:
            return head(weights, x)
        latent = head.latent(weights, x)
        mean = clip(head.output(weights, latent), -self.clip_mean, self.clip_mean)
        return mean, latent  # Joined, their gradient would be pads that cost more than the rest.

    def _plain_log_std(self, weights: Weights, output: Array) -> Array:
        return clip(self._rest(output), -20.0, 2.0)

    def mode(self, output: Array) -> Array:
        mean = self._mean(output)
        return mean.__array_namespace__().tanh(mean)

    def sample(self, weights: Weights, output: Array, noise: Noise) -> Array:
        mean = self._mean(output)
        return mean.__array_namespace__().tanh(
            mean + self._deviation(weights, output, noise.normal)
        )

    def sample_log_prob(self, weights: Weights, output: Array, noise: Noise) -> Array:
        log_std, normal = self.log_std(weights, output), noise.normal
        if self.use_sde:
            normal = self._deviation(weights, output, normal) / normal.__array_namespace__().exp(
                log_std
            )
        squashing = _log_slope(self.sample(weights, output, noise))
        return _gaussian_log_prob(normal, log_std) - squashing

    def log_prob(self, weights: Weights, output: Array, action: Array) -> Array:
        unsquashed = action.__array_namespace__().atanh(clip(action, -0.9999999, 0.9999999))
        return self._density(weights, output, unsquashed) - _log_slope(action)


def _gaussian_log_prob(normal: Array, log_std: Array) -> Array:
    return (-0.5 * normal**2 - log_std - _LOG_SQRT_2PI).sum(axis=1)


def _log_slope(squashed: Array) -> Array:
    """Of tanh, summed over the elements."""
    return squashed.__array_namespace__().log(1 - squashed**2 + 1e-6).sum(axis=1)


def _log_softmax(logits: Array) -> Array:
    xp = logits.__array_namespace__()
    if xp is not np:
        from jax.nn import log_softmax  # It spares the gradient a pass through the maximum.

        return log_softmax(logits)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def _without_gradient(array: Array) -> Array:
    if not is_jax(array):
        return array
    from jax.lax import stop_gradient

    return stop_gradient(array)
