"""The wrappers that RL Zoo's settings name. Its own cannot be imported without torch."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces, wrappers

from canter.envs.wrappers import (
    Env,
    ResetResult,
    StepResult,
    TimeFeature,
    Wrapper,
    time_limit,
    transform_images,
)
from canter.errors import ConfigError

VELOCITIES = {
    "CartPole-v1": [1, 3],
    "MountainCar-v0": [1],
    "MountainCarContinuous-v0": [1],
    "Pendulum-v1": [2],
    "LunarLander-v3": [2, 3, 5],
    "LunarLanderContinuous-v3": [2, 3, 5],
}


def MaskVelocityWrapper(env: Env) -> Env:
    name, space = getattr(env.unwrapped.spec, "id", None), env.observation_space
    if name not in VELOCITIES:
        raise ConfigError(f"MaskVelocityWrapper knows {', '.join(VELOCITIES)}, and not {name}.")
    kept = np.ones(space.shape or (), space.dtype)
    kept[VELOCITIES[name]] = 0
    return wrappers.TransformObservation(env, lambda observation: observation * kept, space)


def YAMLCompatResizeObservation(env: Env, shape: Sequence[int]) -> Env:
    return transform_images(env, grayscale=False, size=(shape[0], shape[1]))


def TimeFeatureWrapper(env: Env, max_steps: int = 1000) -> Env:
    return TimeFeature(env, time_limit(env) or max_steps)


class FrameSkip(Wrapper):
    """Holds each action for `skip` steps, and adds up their rewards."""

    def __init__(self, env: Env, skip: int = 4) -> None:
        super().__init__(env)
        self._skip = skip

    def step(self, action: Any) -> StepResult:
        results = [self.env.step(action)]
        while len(results) < self._skip and not any(results[-1][2:4]):
            results.append(self.env.step(action))
        return results[-1][0], sum(float(each[1]) for each in results), *results[-1][2:]


class ActionNoiseWrapper(Wrapper):
    def __init__(self, env: Env, noise_std: float = 0.1) -> None:
        super().__init__(env)
        self._std = noise_std

    def step(self, action: Any) -> StepResult:
        space: Any = self.action_space
        noisy = self.np_random.normal(action, self._std).astype(space.dtype)
        return self.env.step(noisy.clip(space.low, space.high))


class _PerEpisode(Wrapper):
    def _begin(self) -> None: ...

    def reset(self, **kwargs: Any) -> ResetResult:
        self._begin()
        return self.env.reset(**kwargs)


class ActionSmoothingWrapper(_PerEpisode):
    """The env gets an exponential average of the actions."""

    def __init__(self, env: Env, smoothing_coef: float = 0.0) -> None:
        super().__init__(env)
        self._share = 1 - smoothing_coef

    def _begin(self) -> None:
        self._average = 0.0

    def step(self, action: Any) -> StepResult:
        self._average = self._average + self._share * (action - self._average)
        return self.env.step(self._average)


class DelayedRewardWrapper(_PerEpisode):
    """Pays what is owed every `delay` steps, and at the end."""

    def __init__(self, env: Env, delay: int = 10) -> None:
        super().__init__(env)
        self._delay = delay

    def _begin(self) -> None:
        self._owed: list[float] = []

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._owed.append(float(reward))
        paid = 0.0
        if terminated or truncated or len(self._owed) == self._delay:
            paid, self._owed = sum(self._owed), []
        return observation, paid, terminated, truncated, info


class TruncatedOnSuccessWrapper(_PerEpisode):
    """Cuts an episode short after `n_successes` in a row."""

    def __init__(self, env: Env, reward_offset: float = 0.0, n_successes: int = 1) -> None:
        super().__init__(env)
        self._offset, self._needed = reward_offset, n_successes

    def _begin(self) -> None:
        self._streak = 0

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._streak = (self._streak + 1) * bool(info.get("is_success"))
        truncated = truncated or self._streak >= self._needed
        return observation, float(reward) + self._offset, terminated, truncated, info

    def compute_reward(self, *arguments: Any) -> Any:
        return self.env.get_wrapper_attr("compute_reward")(*arguments) + self._offset


class HistoryWrapper(Wrapper):
    """The last `horizon` observations and then the last actions, with zeros before the first.

    Of a Dict, the entry `observation` is the one that is replaced.
    """

    def __init__(self, env: Env, horizon: int = 2) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        self._nested, self._horizon = isinstance(space, spaces.Dict), horizon
        self._parts: Any
        self._parts = seen, _ = space["observation"] if self._nested else space, env.action_space
        if not all(isinstance(x, spaces.Box) and len(x.shape) == 1 for x in self._parts):
            raise ConfigError(
                f"a history takes vectors of observations and actions, not {self._parts}."
            )
        low, high = (
            np.concatenate(
                [np.tile(getattr(x, side), horizon) for x in self._parts], dtype=seen.dtype
            )
            for side in ("low", "high")
        )
        box = spaces.Box(low, high, dtype=seen.dtype)
        self.observation_space = spaces.Dict({**space, "observation": box}) if self._nested else box

    def reset(self, **kwargs: Any) -> ResetResult:
        self._seen, self._acted = (
            collections.deque([np.zeros(x.shape)] * self._horizon, self._horizon)
            for x in self._parts
        )
        observation, info = self.env.reset(**kwargs)
        return self._extended(observation), info

    def step(self, action: Any) -> StepResult:
        self._acted.append(np.array(action))
        observation, *rest = self.env.step(action)
        return self._extended(observation), *rest  # type: ignore[return-value]

    def _extended(self, observation: Any) -> Any:
        self._seen.append(np.array(observation["observation"] if self._nested else observation))
        history = np.concatenate([*self._seen, *self._acted], dtype=self._parts[0].dtype)
        return {**observation, "observation": history} if self._nested else history


HistoryWrapperObsDict = HistoryWrapper
