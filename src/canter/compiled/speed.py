"""How fast a compiled env steps."""

import time
from typing import Any

import jax
from gymnasium.vector.utils import batch_space

from canter.compiled.protocol import CompiledEnv

_STEPS = 1000


def steps_per_second(env: CompiledEnv, n_envs: int) -> float:
    """Under random actions and without resets."""

    def step(state: Any, drawn: Any) -> tuple[Any, Any]:
        state, reward, _ = env.step(state, *drawn)
        return state, (env.observe(state), reward)

    def episode(key: Any, actions: Any) -> Any:
        return jax.lax.scan(step, env.reset(key), (actions, jax.random.split(key, _STEPS)))

    space = batch_space(env.action_space, _STEPS)
    actions = jax.tree.map(lambda x: x[None].repeat(n_envs, axis=0), space.sample())
    run, keys = jax.jit(jax.vmap(episode)), jax.random.split(jax.random.key(0), n_envs)
    jax.block_until_ready(run(keys, actions))
    start = time.perf_counter()
    jax.block_until_ready(run(keys, actions))
    return _STEPS * n_envs / (time.perf_counter() - start)
