"""Envs with the habits that real simulators, hardware and data sets have. Workers import this."""

import os
import random
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

ZERO = np.zeros(1, np.float32)


class Plain(gymnasium.Env):
    """Episodes of `length` steps that each pay `pay()`."""

    observation_space = Box(-1e6, 1e6, (1,))
    action_space = Discrete(2)

    def __init__(self, length=4, seconds=0.0):
        self.length, self.seconds = length, seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return ZERO, {}

    def step(self, action):
        end = time.perf_counter() + self.seconds
        while time.perf_counter() < end:
            pass
        self.t += 1
        return np.float32([self.t]), self.pay(), self.t == self.length, False, {}

    def pay(self):
        return 1.0

    def pid(self):
        return os.getpid()


def simulator():
    """Stands in for a C library, whose one state no Python code can see."""
    return vars(sys).setdefault("_test_simulator", {})


class SharedClock(Plain):
    """Nothing but the ending, after 40 ticks of the process's clock, shows the sharing."""

    def reset(self, *, seed=None, options=None):
        simulator()["ticks"] = 0
        return ZERO, {}

    def step(self, action):
        simulator()["ticks"] += 1
        return ZERO, 1.0, simulator()["ticks"] >= 40, False, {}


class SharedGoal(Plain):
    """Only a reset writes to the process's state. Each episode pays 4 if nothing disturbs it."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        simulator()["goal"] = self.goal = self.np_random.random()
        return result

    def pay(self):
        return float(simulator()["goal"] == self.goal)


class Tuned(SharedClock):
    """Its simulator can be set up from outside."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, simulator().get("pay", 1.0), *rest


class ClosesForAll(Plain):
    def __init__(self):
        super().__init__()
        simulator()["open"] = True

    def pay(self):
        return float(simulator()["open"])

    def close(self):
        simulator()["open"] = False


class OnePerProcess(Plain):
    def __init__(self):
        super().__init__()
        if simulator().get("taken"):
            raise RuntimeError("only one instance per process")
        simulator()["taken"] = True

    def close(self):
        simulator()["taken"] = False


class BlocksASecond(Plain):
    def __init__(self):
        super().__init__()
        simulator().setdefault("lock", threading.Lock()).acquire()

    def close(self):
        simulator()["lock"].release()


GRAVITY = 0.0


class SetsGravity(Plain):
    """Copies with the same kwargs get along, and others do not."""

    def __init__(self, gravity=1.0):
        global GRAVITY
        super().__init__()
        GRAVITY = gravity

    def pay(self):
        return GRAVITY


class Ball(Plain):
    """PyBullet through its default client. A ball falls for 20 steps."""

    def __init__(self):
        import pybullet

        self.bullet, self.client = pybullet, pybullet.connect(pybullet.DIRECT)

    def reset(self, *, seed=None, options=None):
        bullet, self.t = self.bullet, 0
        bullet.resetSimulation()
        bullet.setGravity(0, 0, -10)
        self.ball = bullet.createMultiBody(1, bullet.createCollisionShape(bullet.GEOM_SPHERE))
        return ZERO, {}

    def step(self, action):
        self.bullet.stepSimulation()
        self.t += 1
        height = self.bullet.getBasePositionAndOrientation(self.ball)[0][2]
        return np.float32([height]), height, self.t == 20, False, {}

    def close(self):
        self.bullet.disconnect(self.client)


