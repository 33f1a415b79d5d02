"""The few wrappers that Gymnasium does not have, or that it has for one kind of space only."""

import functools
from collections.abc import Callable
from typing import Any, SupportsFloat, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import (
    GrayscaleObservation,
    ResizeObservation,
    TimeLimit,
    TransformObservation,
)

from canter.envs.forms import BadOutputError, conformed, one_number
from canter.envs.registry import needs_extra
from canter.errors import ConfigError
from canter.spaces import MASK, Layout, choices, is_image, mask_in

Env: TypeAlias = gymnasium.Env[Any, Any]
Wrapper: TypeAlias = gymnasium.Wrapper[Any, Any, Any, Any]
StepResult: TypeAlias = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
ResetResult: TypeAlias = tuple[Any, dict[str, Any]]

OLD_API = (
    "This is the old Gym API. Make `reset(self, *, seed=None, options=None)` return "
    "(observation, info) and `step` return (observation, reward, terminated, truncated, info) "
    "in a subclass of gymnasium.Env, or wrap the env in shimmy.GymV21CompatibilityV0."
)


class GameOver(BaseException):
    """A reset has reached a `Score` that was told to let none pass."""


class Score(Wrapper):
    """Adds up raw reward, beneath every wrapper that might change it.

    A score is complete only when a reset reaches this deep, so an episode that a wrapper ends
    early, at a lost life for instance, goes on counting.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.score_so_far = 0.0
        self.completed_score: float | None = None
        self.last_step: Any = None
        self.blocks_resets = False

    def step(self, action: Any) -> StepResult:
        result = self.last_step = self.env.step(action)
        try:
            self.score_so_far += float(result[1])
        except (TypeError, ValueError):
            self.score_so_far += (reward := one_number(result[1], "reward"))
            return result[0], reward, *result[2:]
        return result

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        if self.blocks_resets:
            raise GameOver
        if self.completed_score is None:
            self.completed_score = self.score_so_far
        self.score_so_far = 0.0
        result = self.env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise BadOutputError(f"reset did not return (observation, info). {OLD_API}")
        return result


class TaskScore(Score):
    """A `Score` that a wrapper or the user has placed. It counts in place of the pipeline's."""


def score_of(env: Env) -> Score:
    scores = [layer for layer in layers(env) if isinstance(layer, Score)]
    return max(scores, key=lambda score: isinstance(score, TaskScore))


def scored(env: Env) -> Env:
    """For a wrapper that changes rewards to put beneath itself, so that scores stay raw."""
    return env if any(isinstance(layer, Score) for layer in layers(env)) else TaskScore(env)


class SeedEveryReset(Wrapper):
    """For envs that take a reset without a seed as a call to seed themselves from entropy."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._seeds = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        if seed is None:
            seed = int(self._seeds.integers(2**31))
        else:
            self._seeds = np.random.default_rng(seed)
        return self.env.reset(seed=seed, options=options)


class MaskInInfo(Wrapper):
    """Reports the result of the env's `action_masks` method as `info["action_mask"]`."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._masks = env.get_wrapper_attr("action_masks")

    @staticmethod
    def suits(env: Env) -> bool:
        return env.has_wrapper_attr("action_masks") and callable(
            env.get_wrapper_attr("action_masks")
        )

    def reset(self, **kwargs: Any) -> ResetResult:
        observation, info = self.env.reset(**kwargs)
        return observation, {**info, MASK: self._masks()}

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = info if terminated else {**info, MASK: self._masks()}
        return observation, reward, terminated, truncated, info


class ObservedMaskInInfo(Wrapper):
    """Repeats `observation["action_mask"]` in the info, for when that entry is about to be lost."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._layout = Layout(env.observation_space)
        self._choices = choices(Layout(env.action_space))

    def reset(self, **kwargs: Any) -> ResetResult:
        observation, info = self.env.reset(**kwargs)
        return observation, {MASK: self._mask(observation), **info}

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, {MASK: self._mask(observation), **info}

    def _mask(self, observation: Any) -> np.ndarray:
        return observed_mask(self._layout, observation, self._choices)


def observed_mask(layout: Layout, observation: Any, counts: list[int]) -> np.ndarray:
    """The mask in one observation."""
    leaves = [np.asarray(leaf)[None] for leaf in layout.split(observation)]
    return mask_in(layout, leaves, counts)[0]


def with_exact_shapes(env: Env) -> Env:
    """For wrappers that take an observation's shape on trust, or keep its memory."""
    layout = Layout(env.observation_space)
    return TransformObservation(env, functools.partial(conformed, layout), layout.space)


