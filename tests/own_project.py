"""An env, wrappers and functions such as a user's project has. `tests/data/config_1` names them."""

from pathlib import Path

import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, ends, plan, table):
        assert type(ends) is tuple and isinstance(plan, Path) and table == "train.csv"
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place, self.steps = self.place + 2 * int(action) - 1, self.steps + 1
        reward, ended = float(self.place == self.ends[1]), self.place in self.ends
        return np.float32([self.place]), reward, ended, self.steps == 20, {}


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def limited(env, steps):
    return gymnasium.wrappers.TimeLimit(env, steps)


def direction(observation, action):
    return "LR"[action]


def prepare():
    pass
