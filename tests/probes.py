"""Small envs whose right answers are known. Workers import this module, so it avoids JAX."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

ROOT = Path(__file__).parents[1]


def run_python(*arguments, cwd=ROOT, check=True):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not (check and done.returncode), done.stderr
    return done


class Constant(gymnasium.Env):
    """One state and a reward of 1, with flags raised every `length` steps."""

    observation_space = Box(-1, 1, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, length=5, terminated=False, truncated=True):
        self.length, self.flags = length, (terminated, truncated)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.t += 1
        flags = self.flags if self.t == self.length else (False, False)
        return np.ones(1, np.float32), 1.0, *flags, {}


class Counter(gymnasium.Env):
    """Step k gives the observation k + 0.01 and the reward `reward`, or else 0.1 k.

    As real envs do, it reuses its array and its info dict.
    """

    observation_space = Box(0, 1e6, (1,), np.float64)
    action_space = Box(-1, 1, (1,))

    def __init__(self, length=3, reward=None, truncate=False):
        self.length, self.reward, self.truncate = length, reward, truncate
        self.array, self.info = np.zeros(1), {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.k = 0
        return self.observe()

    def observe(self):
        self.array[0] = self.k + 0.01
        self.info.update(k=self.k, array=self.array)
        return self.array, self.info

    def step(self, action):
        self.k += 1
        self.kept_action = action
        array, info = self.observe()
        reward, ended = self.reward or 0.1 * self.k, self.k == self.length
        return array, reward, ended and not self.truncate, ended and self.truncate, info


class Sampled(gymnasium.Env):
    """Random observations of any space. It refuses an action that is not exactly of its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {"start": self.np_random.random()}

    def step(self, action):
        assert_exactly_in(action, self.action_space)
        total = float(gymnasium.spaces.flatten(self.action_space, action).astype(float).sum())
        draw = self.np_random.random()
        info = {"total": total, "deep": {"draw": np.full(2, draw)}} if draw > 0.3 else {}
        return self.observe(), np.tanh(total), draw < 0.1, draw > 0.85, info


def assert_exactly_in(value, space):
    if isinstance(space, Dict):
        assert value.keys() == space.keys()
        for key in space:
            assert_exactly_in(value[key], space[key])
    elif isinstance(space, Tuple):
        assert isinstance(value, tuple)
        for item, subspace in zip(value, space, strict=True):
            assert_exactly_in(item, subspace)
    else:
        assert (value.dtype, value.shape) == (space.dtype, space.shape), (value, space)
        assert np.asarray(value) in space, (value, space)


def every_observation():
    return Dict(
        last=Box(0, 255, (6, 5, 3), np.uint8),
        first=Box(0, 255, (3, 6, 5), np.uint8),
        nested=Tuple([Box(-1, 1, (2, 2), np.float64), Dict(cell=Discrete(4, start=-2))]),
        counts=MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-1, 5]]),
        flags=MultiBinary((2, 3)),
        scalar=Box(-5, 5, ()),
        whole=Box(-3, 3, (2,), np.int64),
    )


def every_action():
    return Dict(
        gear=Discrete(3, start=-1),
        nested=Tuple([Box(100, 200, (2, 1)), MultiBinary((2, 2))]),
        pedal=Box(-0.1, 0.1, (1,), np.float64),
        switches=MultiDiscrete([[2, 3], [3, 4]], start=[[1, 1], [0, -2]]),
        whole=Box(0, 9, (1,), np.int32),
    )


def continuous_actions():
    return Dict(arm=Box(100, 200, (2, 1)), pedal=Tuple([Box(-0.1, 0.1, (1,), np.float64)]))


class Target(gymnasium.Env):
    """One-step episodes. The best action is the observation's distance from `centre`."""

    def __init__(self, centre=0.0, low=-1.0, high=1.0):
        self.centre = centre
        self.observation_space = Box(centre - 1, centre + 1, (1,))
        self.action_space = Box(low, high, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-0.7, 0.7)
        return np.float32([self.centre + self.goal]), {}

    def step(self, action):
        low, high = self.action_space.low[0], self.action_space.high[0]
        assert low <= action[0] <= high
        miss = abs(2 * (action[0] - low) / (high - low) - 1 - self.goal)
        return np.float32([self.centre]), -float(miss), True, False, {"is_success": miss < 0.2}