class TimeFeature(Wrapper):
    """Adds 1 - t/T, never below 0, so that the time limit is part of the state.

    It is appended to a vector, or to a goal env's `observation`. Anything else gains an entry.
    """

    def __init__(self, env: Env, limit: int) -> None:
        super().__init__(env)
        self._limit, self._elapsed = limit, 0
        self.observation_space, self._extend = _with_time(env.observation_space)

    def reset(self, **kwargs: Any) -> ResetResult:
        observation, info = self.env.reset(**kwargs)
        self._elapsed = 0
        return self._extend(observation, 1.0), info

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._elapsed += 1
        left = max(0.0, 1 - self._elapsed / self._limit)
        return self._extend(observation, left), reward, terminated, truncated, info


def _with_time(space: spaces.Space[Any]) -> tuple[spaces.Space[Any], Callable[[Any, float], Any]]:
    if isinstance(space, spaces.Box) and len(space.shape) == 1:
        dtype = np.result_type(space.dtype, np.float32)

        def append(vector: Any, left: float) -> np.ndarray:
            return np.concatenate([vector, [left]], dtype=dtype)

        return spaces.Box(append(space.low, 0), append(space.high, 1), dtype=dtype.type), append
    time = spaces.Box(0, 1, (1,), np.float32)
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([*space.spaces, time]), lambda value, left: (
            *value,
            np.array([left], np.float32),
        )
    if not isinstance(space, spaces.Dict):
        both, extend = _with_time(spaces.Dict({"observation": space}))
        return both, lambda value, left: extend({"observation": value}, left)
    inner = space.get("observation")
    if isinstance(inner, spaces.Box) and len(inner.shape) == 1:
        inner, extend = _with_time(inner)
        return spaces.Dict([*{**space.spaces, "observation": inner}.items()]), (
            lambda value, left: {**value, "observation": extend(value["observation"], left)}
        )
    if "time_left" in space.spaces:
        raise ConfigError("time_feature would replace the observation's own 'time_left'.")
    return spaces.Dict([*space.items(), ("time_left", time)]), (
        lambda value, left: {**value, "time_left": np.array([left], np.float32)}
    )


def transform_images(env: Env, *, grayscale: bool, size: tuple[int, int] | None) -> Env:
    """Apply Gymnasium's two image wrappers to every image, however nested and ordered."""
    layout = Layout(env.observation_space)
    stacks = {
        index: _image_stack(leaf, grayscale, size)
        for index, leaf in enumerate(layout.leaves)
        if is_image(leaf)
    }
    if not stacks:
        raise ConfigError(
            "grayscale and resize need an image (uint8, from 0 to 255), "
            f"but the observation is {env.observation_space}."
        )

    def transform(observation: Any) -> Any:
        leaves = list(layout.split(observation))
        for index, stack in stacks.items():
            for wrapper in stack[1:]:
                leaves[index] = wrapper.observation(leaves[index])
        return layout.join(leaves)

    leaves = [
        stacks[index][-1].observation_space if index in stacks else leaf
        for index, leaf in enumerate(layout.leaves)
    ]
    return TransformObservation(env, transform, layout.with_leaves(leaves))


def _image_stack(
    space: spaces.Space[Any], grayscale: bool, size: tuple[int, int] | None
) -> list[Any]:
    """Wrappers around an empty env, of which only the spaces and `observation` are used."""
    stack: list[Any] = [gymnasium.Env()]
    stack[0].observation_space = space

    def transpose(*axes: int) -> None:
        shape = tuple(stack[-1].observation_space.shape[axis] for axis in axes)
        image = spaces.Box(0, 255, shape, np.uint8)
        stack.append(TransformObservation(stack[-1], lambda x: x.transpose(axes), image))

    shape = space.shape or ()
    if len(shape) > 3:
        raise ConfigError(f"grayscale and resize take single images, not the shape {shape}.")
    channels_first = len(shape) == 3 and shape[0] < min(shape[1:])
    if channels_first:
        transpose(1, 2, 0)
    if grayscale and stack[-1].observation_space.shape[2:] not in ((), (1,)):
        if stack[-1].observation_space.shape[2] != 3:
            raise ConfigError(f"grayscale needs an RGB image, not the shape {shape}.")
        stack.append(GrayscaleObservation(stack[-1], keep_dim=True))
    if size:
        with needs_extra("resize", "images"):
            stack.append(ResizeObservation(stack[-1], size))
    if channels_first:
        transpose(2, 0, 1)
    return stack


def layers(env: Env) -> list[Env]:
    """The wrappers of an env from the outside in, and last the env itself."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def time_limit(env: Env) -> int | None:
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    return min(limits, default=None)
