import contextlib

import numpy as np
import pytest

import canter
from canter import Agent, Linear
from canter.training import convoy
from canter.training.agent import learn_together
from tests.algorithms.small import SMALL
from tests.training.same import small_run

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture
def widths(monkeypatch):
    """Of each batch that is run."""
    seen, batched = [], convoy._batched

    def counting(program):
        return lambda *x: seen.append(len(x[3].cycles)) or batched(program)(*x)

    monkeypatch.setattr(convoy, "_batched", counting)
    return seen


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_runs_under_vmap_learn_what_they_learn_alone(name, widths, tmp_path):
    def run(seed, folder=None):
        rate = [1e-3, 3e-3, 1e30][seed]
        options = {"backend": "compiled", "eval_freq": 0, "log_freq": 64, "steps": 256}
        return small_run(name, folder, seed=seed, learning_rate=Linear(rate, rate, 1), **options)

    with contextlib.ExitStack() as closing:
        agents = [closing.enter_context(run(seed, tmp_path / str(seed))) for seed in range(3)]
        stop = [None, lambda report: report.steps < 192]
        assert list(learn_together(agents, None, stop)) == agents[2:]
        assert [agent.steps for agent in agents[:2]] == [256, 192]
    assert widths[0] == 4
    for seed in range(2):
        with Agent.resume(tmp_path / str(seed)) as together, run(seed) as alone:
            together.learn(320 - together.steps), alone.learn(320)
            for key, array in alone.policy.weights.items():
                np.testing.assert_allclose(together.policy.weights[key], array, atol=1e-4)


def test_trials_that_share_a_shape_train_together_and_score_as_alone(widths):
    def scores(together):
        options = {"steps": 128, "n_envs": 2, "seeds": 2, "trials": 2, "jobs": 1, "finalists": 0}
        space = {"defaults": False, "learning_rate": {"low": 1e-3, "high": 3e-3}}
        result = canter.tune(SMALL["ppo"], "Pendulum-v1", space=space, together=together, **options)
        return np.array([trial.scores for trial in result.trials])

    alone = scores(None)
    assert not widths
    np.testing.assert_allclose(scores(4), alone, rtol=1e-3)
    assert set(widths) == {4}
