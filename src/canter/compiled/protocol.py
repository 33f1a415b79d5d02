"""What an env written in JAX provides."""

import abc
import dataclasses
import functools
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import Space

from canter.arrays import Array, Scalar
from canter.errors import EnvError
from canter.spaces import Layout


class CompiledEnv(abc.ABC):
    """One env as three pure functions. canter batches it, resets it and keeps its time limit.

    A state is any pytree of arrays. The env itself is a constant of the compiled program: make it
    a frozen dataclass, so that it cannot change afterwards and equal envs share the program.

    It may also have `action_mask(state)`, and a goal env's `compute_reward` and
    `compute_terminated`, which take batches.
    """

    observation_space: Space[Any]
    action_space: Space[Any]
    max_episode_steps: int | None = None

    @abc.abstractmethod
    def reset(self, key: Array) -> Any:
        """The first state of an episode."""

    @abc.abstractmethod
    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Scalar, Scalar]:
        """The next state, the reward, and whether the episode has terminated."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """A value of `observation_space`."""

    def to_gymnasium(self) -> gymnasium.Env[Any, Any]:
        """The same env for Python to step, as evaluation and the other backends do."""
        env, limit = _Stepped(self), self.max_episode_steps
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


class _Stepped(gymnasium.Env[Any, Any]):
    def __init__(self, env: CompiledEnv) -> None:
        self.compiled = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._layout = Layout(env.observation_space)
        for name in ("compute_reward", "compute_terminated"):
            if hasattr(env, name):
                setattr(self, name, getattr(env, name))
        if hasattr(env, "action_mask"):
            self.action_masks = lambda: np.array(_mask(env, self.state))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, observation = _reset(self.compiled, self._key_data())
        return self._to_numpy(observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state, observation, reward, terminated = _step(
            self.compiled, self.state, action, self._key_data()
        )
        return self._to_numpy(observation), float(reward), bool(terminated), False, {}

    def _key_data(self) -> np.ndarray:
        return self.np_random.integers(2**32, size=2, dtype=np.uint32)

    def _to_numpy(self, observation: Any) -> Any:
        layout = self._layout
        leaves = map(np.array, layout.split(observation), layout.dtypes)
        return layout.join([leaf[()] for leaf in leaves])


@dataclasses.dataclass(frozen=True)
class CompiledJudge:
    """A compiled goal env's rewards and terminations, for batches of goals."""

    env: Any

    def __call__(self, achieved: Array, desired: Array) -> tuple[Array, Array | None]:
        reward = self.env.compute_reward(achieved, desired, {})
        ends = hasattr(self.env, "compute_terminated")
        terminated = self.env.compute_terminated(achieved, desired, {}) if ends else None
        if any(x is not None and np.shape(x) != achieved.shape[:1] for x in (reward, terminated)):
            raise EnvError(
                "a compiled env's compute_reward and compute_terminated must give one value for "
                "each row of a batch."
            )
        return reward, terminated


def as_key(data: Array) -> Array:
    """A JAX key from two uint32 words. On a CPU, Philox is far cheaper than JAX's default."""
    return jax.random.wrap_key_data(data, impl="philox4x32")


@functools.partial(jax.jit, static_argnums=0)
def _reset(env: CompiledEnv, key_data: Array) -> tuple[Any, Any]:
    state = env.reset(as_key(key_data))
    return state, env.observe(state)


@functools.partial(jax.jit, static_argnums=0)
def _mask(env: Any, state: Any) -> Array:
    return env.action_mask(state)


@functools.partial(jax.jit, static_argnums=0)
def _step(env: CompiledEnv, state: Any, action: Any, key_data: Array) -> tuple[Any, ...]:
    state, reward, terminated = env.step(state, action, as_key(key_data))
    return state, env.observe(state), reward, terminated
