import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from canter import EnvConfig
from canter.envs.build import Recipe
from canter.envs.check.findings import check
from canter.envs.check.speeds import Speed, recommend
from tests import habits
from tests.probes import Constant, Counter, Faulty


class LateNoise(Constant):
    """Gymnasium's checker takes one step, and would not see this."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + (self.t == 4) * np.random.default_rng().random(), *rest


class Escapes(Constant):
    def step(self, action):
        observation, *rest = super().step(action)
        return observation * (9 if self.t == 4 else 1), *rest


class Unbounded(Constant):
    action_space = Box(-np.inf, np.inf, (1,))


class Unseeded(Constant):
    def reset(self, *, seed=None, options=None):
        return super().reset()


def found(env, **settings):
    return check(Recipe(EnvConfig(env, **settings))).findings


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        "MountainCar-v0",
        "Taxi-v4",
        "CliffWalking-v1",
        "Blackjack-v1",
        "LunarLander-v3",
    ],
)
def test_gymnasiums_envs_have_no_findings(env):
    assert found(env) == []


class TruncatesItself(habits.Plain):
    def step(self, action):
        observation, _, ended, _, info = super().step(action)
        return observation, float(action), np.False_, np.bool_(ended), info

    def reset(self, **arguments):
        return super().reset(**arguments)[0].copy(), {}


def test_an_env_that_truncates_itself_with_numpys_flags_has_none():
    assert found(TruncatesItself) == []


@pytest.mark.parametrize(
    ("env", "serious", "text"),
    [
        (LateNoise, True, "differ at step 4"),
        (Escapes, True, "observation[0] is outside its space at step 4: 9 is not within -1 to 1"),
        (lambda: Faulty("nan observation"), True, "step 3: the observation holds NaN"),
        (lambda: gymnasium.wrappers.NormalizeReward(Constant()), True, "NormalizeReward keeps"),
        (lambda: habits.Loose(Discrete(2), int), True, "is 2, which is outside its space"),
        (Unseeded, False, "Gymnasium's checker"),
        (Counter, False, "share an object"),
        (Unbounded, False, "actions are unbounded"),
        (habits.SharedClock, False, "as with one simulator per process"),
        (habits.OnePerProcess, False, "If only one copy may exist, set n_envs=1"),
        (habits.Days, False, "each reset takes the next item of a data set"),
        (habits.Gambler, False, "global generator of numpy.random."),
        (lambda: habits.Gambler("python"), False, "global generator of random."),
        (habits.Tally, False, "shares state with its program (tests.habits.Tally.count)"),
        (habits.Waits, False, "the env waits for"),
        (habits.Board, False, "holds only codes from 0 to 1"),
        (lambda: habits.Sign(scale=1e-7), False, "observation[0] is in odd units: its size stays"),
        (lambda: habits.Sign(10, 1.7e9), False, "varies little around a large offset"),
        (
            lambda: habits.Sign(sentinel=3e38, gaps=0.1),
            False,
            "[0] (as are 1 more) holds a sentinel",
        ),
        (lambda: habits.Sign(pay=3e7), False, "the rewards are in odd units"),
        (habits.Loose, False, "the observation has shape (), and its space (1,)"),
        (habits.Loose, False, "Loose.reset lacks the argument"),
        (lambda: habits.Loose(reward=np.atleast_1d), False, "the reward has shape (1,)"),
        (Constant, False, "the observation never varied"),
        (Constant, False, "the reward never varied"),
    ],
)
def test_each_kind_of_fault_and_habit_is_named(env, serious, text, monkeypatch):
    monkeypatch.setattr("canter.envs.check.findings._SECONDS", 0.5)
    findings = found(env)
    assert [finding.serious for finding in findings if text in finding.text] == [serious]
    assert max(len(finding.text) for finding in findings) < 250


def test_an_env_that_never_ends_is_named():
    assert "no time limit, and no episode ended" in found(lambda: Constant(length=0))[0].text


def test_a_change_of_directory_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    findings = found(habits.Wanders, kwargs={"to": str(tmp_path)})
    assert any("changes the working directory" in finding.text for finding in findings)


def test_an_env_that_hangs_is_given_up_on(monkeypatch):
    monkeypatch.setattr("canter.envs.check.findings._LIMIT_SECONDS", 0.3)
    monkeypatch.setattr("canter.envs.trial._LIMIT_SECONDS", 0.3)
    [finding] = found(lambda: habits.Plain(seconds=1000))
    assert "did not answer" in finding.text


def test_the_fewest_envs_near_the_best_speed_are_recommended():
    speeds = [
        Speed("serial", 1, 50),
        Speed("serial", 8, 91),
        Speed("process", 8, 95),
        Speed("process", 16, 100),
    ]
    assert recommend(speeds) == speeds[2]
