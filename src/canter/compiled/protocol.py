"""What an env written in JAX provides."""

import abc
import dataclasses
import functools
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from canter.arrays import Array, Scalar
from canter.compiled.programs import program, require_backend
from canter.compiled.snapshot import Snapshot
from canter.errors import EnvError
from canter.spaces import ACHIEVED, DESIRED, Layout


class CompiledEnv(abc.ABC):
    """One env as three pure functions. canter batches it, resets it and keeps its time limit.

    A state is any pytree of arrays. Each agent traces the env when it is made, and later changes
    to the env reach only later agents. Envs that compute the same share their programs.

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


@dataclasses.dataclass(frozen=True)
class TracedEnv:
    """A `CompiledEnv` as it was at one moment, which is what compiled programs are made from."""

    reset: Snapshot
    step: Snapshot
    observe: Snapshot
    action_mask: Snapshot | None
    max_episode_steps: int | None

    @classmethod
    def of(cls, env: CompiledEnv) -> "TracedEnv":
        require_backend()
        key = jax.eval_shape(as_key, np.zeros(2, np.uint32))
        action = _action_example(Layout(env.action_space))
        reset = Snapshot(env.reset, key)
        state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), reset.result)
        step = Snapshot(env.step, state, action, key)
        if (wider := _promoted(state, step.result[0])) != state:  # A reset may give 0 for 0.0.
            state = wider
            reset = Snapshot(lambda key: jax.tree.map(_cast, env.reset(key), state), key)
            step = Snapshot(env.step, state, action, key)
        mask = Snapshot(env.action_mask, state) if hasattr(env, "action_mask") else None
        return cls(reset, step, Snapshot(env.observe, state), mask, env.max_episode_steps)


def _action_example(actions: Layout) -> Any:
    leaves = []
    for leaf, shape, dtype in zip(actions.leaves, actions.shapes, actions.dtypes, strict=True):
        continuous = isinstance(leaf, Box) and dtype.kind == "f"
        widest = np.result_type(dtype, np.float32) if continuous else np.dtype(int)
        leaves.append(jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(widest)))
    return actions.join(leaves)


def _promoted(first: Any, later: Any) -> Any:
    """The form of a state, with dtypes that hold both a reset's values and a step's."""
    forms = [jax.tree.map(lambda x: x.shape, state) for state in (first, later)]
    if forms[0] != forms[1]:
        raise EnvError(
            f"a compiled env's state must keep its form, but reset gives the shapes {forms[0]}, "
            f"and step gives {forms[1]}."
        )

    def promote(x: Any, y: Any) -> jax.ShapeDtypeStruct:
        return x if x.dtype == y.dtype else jax.ShapeDtypeStruct(x.shape, jnp.result_type(x, y))

    return jax.tree.map(promote, first, later)


def _cast(value: Any, example: jax.ShapeDtypeStruct) -> Array:
    return jnp.asarray(value, example.dtype)


class _Stepped(gymnasium.Env[Any, Any]):
    def __init__(self, env: CompiledEnv) -> None:
        self.compiled = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._layout, self._actions = Layout(env.observation_space), Layout(env.action_space)
        for name in ("compute_reward", "compute_terminated"):
            if hasattr(env, name):
                setattr(self, name, getattr(env, name))
        if hasattr(env, "action_mask"):
            self.action_masks = lambda: np.array(_mask(self._traced, self.state))

    @functools.cached_property
    def _traced(self) -> TracedEnv:
        return TracedEnv.of(self.compiled)

    def __getstate__(self) -> dict[str, Any]:
        """A trace cannot be pickled, so a copy makes its own."""
        return {name: value for name, value in vars(self).items() if name != "_traced"}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, observation = _reset(self._traced, self._key_data())
        return self._to_numpy(observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = self._actions.join(self._actions.split(action))  # Any mapping becomes a dict.
        self.state, observation, reward, terminated = _step(
            self._traced, self.state, action, self._key_data()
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

    of_one_row: Snapshot

    @classmethod
    def of(cls, env: Any) -> "CompiledJudge":
        def judge(achieved: Array, desired: Array) -> tuple[Array, Array | None]:
            reward = env.compute_reward(achieved, desired, {})
            ends = hasattr(env, "compute_terminated")
            return reward, env.compute_terminated(achieved, desired, {}) if ends else None

        layout = Layout(env.observation_space)
        goals = [
            jax.ShapeDtypeStruct((1, *layout.shapes[leaf]), layout.learner_dtypes[leaf])
            for leaf in (layout.paths.index((key,)) for key in (ACHIEVED, DESIRED))
        ]
        snapshot = Snapshot(judge, *goals)
        if any(x is not None and x.shape != (1,) for x in snapshot.result):
            raise EnvError(
                "a compiled env's compute_reward and compute_terminated must give one value for "
                "each row of a batch."
            )
        return cls(snapshot)

    def __call__(self, achieved: Array, desired: Array) -> tuple[Array, Array | None]:
        return jax.tree.map(jnp.ravel, jax.vmap(self.of_one_row)(achieved, desired))


def as_key(data: Array) -> Array:
    """A JAX key from two uint32 words. On a CPU, Philox is far cheaper than JAX's default."""
    return jax.random.wrap_key_data(data, impl="philox4x32")


@program(static=(0,))
def _reset(env: TracedEnv, key_data: Array) -> tuple[Any, Any]:
    state = env.reset(as_key(key_data))
    return state, env.observe(state)


@program(static=(0,))
def _mask(env: Any, state: Any) -> Array:
    return env.action_mask(state)


@program(static=(0,))
def _step(env: TracedEnv, state: Any, action: Any, key_data: Array) -> tuple[Any, ...]:
    state, reward, terminated = env.step(state, action, as_key(key_data))
    return state, env.observe(state), reward, terminated
