"""Equinox modules such as users write."""

import equinox as eqx
import jax
import jax.numpy as jnp
from gymnasium.spaces import flatdim


def _flat(observation):
    return jnp.concat([leaf.ravel() for leaf in jax.tree.leaves(observation)])


class Encoder(eqx.Module):
    layer: eqx.nn.Linear

    def __init__(self, space, key, width=16):
        self.layer = eqx.nn.Linear(flatdim(space), width, key=key)

    def __call__(self, observation):
        return jnp.tanh(self.layer(_flat(observation)))


class Network(eqx.Module):
    mlp: eqx.nn.MLP

    def __init__(self, space, outputs, key):
        self.mlp = eqx.nn.MLP(flatdim(space), outputs, 32, 2, key=key)

    def __call__(self, observation):
        return self.mlp(_flat(observation))
