import csv
import dataclasses
import gc
import os
import shutil
import wsgiref.util

import psutil
import pytest

import canter
from canter import Agent, ConfigError, EnvConfig
from canter.cli.settings import combine, read_layers
from canter.seeds import Stream, env_seeds
from canter.tuning.options import StudySettings
from tests.algorithms.small import SMALL, suited
from tests.cli.test_commands import canter as command
from tests.probes import ROOT, Constant, Faulty, Paying, Target
from tests.tuning.quick import pay, tune


@pytest.mark.parametrize("name", SMALL)
def test_from_settings_that_learn_nothing_it_finds_ones_that_do(name, tmp_path):
    poor = dataclasses.replace(SMALL[name], learning_rate=canter.Linear(1e-7, 1e-7, steps=1))
    rates = [1e-7, 1e-6, 1e-5, 3e-3]
    options = {"steps": 1500, "seeds": 1, "trials": 4, "eval_episodes": 20, "out": tmp_path}
    result = tune(
        suited(poor, Target),
        poor,
        space=lambda trial: {"learning_rate": rates[trial.number]},
        **options,
    )
    assert result.trials[0].changes == {}
    assert result.trials[0].score < -0.25 < result.score
    assert result.algorithm.learning_rate == canter.Linear(3e-3, 3e-3, steps=1)
    saved = combine(name, dict, list(read_layers(tmp_path / "best.yaml", [])))
    with Agent(name, result.env, **saved) as agent:
        assert (agent.algorithm, agent.planned_steps) == (result.algorithm, 1500)


def test_the_winner_is_chosen_again_on_fresh_seeds():
    """Luck pays on the trials' own seeds alone."""
    lucky = StudySettings(seeds=2).trial_seeds(0)
    seeds = [env_seeds(x, Stream.EVALUATION_ENVS, 2) for x in lucky]
    kwargs = [{}, {"pay": 0.1, "lucky": [*seeds[0], *seeds[1]]}, {"pay": 0.6}, {"pay": 0.4}]
    result = tune(space=lambda trial: {"env.kwargs": kwargs[trial.number]}, trials=4, finalists=2)
    assert [trial.score for trial in result.trials] == pytest.approx([0, 9, 0.6, 0.4])
    assert [(each.trial.number, each.scores) for each in result.finalists] == [
        (2, [0.6] * 5),
        (1, [0.1] * 5),
    ]
    assert (result.env.kwargs, result.score) == ({"pay": 0.6}, pytest.approx(0.6))


@pytest.mark.parametrize("pruner", ["median", "halving", "none"])
def test_pruning_stops_poor_trials_at_an_evaluation(pruner):
    trials = tune(trials=20, pruner=pruner, sampler="random").trials
    assert [trial.score for trial in trials] == pytest.approx([pay(trial) for trial in trials])
    pruned = [trial for trial in trials if trial.outcome == "pruned"]
    assert bool(pruned) == (pruner != "none")
    assert {trial.steps for trial in pruned} <= {64}
    assert max(trials, key=pay).outcome == "complete"


def test_tpe_closes_in_on_the_best():
    assert sorted(map(pay, tune(trials=40, seeds=1).trials[20:]))[10] > 0.8


def test_diverged_and_invalid_trials_are_recorded_and_the_study_goes_on(tmp_path):
    changes = [{}, {"learning_rate": 1e30}, {"n_steps": 10**9}, {"env.kwargs.pay": 1}]
    result = tune(space=lambda trial: changes[trial.number], trials=4, out=tmp_path)
    rows = list(csv.DictReader((tmp_path / "trials.csv").read_text().splitlines()))
    assert [row["state"] for row in rows] == ["complete", "diverged", "invalid", "complete"]
    assert "above the limit" in rows[2]["reason"]
    assert result.score == 1
    with pytest.raises(canter.DivergedError, match="no trial ran to its end"):
        tune(trials=2, learning_rate=1e30)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_bug_in_the_env_stops_the_study_with_its_traceback(jobs, tmp_path):
    env, space = EnvConfig(Faulty, kwargs={"fault": "raise"}), {"defaults": False, "gamma": [0.5]}
    with pytest.raises(canter.EnvError, match=r'(?s)probes.py", line.*the simulator broke'):
        tune(env, space=space, jobs=jobs, out=tmp_path)
    assert ",failed," in (tmp_path / "trials.csv").read_text()
    assert not psutil.Process().children()


def test_300_trials_leave_no_env_and_flat_memory_and_descriptors():
    class Counted(Paying):
        open = 0

        def __init__(self, pay=0.0):
            super().__init__(pay)
            Counted.open += 1

        def close(self):
            Counted.open -= 1

    def mark(trial):
        assert Counted.open <= 4
        if trial.number % 100 == 99:
            gc.collect()
            marks.append((psutil.Process().memory_info().rss, psutil.Process().num_fds()))

    marks = []
    tune(Counted, trials=300, seeds=1, sampler="random", on_trial=mark)
    assert Counted.open == 0
    assert marks[2][0] - marks[0][0] < 10e6
    assert marks[2][1] <= marks[0][1] + 6  # A pruned trial's two sets of envs close with the next.