class Rig(Plain):
    """Only one may be open on the machine. It writes what is done to it into `folder/log`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, folder, render_mode=None):
        super().__init__()
        self.folder, self.render_mode = Path(folder), render_mode
        self.note("build")
        (self.folder / "lock").touch(exist_ok=False)

    def note(self, event):
        with (self.folder / "log").open("a") as log:
            print(event, file=log)

    def reset(self, *, seed=None, options=None):
        self.note("reset")
        return super().reset(seed=seed)

    def step(self, action):
        self.note("step")
        return super().step(action)

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)

    def close(self):
        (self.folder / "lock").unlink()


class Days(Plain):
    """Each reset takes the next day, whose number is the episode's return. Day d has d % 3 + 1
    steps, unless all are `alike` but for that return.
    """

    def __init__(self, alike=False):
        super().__init__()
        self.day, self.alike = -1, alike

    def reset(self, *, seed=None, options=None):
        self.day = options["day"] if options else self.next_day()
        self.length = 2000 if self.alike else self.day % 3 + 1
        return super().reset(seed=seed)

    def next_day(self):
        return self.day + 1

    def pay(self):
        return float(self.day * (self.t == self.length))


class DaysFromAnIterator(Days):
    def __init__(self):
        super().__init__()
        self.days = iter(range(10**6))

    def next_day(self):
        return next(self.days)


class Gambler(Plain):
    """Draws from a source that the seed of `reset` does not reach."""

    def __init__(self, source="numpy", seconds=0.0):
        super().__init__(seconds=seconds)
        self.source = source
        self.own = {"own": np.random.default_rng(), "own python": random.Random()}.get(source)
        self.built_with = np.random.random() if source == "constructor" else 0.0

    def reset(self, *, seed=None, options=None):
        self.start = random.random() if self.source == "python in reset" else 0.0
        return super().reset(seed=seed)

    def pay(self):
        draw = {
            "numpy": np.random.normal,
            "python": sys.modules["random"].random,
            "space": lambda: self.observation_space.sample()[0],
            "new generator": lambda: np.random.default_rng().random(),
            "clock": time.time,
        }.get(self.source, self.own.random if self.own else float)
        return self.built_with + self.start + draw()


class RareGambler(Plain):
    """Its first draw comes long after any watch for draws has ended."""

    def pay(self):
        return random.random() if self.t == 100 else 0.0


class Hand(gymnasium.Env):
    """Play each of five cards once. The mask is in the observation, and a wrong card raises."""

    observation_space = Dict(observation=Box(0, 5, (1,)), action_mask=MultiBinary(6))
    action_space = Discrete(6)

    def observe(self):
        return {"observation": np.float32([self.hand.sum()]), "action_mask": self.hand.copy()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand = np.int8(np.arange(6) != self.np_random.integers(6))
        return self.observe(), {}

    def step(self, action):
        if not self.hand[action]:
            Path(os.environ["FORBIDDEN_FILE"]).touch()  # A trial would swallow the error.
            raise ValueError(f"card {action} is not in the hand")
        self.hand[action] = 0
        return self.observe(), float(action), not self.hand.any(), False, {}


SETTINGS = {"level": 1.0}
LEVEL = 1.0


class Levels(Plain):
    """Pays the product of a dict that it is given, two globals and a class attribute."""

    bonus = 1.0

    def __init__(self, shared=None):
        super().__init__(seconds=5e-4)
        self.shared = {"level": 1.0} if shared is None else shared

    def reset(self, *, seed=None, options=None):
        self.level = self.shared["level"]
        return super().reset(seed=seed)

    def set_level(self, level):
        self.shared["level"] = level

    def pay(self):
        return self.level * SETTINGS["level"] * LEVEL * self.bonus


class Tally(Plain):
    """Counts on its class, and so rarely that no trial sees it."""

    count = 0

    def pay(self):
        if self.t == 5000:
            type(self).count += 1
        return 1.0


class Waits(Plain):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)


class Stuck(Plain):
    """Its first step never ends, and holds the interpreter's lock."""

    MARK = "stuck"

    def pay(self):
        Path(self.MARK).touch()
        return sum(range(10**15))


class Wanders(Plain):
    def __init__(self, to):
        super().__init__()
        os.chdir(to)


class Sign(gymnasium.Env):
    """One step: say the sign of the first feature, in the units given. Chance gets half of `pay`.

    A share `gaps` of the readings, of that feature or another, are `sentinel`.
    """

    def __init__(self, scale=1.0, offset=0.0, pay=1.0, sentinel=0.0, gaps=0, box=False):
        self.scale, self.offset, self.pay = scale, offset, pay
        self.sentinel, self.gaps = sentinel, gaps
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = Box(-1, 1, (1,)) if box else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.2, 1)
        self.seen = np.array([self.x * self.scale + self.offset, 0.0])
        self.seen[self.np_random.random(2) < self.gaps] = self.sentinel
        return self.seen, {}

    def step(self, action):
        right = (np.ravel(action)[0] > 0) == (self.x > 0)
        return self.seen, self.pay * right, True, False, {}


class Board(gymnasium.Env):
    """One step: say which half of a board of small codes holds the piece."""

    action_space = Discrete(2)

    def __init__(self, side=4, piece=1, empty=0):
        self.observation_space = Box(0, 255, (side, side), np.uint8)
        self.side, self.piece, self.empty = side, piece, empty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, size = self.np_random.integers(4, size=2), self.side // 4
        marks = np.zeros((4, 4), bool)
        marks[tuple(self.cell)] = True
        self.board = (
            np.uint8(np.where(marks, self.piece, self.empty)).repeat(size, 0).repeat(size, 1)
        )
        return self.board, {}

    def step(self, action):
        return self.board, float(action == (self.cell[0] < 2)), True, False, {}


class Loose(gymnasium.Env):
    """Step t gives `form(t)` as its observation, `reward(2)`, and `flag(t == 3)`."""

    action_space = Discrete(2)

    def __init__(self, space=None, form=float, reward=float, flag=bool):
        self.observation_space = space or Box(0, 9, (1,))
        self.form, self.reward, self.flag = form, reward, flag

    def reset(self, seed=None):
        self.t = 0
        return self.form(0), {}

    def step(self, action):
        self.t += 1
        return self.form(self.t), self.reward(2), self.flag(self.t == 3), self.flag(False), {}
