"""Trained policies whose outputs are inputs to another."""

import zlib

from canter.arrays import Array, Leaves
from canter.networks.actors import Actor
from canter.networks.weights import Weights


class Adviser:
    """Its weights are constants of the programs that use it, so nothing can train them."""

    def __init__(self, actor: Actor, weights: Weights) -> None:
        self.actor, self.weights = actor, {name: weights[name] for name in actor.policy_shapes}
        self.size = actor.n_continuous + sum(actor.decoder.choices) + 1
        arrays = *self.weights.values(), *actor.preprocessor.offsets.values()
        self._bytes = b"".join(array.tobytes() for array in arrays)
        self.checksum = zlib.crc32(self._bytes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Adviser) and self._identity == other._identity

    def __hash__(self) -> int:
        return self.checksum

    @property
    def _identity(self) -> tuple[object, ...]:
        actor, inputs = self.actor, self.actor.preprocessor
        form = actor.kind, actor.options, actor.architecture, actor.decoder.layout
        return self._bytes, *form, inputs.masked, inputs.limit, inputs.advisers, inputs.images

    def __call__(self, observation: Leaves) -> list[Array]:
        """Its preferences, and then its value as sign(v) log(1 + |v|), since that has any size."""
        actor, inputs = self.actor, self.actor.preprocessor
        features = inputs(self.weights, observation[: len(inputs.sizes) + inputs.masked])
        output = actor(self.weights, features)[0]
        assert actor.critic
        value = actor.critic(self.weights, features, actor, output)
        xp = value.__array_namespace__()
        size = xp.log(1 + xp.maximum(value, -value))
        return [*actor.preferences(output), xp.where(value > 0, size, -size)]
