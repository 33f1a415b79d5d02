"""Vector envs whose observations are changed as SB3's wrappers change them."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from canter.arrays import Leaves, clip
from canter.envs.vector.interface import Envs, EnvsWrapper, Step
from canter.envs.vector.member import Start
from canter.errors import ConfigError
from canter.sb3.statistics import Statistics
from canter.spaces import is_image


class Mapped(EnvsWrapper):
    def __init__(self, envs: Envs, leaves: Sequence[Any]) -> None:
        super().__init__(envs, envs.observation_layout.with_leaves(leaves))
        self.traits = self.traits._replace(frame_stack=1)

    @abc.abstractmethod
    def _first(self, observation: Leaves) -> Leaves: ...

    @abc.abstractmethod
    def _next(self, step: Step) -> Step: ...

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, infos = self._envs.reset(seed=seed, options=options)
        layout = self.observation_layout
        return layout.join(self._first(layout.split(observation))), infos

    def _begin(self, starts: Sequence[Start]) -> tuple[Leaves, dict[str, Any]]:
        observation, infos = self._envs.begin(starts)
        return self._first(observation), infos

    def advance(self, actions: Leaves) -> Step:
        return self._next(self._envs.advance(actions))

    def advance_with_infos(self, actions: Leaves) -> tuple[Step, dict[str, Any]]:
        step, infos = self._envs.advance_with_infos(actions)
        return self._next(step), infos


class Stacked(Mapped):
    """The last `count` observations, joined along their channels, with zeros before the first."""

    def __init__(self, envs: Envs, count: int, order: Any) -> None:
        layout, self._count = envs.observation_layout, count
        self._axes, leaves = [], []
        for path, leaf in zip(layout.paths, layout.leaves, strict=True):
            if not isinstance(leaf, Box):
                raise ConfigError(f"VecFrameStack stacks Box observations, not {leaf}.")
            wanted = order.get(path[0]) if isinstance(order, dict) else order
            if wanted not in (None, "first", "last"):
                raise ConfigError(f"channels_order is 'first' or 'last', not {wanted!r}.")
            first = wanted == "first" if wanted else is_image(leaf) and np.argmin(leaf.shape) == 0
            self._axes.append(axis := -len(leaf.shape) if first else -1)
            low, high = (np.concatenate([x] * count, axis) for x in (leaf.low, leaf.high))
            leaves.append(Box(low, high, dtype=low.dtype.type))
        super().__init__(envs, leaves)
        images = [(x, axis) for x, axis in zip(leaves, self._axes, strict=True) if is_image(x)]
        if all(axis == -len(x.shape) for x, axis in images):
            self.traits = self.traits._replace(frame_stack=count)

    def _first(self, observation: Leaves) -> Leaves:
        self._stacks = tuple(map(self._alone, observation, self._axes))
        return tuple(map(np.copy, self._stacks))

    def _alone(self, frames: np.ndarray, axis: int) -> np.ndarray:
        return np.concatenate([*[np.zeros_like(frames)] * (self._count - 1), frames], axis)

    def _next(self, step: Step) -> Step:
        successor = tuple(
            np.concatenate([np.split(stack, [frames.shape[axis]], axis)[1], frames], axis)
            for stack, frames, axis in zip(self._stacks, step.successor, self._axes, strict=True)
        )
        self._stacks = observation = tuple(map(np.copy, successor))
        if (ended := step.restarted).any():
            for stack, frames, axis in zip(observation, step.observation, self._axes, strict=True):
                stack[ended] = self._alone(frames[ended], axis)
        return step._replace(observation=tuple(map(np.copy, observation)), successor=successor)


class Standardized(Mapped):
    """By statistics that SB3 gathered, which stay as they are."""

    def __init__(self, envs: Envs, statistics: Statistics) -> None:
        layout, self._limit = envs.observation_layout, statistics.clip
        self._moments = statistics.by_leaf(layout)
        leaves = [
            Box(-np.inf, np.inf, leaf.shape) if index in self._moments else leaf
            for index, leaf in enumerate(layout.leaves)
        ]
        super().__init__(envs, leaves)

    def _first(self, observation: Leaves) -> Leaves:
        leaves = list(observation)
        for index, (mean, scale) in self._moments.items():
            leaves[index] = np.float32(
                clip((leaves[index] - mean) * scale, -self._limit, self._limit)
            )
        return tuple(leaves)

    def _next(self, step: Step) -> Step:
        observation, successor = self._first(step.observation), self._first(step.successor)
        return step._replace(observation=observation, successor=successor)

    def standardize(self, observation: Any) -> Any:
        layout = self.observation_layout
        return layout.join(self._first(layout.split(observation)))