def test_of_four_workers_one_is_killed_and_a_restart_finishes_twenty(tmp_path):
    options = {"seeds": 1, "out": tmp_path / "study", "pruner": "none"}
    env = EnvConfig(Paying, kwargs={"fatal": str(tmp_path / "fatal"), "spared": os.getpid()})
    (tmp_path / "fatal").touch()
    first = tune(env, jobs=4, trials=8, **options).trials
    trials = tune(env, trials=20, **options).trials
    assert trials[:9] == first
    [lost] = [trial for trial in trials if trial.outcome != "complete"]
    assert (len(trials), lost.outcome) == (21, "failed")
    assert "killed by SIGKILL" in lost.reason
    assert [trial.changes for trial in trials].count(lost.changes) == 2
    assert len({pay(trial) for trial in trials}) == 20


def test_a_killed_study_continues_and_its_running_trial_is_tried_again(tmp_path):
    """A copy that is taken in mid-trial is what `kill -9` would leave."""

    def space(trial):
        changes = {"env.kwargs.pay": trial.suggest_float("pay", 0, 1)}
        if trial.number == 2 and not (tmp_path / "copy").exists():
            shutil.copytree(tmp_path / "study", tmp_path / "copy")
        return changes

    whole = tune(space=space, trials=3, out=tmp_path / "study").trials
    with (tmp_path / "copy/study.log").open("a") as journal:
        journal.write('{"op_code": 5, "work')
    (tmp_path / "copy/study.log.lock").symlink_to("study.log")
    trials = tune(space=space, trials=3, out=tmp_path / "copy").trials
    assert [trial.outcome for trial in trials] == ["complete", "complete", "failed", "complete"]
    assert trials[3].changes == whole[2].changes


def test_another_study_or_a_used_folder_is_refused(tmp_path):
    def second_writer(trial):
        with pytest.raises(ConfigError, match="still going"):
            tune(out=tmp_path)

    tune(trials=1, out=tmp_path, on_trial=second_writer)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ConfigError, match="another study: its steps is 128, not 256"):
        tune(steps=256, out=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    (tmp_path / "study.yaml").unlink()
    with pytest.raises(ConfigError, match="in use"):
        tune(out=tmp_path)
    with pytest.raises(ConfigError, match="ready-made"):
        tune(Constant(), n_envs=1)


def test_a_database_holds_the_study_and_no_secret(tmp_path):
    url, env = f"sqlite:///{tmp_path}/a.db", EnvConfig(Paying, kwargs={"fatal": "hunter2"})
    tune(env, trials=2, storage=url)
    assert len(tune(env, trials=3, storage=url, out=tmp_path / "out").trials) == 3
    assert b"hunter2" not in (tmp_path / "a.db").read_bytes()
    with pytest.raises(ConfigError, match=r"another study: its env.digest"):
        tune(EnvConfig(Paying, kwargs={"fatal": "other"}), storage=url)
    with pytest.raises(ConfigError, match="cannot open the storage") as refusal:
        tune(storage="nonsense://user:hunter2@host")
    assert "hunter2" not in str(refusal.value)


def test_a_study_of_format_1_continues(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/study_1", tmp_path / "study")
    result = tune(trials=3, finalists=1, out=folder)
    assert [trial.score for trial in result.trials] == [pay(trial) for trial in result.trials]
    assert result.study.trials[1].datetime_start.isoformat().startswith("2027-01-02")


def test_the_command_tunes_continues_and_leaves_a_config_that_trains(tmp_path):
    from optuna_dashboard import wsgi
    from optuna_dashboard._storage_url import get_storage

    (tmp_path / "space.yaml").write_text("defaults: no\ngamma: [0.9, 0.95, 0.97]\n")
    line = "tune ppo CartPole-v1 --steps 512 --seeds 1 --space space.yaml --jobs 1 --final-seeds 2"
    assert "trial 1    complete" in command(tmp_path, f"{line} --trials 2").stdout
    output = command(tmp_path, f"{line} --trials 3").stdout
    assert "Continuing from the 2 trials" in output
    [folder] = tmp_path.glob("studies/ppo/*")
    for name in ("history.png", "importance.png"):
        assert (folder / name).read_bytes().startswith(b"\x89PNG")
    assert "512/512 steps" in command(tmp_path, output.split("  canter ")[-1]).stdout

    request = {"PATH_INFO": "/api/studies/0"}
    wsgiref.util.setup_testing_defaults(request)
    page = b"".join(wsgi(get_storage(str(folder / "study.log")))(request, lambda *_: None))
    assert page.count(b'"state": "Complete"') >= 3
