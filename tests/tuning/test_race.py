import itertools
import types

import pytest

import canter
from canter.tuning import race
from tests.algorithms.small import SMALL
from tests.probes import Paying


class Stepper:
    """Its cycles are 10 steps and take a second, but the first takes 100."""

    steps = asked = now = 0
    policy = None

    def learn(self, steps):
        self.asked += steps
        while self.steps < self.asked:
            self.now += 1 if self.steps else 100
            self.steps += 10

    def evaluate(self, policy):
        self.now += 1000
        return types.SimpleNamespace(mean=self.steps)


@pytest.mark.parametrize(
    ("target", "length", "scores"),
    [
        (130, 200, [-30, 3600 / 15]),  # Evaluated at 100, 120 and 150 steps.
        (50, 200, [3600 / 5] * 2),
        (900, 200, [-800, -700]),
        (0, 2, [1800] * 2),
    ],
)
def test_only_training_is_timed_and_it_ends_at_the_target(target, length, scores, monkeypatch):
    agent, timed = Stepper(), race.Race(target, length)
    monkeypatch.setattr(race, "time", types.SimpleNamespace(perf_counter=lambda: agent.now))
    assert [timed.advance(agent, agent.evaluate, length // 2) for _ in range(2)] == scores


def test_a_run_that_gets_there_beats_any_that_does_not():
    pytest.importorskip("optuna")
    pays = itertools.cycle([0.0, 0.4, 0.6])
    result = canter.tune(
        SMALL["ppo"],
        Paying,
        space=lambda trial: {"env.kwargs.pay": trial.suggest_float("pay", *[next(pays)] * 2)},
        **{"target": 0.5, "steps": 256, "n_envs": 2, "trials": 4, "seeds": 1, "jobs": 1},
        **{"finalists": 0, "pruner": "none"},
    )
    scores = {trial.changes.get("env.kwargs.pay"): trial.score for trial in result.trials}
    assert (scores[0.0], scores[0.4]) == pytest.approx((-0.5, -0.1))
    assert result.changes == {"env.kwargs.pay": 0.6}
    assert result.score > 0