class Faulty(Constant):
    """Fails at its third step, in the way that its attribute `fault` names."""

    def __init__(self, fault=None):
        super().__init__(length=100)
        self.fault = fault

    def step(self, action):
        observation, reward, *rest = super().step(action)
        match self.fault if self.t == 3 else None:
            case "raise":
                raise ZeroDivisionError("the simulator broke")
            case "sys.exit":
                sys.exit(7)
            case "os._exit":
                os._exit(7)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(1000)
            case "nan observation":
                observation[0] = np.nan
            case "inf final observation":
                return np.float32([np.inf]), reward, True, False, {}
            case "inf reward":
                reward = np.inf
            case "array reward":
                reward = np.ones(2)
            case "long observation":
                observation = np.zeros(2)
            case "four values":
                return observation, reward, False, {}
        return observation, reward, *rest

    def close(self):
        if self.fault == "hang on close":
            time.sleep(1000)


class Configured(Constant):
    """Keeps its kwargs, and changes them as careless envs do."""

    def __init__(self, physics=None):
        super().__init__()
        self.physics = physics
        self.pid = os.getpid()
        self.initialized = os.environ.get("PROBE_INITIALIZED")
        if physics:
            physics["built"] = physics.get("built", 0) + 1

    def imported(self, module):
        return module in sys.modules


def initialize():
    os.environ["PROBE_INITIALIZED"] = str(os.getpid())


class Slow(Constant):
    """Worth a worker. It pays a number that an installed module holds."""

    def step(self, action):
        time.sleep(0.001)
        observation, _, *rest = super().step(action)
        return observation, math.tau, *rest


class Film(gymnasium.Env):
    """Step k shows a picture of grey level k, for five steps."""

    observation_space = Box(0, 255, (2, 2), np.uint8)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.k = 0
        return np.zeros((2, 2), np.uint8), {}

    def step(self, action):
        self.k += 1
        return np.full((2, 2), self.k, np.uint8), 0.0, False, self.k == 5, {}


class Bits(gymnasium.Env):
    """Flip one bit at a time, to match a random goal. A match ends the episode."""

    def __init__(self, size=8, limit=None):
        bits, self.size, self.limit = MultiBinary(size), size, limit or size
        self.observation_space = Dict(observation=bits, achieved_goal=bits, desired_goal=bits)
        self.action_space = Discrete(size)

    def observe(self):
        return {"observation": self.bits, "achieved_goal": self.bits, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, (self.bits, self.goal) = (
            0,
            self.np_random.integers(2, size=(2, self.size), dtype=np.int8),
        )
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        self.bits[action] ^= 1
        done = (self.bits == self.goal).all()
        return self.observe(), done - 1.0, done, self.t == self.limit, {"is_success": done}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(axis=-1) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())  # As in many envs, this takes no batch.


class Doors(gymnasium.Env):
    """Door k pays k, but two of the four are locked at each step. Trying one is an error."""

    observation_space = Box(0, 1, (1,))
    action_space = Discrete(4)

    def __init__(self, method=False):
        self.method = method
        if method:
            self.action_masks = lambda: self.open

    def observe(self):
        self.open = np.array(
            [[1, 1, 0, 0], [0, 1, 0, 1]][side := self.np_random.integers(2)], np.int8
        )
        return np.float32([side]), {} if self.method else {"action_mask": self.open}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        assert self.open[action], "locked"
        self.t += 1
        observation, info = self.observe()
        return observation, float(action), False, self.t == 3, info


class Recall(gymnasium.Env):
    """Shows a cue, then nothing for three steps, and pays 1 if the last action repeats the cue."""

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, self.np_random.integers(2)
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.t += 1
        return np.float32([0]), float(self.t == 4 and action == self.cue), self.t == 4, False, {}


class Paying(Constant):
    """One-step episodes that pay `pay`, or 9 on a `lucky` seed.

    The first step that finds the file `fatal` removes it and kills its process, unless that is
    the one that is `spared`.
    """

    def __init__(self, pay=0.0, lucky=(), fatal=None, spared=None):
        super().__init__(length=1)
        self.pay, self.lucky = pay, lucky
        self.fatal = None if os.getpid() == spared else fatal

    def reset(self, *, seed=None, options=None):
        self.reward = 9 if seed in self.lucky else self.pay
        return super().reset(seed=seed)

    def step(self, action):
        with contextlib.suppress(TypeError, FileNotFoundError):
            Path(self.fatal).unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        observation, _, *rest = super().step(action)
        return observation, self.reward, *rest
