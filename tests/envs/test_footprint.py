"""State that the program shares with its envs."""

import dataclasses
import functools
import itertools
import os

import numpy as np
import pytest

import canter
from canter.envs.footprint import Footprint
from tests import habits
from tests.habits import Levels
from tests.probes import run_python


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("canter.envs.vector.placement.usable_cores", lambda: 2)


def rewards(envs):
    envs.reset()
    return envs.step([0] * envs.num_envs)[1].tolist()


@dataclasses.dataclass
class Curriculum:
    level: float = 1.0

    def __getitem__(self, key):
        return self.level

    def __setitem__(self, key, level):
        self.level = level

    def make(self):
        return Levels(self)


@pytest.mark.parametrize(
    ("shared", "given"),
    [
        ({"level": 1.0}, lambda shared: lambda: Levels(shared)),
        ({"level": 1.0}, lambda shared: functools.partial(Levels, shared)),
        ({"level": 1.0}, lambda shared: lambda shared=shared: Levels(shared)),
        (Curriculum(), lambda shared: canter.EnvConfig(Levels, kwargs={"shared": shared})),
        (Curriculum(), lambda shared: shared.make),
    ],
    ids=["closure", "partial", "default", "kwargs", "method"],
)
def test_an_object_that_the_envs_are_handed_keeps_them_in_this_process(shared, given, caplog):
    with canter.make_vec(given(shared), 4) as envs:
        shared["level"] = 2.0
        assert (rewards(envs), envs.backend) == ([2] * 4, "serial")
    [line] = caplog.messages
    assert "runs serially, since it shares" in line


def test_workers_see_what_the_program_does_to_its_globals(monkeypatch, caplog):
    monkeypatch.setattr(habits, "LEVEL", 2.0)
    with canter.make_vec(Levels, 4) as envs:
        assert (rewards(envs), envs.backend) == ([2] * 4, "process")
        monkeypatch.setitem(habits.SETTINGS, "level", 3.0)
        assert envs.step([0] * 4)[1].tolist() == [6] * 4
        monkeypatch.setattr(Levels, "bonus", 5.0)
        monkeypatch.setattr(habits, "LEVEL", 7.0)
        assert envs.step([0] * 4)[1].tolist() == [105] * 4
    assert caplog.messages == []


SCRIPT = """
import time, canter, gymnasium, numpy as np
canter.make_vec.__globals__["Placement"].crew.__globals__["usable_cores"] = lambda: 2
PRICES, level = np.ones(100), 1

class Shop(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def __init__(self, prices):
        self.prices = prices
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        time.sleep(0.001)
        return 0, level * self.prices[0], True, False, {}

envs = canter.make_vec(lambda: Shop(PRICES), 2)
envs.reset()
level, PRICES[0] = 2, 3
print(envs.backend, envs.step([0, 0])[1])
"""


def test_workers_see_what_a_script_does_to_its_own_globals():
    assert run_python("-c", SCRIPT).stdout == "process [6. 6.]\n"


def test_an_env_that_writes_to_the_program_stays_in_it(caplog):
    with canter.make_vec(functools.partial(habits.Tally, seconds=5e-4), 4) as envs:
        assert envs.backend == "serial"
    assert "it shares tests.habits.Tally.count with this program" in caplog.text


def test_a_global_too_large_to_watch_keeps_the_envs_here(monkeypatch, caplog):
    monkeypatch.setitem(habits.SETTINGS, "table", np.zeros(10**6))
    with canter.make_vec(Levels, 4) as envs:
        assert envs.backend == "serial"
    assert "it shares tests.habits.SETTINGS" in caplog.text


TABLE, LOG, STATS, COUNT = [1, 2], [0], {"wins": 0}, 0


class Writer(habits.Plain):
    seen = {"a": 1}  # noqa: RUF012
    limit = 3

    def reads(self):
        self.limit += 1
        self.own[TABLE[0]] = self.seen["a"]

    def writes(self):
        global COUNT
        COUNT += 1
        LOG.append(1)
        STATS["wins"] += 1
        habits.SETTINGS["level"] = 1


def test_reads_are_told_from_writes_in_the_code():
    footprint = Footprint([Writer])
    names = {label.rpartition(".")[2] for label in footprint.written}
    assert names == {"COUNT", "LOG", "STATS", "SETTINGS"}
    assert f"{__name__}.TABLE" in footprint.bindings


@pytest.mark.parametrize("backend", ["serial", "process"])
def test_an_agent_reaches_every_training_env(backend):
    scores = []
    with canter.Agent(canter.A2C(n_steps=4), Levels, n_envs=2, backend=backend) as agent:
        agent.envs.set_attr("bonus", [1.0, 10.0])
        agent.learn(8, lambda report: scores.extend(x.score for x in report.episodes))
        agent.envs.call("set_level", 2.0)
        agent.learn(16, lambda report: scores.extend(x.score for x in report.episodes))
        assert agent.envs.get_attr("level") == (2, 2)
        assert (len(set(agent.envs.call("pid")) - {os.getpid()}) == 1) == (backend == "process")
    assert scores == [4, 40, 4, 40, 8, 80]


def test_compiled_envs_say_how_to_get_envs_that_can_be_reached():
    with canter.Agent("ppo", "CartPole-v1") as agent:
        with pytest.raises(canter.ConfigError, match=r"compiled.*'gravity'.*backend='serial'"):
            agent.envs.set_attr("gravity", 5.0)


def test_a_trial_leaves_no_trace_in_what_the_program_shares():
    days = itertools.count()

    class Shared(habits.Days):
        def __init__(self, days):
            super().__init__()
            self.days = days

        def next_day(self):
            return next(self.days)

    with canter.make_vec(lambda: Shared(days), 3) as envs:
        envs.reset()
        assert envs.get_attr("day") == (0, 1, 2)
