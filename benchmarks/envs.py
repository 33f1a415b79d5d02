"""Envs that stand for kinds of workload."""

import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Camera(gymnasium.Wrapper):
    """CartPole, seen as an 84 x 84 colour image."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.observation_space = Box(0, 255, (84, 84, 3), np.uint8)

    def reset(self, **kwargs: Any) -> Any:
        state, info = self.env.reset(**kwargs)
        return self.observe(state), info

    def step(self, action: Any) -> Any:
        state, *rest = self.env.step(action)
        return self.observe(state), *rest

    def observe(self, state: np.ndarray) -> Any:
        image = np.zeros((84, 84, 3), np.uint8)
        image[60:64, int(42 + 8 * state[0])] = image[20:60, int(42 + 80 * state[2])] = 255
        return image


class Sensors(Camera):
    """CartPole, seen as a Dict of four entries."""

    def __init__(self) -> None:
        super().__init__()
        pair = Box(-np.inf, np.inf, (2,), np.float32)
        small = Box(0, 255, (16, 16), np.uint8)
        self.observation_space = Dict(cart=pair, pole=pair, side=Discrete(2), map=small)

    def observe(self, state: np.ndarray) -> Any:
        view = np.zeros((16, 16), np.uint8)
        return {"cart": state[:2], "pole": state[2:], "side": int(state[0] > 0), "map": view}


class Gauges(Sensors):
    """The same without the picture."""

    def __init__(self) -> None:
        super().__init__()
        del self.observation_space.spaces["map"]

    def observe(self, state: np.ndarray) -> Any:
        return {"cart": state[:2], "pole": state[2:], "side": int(state[0] > 0)}


class Uneven(gymnasium.Wrapper):
    """CartPole, with a step that computes for anything from 0.1 to 1 ms."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        until = time.thread_time() + self.np_random.uniform(1e-4, 1e-3)
        while time.thread_time() < until:
            pass
        return self.env.step(action)


class NoVelocity(gymnasium.ObservationWrapper):
    """CartPole with its two velocities hidden, which takes memory to solve."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def observation(self, state: np.ndarray) -> np.ndarray:
        return state * np.float32([1, 0, 1, 0])


class Catch(gymnasium.Env):
    """A ball falls through a 24 x 24 picture. Catching it pays 1, and missing it -1."""

    observation_space = Box(0, 255, (24, 24, 1), np.uint8)
    action_space = Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.row, (self.ball, self.paddle) = 0, self.np_random.integers(8, size=2)
        return self.picture(), {}

    def step(self, action: int) -> Any:
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action - 1, 0), 7)
        over, caught = self.row == 7, abs(self.ball - self.paddle) <= 1
        return self.picture(), over * (2.0 * caught - 1), over, False, {}

    def picture(self) -> np.ndarray:
        cells = np.zeros((8, 8, 1), np.uint8)
        cells[self.row, self.ball] = cells[7, max(self.paddle - 1, 0) : self.paddle + 2] = 255
        return cells.repeat(3, axis=0).repeat(3, axis=1)


def as_floats(env: gymnasium.Env) -> gymnasium.Env:
    """Pixels as plain numbers, which `normalize` standardises. That takes away the background."""
    return gymnasium.wrappers.DtypeObservation(env, np.float32)
