import csv
import dataclasses
import time

import gymnasium
import numpy as np
import pytest

import canter
from canter import (
    Agent,
    Callback,
    ConfigError,
    EnvConfig,
    Evaluate,
    Every,
    EveryStep,
    OnEvaluation,
    OnNewBest,
)
from canter.runs import read_progress
from tests.algorithms.small import SMALL
from tests.probes import Constant, Counter, Target
from tests.training.same import small_run

PPO = SMALL["ppo"]


class Scripted(Constant):
    """Its evaluations score as listed."""

    def __init__(self, scores):
        super().__init__(length=1)
        self.scores, self.score = iter(scores), 0

    def reset(self, *, seed=None, options=None):
        self.score = next(self.scores) if seed is not None else self.score
        return super().reset()

    def step(self, action):
        return super().step(action)[0], self.score, True, False, {}


def scored(scores, **options):
    options |= {"eval_env": Scripted(scores), "eval_freq": 64, "eval_episodes": 1}
    return Agent(PPO, Constant, n_envs=2, backend="serial", **options)


def test_a_new_best_must_beat_every_score_before():
    evaluated, best = [], []
    with scored([1, 3, 3, 2, 4]) as agent:
        agent.learn(320, [OnEvaluation(evaluated.append), [[OnNewBest(best.append)]]])
    assert [report.evaluations_since_best for report in evaluated] == [0, 0, 1, 2, 0]
    assert [(report.steps, report.evaluation.mean) for report in best] == [
        (64, 1),
        (128, 3),
        (320, 4),
    ]


@pytest.mark.parametrize(
    ("stop", "evaluations"),
    [
        (canter.StopOnScore(3), 2),
        (canter.StopOnScore(3.5), 7),
        (canter.StopOnNoImprovement(2), 4),
        (canter.StopOnNoImprovement(2, min_steps=300), 5),
        (OnNewBest(lambda report: report.steps < 100), 2),
    ],
)
def test_stops_that_read_evaluations(stop, evaluations):
    with scored([1, 3, 3, 2, 0, 0, 4, 9]) as agent:
        assert agent.learn(512, stop).steps == 64 * evaluations


def test_patience_lasts_through_a_resume(tmp_path):
    with scored([5, 1], run_dir=tmp_path) as agent:
        agent.learn(128)
    with Agent.resume(tmp_path, eval_env=Scripted([1, 1, 1])) as agent:
        assert agent.learn(192, canter.StopOnNoImprovement(2)).steps == 192
    assert canter.load_policy(tmp_path / "best.safetensors").origin["steps"] == 64


def test_a_stop_that_needs_evaluations_turns_them_on():
    with Agent(PPO, Constant, n_envs=2) as agent:
        assert agent.learn(20_000, canter.StopOnScore(5)).steps == 10_048
    with Agent(PPO, Constant, eval_freq=0) as agent, pytest.raises(ConfigError, match="is 0"):
        agent.learn(1, Every(5, canter.StopOnScore(5)))


def test_every_fires_on_crossing_and_hands_on_every_episode():
    reports = []
    with Agent(PPO, Target, n_envs=2) as agent:
        agent.learn(256, every := Every(100, reports.append)).learn(256, every)
    assert [report.steps for report in reports] == [128, 256, 320, 448, 512]
    assert [len(report.episodes) for report in reports] == [128, 128, 64, 128, 64]


@pytest.mark.parametrize("backend", ["serial", "compiled"])
def test_one_episode_for_each_of_two_pendulums_stops_at_400_steps(backend):
    with small_run("ppo", backend=backend, eval_freq=0) as agent:
        agent.learn(callbacks=canter.StopAfterEpisodes(1))
        assert (agent.steps, agent.learned_steps) == (400, 384)
        episodes = []
        agent.learn(400, lambda report: episodes.extend(report.episodes))
        assert (agent.steps, [episode.length for episode in episodes]) == (832, [200, 200])


def test_a_wall_time_counts_from_the_start_of_the_call():
    with Agent(PPO, Target, n_envs=2, log_freq=64) as agent:
        agent.learn(64, lambda report: time.sleep(0.3))
        slow = Every(256, lambda report: time.sleep(0.3))
        assert 128 < agent.learn(10**6, [slow, canter.StopAfterSeconds(0.25)]).steps <= 256


def test_a_file_named_stop_ends_the_run_once(tmp_path):
    with small_run("ppo", tmp_path, eval_freq=0) as agent:
        agent.learn(callbacks=Every(500, lambda report: (tmp_path / "stop").touch()))
    with Agent.resume(tmp_path) as agent:
        assert agent.steps == 512
        assert agent.learn().steps == 2048


