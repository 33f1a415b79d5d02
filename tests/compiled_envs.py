"""Small envs in JAX."""

import dataclasses

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box, Dict, Discrete

from canter import CompiledEnv


@dataclasses.dataclass(frozen=True)
class Reach(CompiledEnv):
    """`probes.Bits` with six bits, whose mask forbids flipping the same one twice running."""

    observation_space = Dict(achieved_goal=Box(0, 1, (6,)), desired_goal=Box(0, 1, (6,)))
    action_space = Discrete(6)
    max_episode_steps = 6

    def reset(self, key):
        return *jax.random.bernoulli(key, shape=(2, 6)), jnp.int32(-1)

    def step(self, state, action, key):
        bits = state[0] ^ (jnp.arange(6) == action)
        reward = jnp.where(action == state[2], jnp.nan, self.compute_reward(bits, state[1], {}))
        return (bits, state[1], jnp.int32(action)), reward, reward == 0

    def observe(self, state):
        return {"achieved_goal": jnp.float32(state[0]), "desired_goal": jnp.float32(state[1])}

    def action_mask(self, state):
        return jnp.arange(6) != state[2]

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(axis=-1) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(axis=-1)