@pytest.mark.parametrize(
    "make",
    [
        lambda: Counter,
        lambda: canter.make_vec(Counter, 2, backend="process"),
        lambda: gymnasium.vector.SyncVectorEnv([Counter] * 2),
    ],
)
def test_a_step_shows_what_the_envs_gave(make):
    steps = []
    with Agent(PPO, make(), n_envs=2) as agent:
        agent.learn(64, EveryStep(lambda step: steps.append(step) or step.steps < 8))
    assert [step.steps for step in steps] == [2, 4, 6, 8]
    for step, k in zip(steps, [1, 2, 3, 1], strict=True):
        assert step.observations.tolist() == [[k - 1 + 0.01]] * 2
        assert step.next_observations.tolist() == [[k + 0.01]] * 2
        assert step.rewards.tolist() == [0.1 * k] * 2
        assert step.terminated.tolist() == [k == 3] * 2
        assert len(step.episodes) == 2 * (k == 3)
        assert step.actions[0] in Counter.action_space
        np.testing.assert_equal(step.infos, [{"k": k, "array": [k + 0.01]}] * 2)


@pytest.mark.parametrize("backend", ["serial", "compiled"])
@pytest.mark.parametrize("name", ["ppo", "sac"])
@pytest.mark.usefixtures("quick_compilation")
def test_watching_and_even_scribbling_on_steps_changes_no_weight(name, backend):
    def scribble(step):
        angle = np.arctan2(step.observations[:, 1], step.observations[:, 0])
        cost = angle**2 + 0.1 * step.observations[:, 2] ** 2 + 0.001 * step.actions[:, 0] ** 2
        assert step.rewards == pytest.approx(-cost, abs=1e-4)
        for array in (step.observations, step.actions, step.rewards, step.next_observations):
            array[:] = 0

    with small_run(name, backend=backend) as watched, small_run(name, backend=backend) as plain:
        expected = plain.learn(256).policy.weights
        for key, array in watched.learn(256, EveryStep(scribble)).policy.weights.items():
            np.testing.assert_allclose(array, expected[key], atol=1e-4 * (backend == "compiled"))


def test_an_error_in_a_callback_loses_nothing(tmp_path):
    class Failing(Callback):
        ended = False

        def on_step(self, step):
            return 1 / (step.steps - 100) != 0

        def on_end(self):
            self.ended = True

    with Agent(PPO, Target, n_envs=2, run_dir=tmp_path) as agent:
        with pytest.raises(ZeroDivisionError):
            agent.learn(1000, failing := Failing())
    assert failing.ended
    assert len((tmp_path / "0.monitor.csv").read_text().splitlines()) == 2 + 100
    with Agent.resume(tmp_path) as agent:
        assert agent.steps == 100


def test_a_second_evaluation_has_its_own_env_hook_and_columns(tmp_path):
    best = []
    test = Evaluate(100, OnNewBest(best.append), env=Scripted([2, 1, 3]), episodes=1)
    with Agent(PPO, Constant, n_envs=2, run_dir=tmp_path, log_freq=64) as agent:
        agent.learn(384, [test, canter.SaveEvery(150, tmp_path / "kept")])
    assert [report.steps for report in best] == [128, 320]
    assert {steps: result.mean for steps, result in test.results.items()} == {
        128: 2,
        256: 1,
        320: 3,
    }
    rows = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))
    assert [row["test/mean_reward"] for row in rows] == ["", "2.0", "", "1.0", "3.0", ""]
    assert [row["eval/mean_reward"] for row in rows] == [""] * 5 + ["5.0"]
    for steps in (192, 320):
        with Agent.resume(tmp_path / "kept" / str(steps)) as kept:
            assert kept.steps == steps


def test_infos_are_logged_by_name_and_a_missing_one_is_not_a_zero(tmp_path, caplog):
    class Sometimes(Counter):
        def step(self, action):
            *result, info = super().step(action)
            return *result, info | ({"=late": 7} if self.k == 4 else {})

    env, keys = EnvConfig(Sometimes, kwargs={"length": 4}), ["k", "=late", "typo"]
    with Agent(PPO, env, n_envs=2, run_dir=tmp_path, log_infos=keys, eval_freq=0) as agent:
        agent.learn(128, lambda report: agent.log("=mine", report.steps))
    logged = [(row["info/k"], row["info/=late"], row["=mine"]) for row in read_progress(tmp_path)]
    assert logged == [(2.5, 7, 64), (2.5, 7, 128)]
    assert "log_infos names 'typo', but the infos have held only: =late, array, k" in caplog.text
    assert ",'=mine" in (tmp_path / "progress.csv").read_text()
    with Agent(PPO, Counter, n_envs=2, log_infos="array") as agent:
        with pytest.raises(ConfigError, match="log_infos takes numbers"):
            agent.learn(1)


@pytest.mark.parametrize("bad", [3, "stop", canter.StopOnScore, [None, [dataclasses]]])
def test_what_is_no_callback_is_refused(bad):
    with Agent(PPO, Target) as agent, pytest.raises(ConfigError, match="a callback is"):
        agent.learn(1, bad)
