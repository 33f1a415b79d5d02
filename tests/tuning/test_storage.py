import contextlib
import shutil
import sqlite3

import pytest

import canter
from canter import ConfigError, EnvConfig
from canter.storage.yaml_files import read_yaml
from canter.tuning import database
from canter.tuning.options import StudySettings
from canter.tuning.storage import find_folder
from canter.tuning.study import Study
from tests.algorithms.small import FiveLevels
from tests.probes import ROOT, Paying
from tests.tuning.quick import PAY, files, pay, tune

LEVELS = EnvConfig(Paying, wrappers=[FiveLevels])
SETTINGS = {"steps": 128, "eval_episodes": 2}
OPTIONS = {"evaluations": 2, "seeds": 1, "jobs": 1, "finalists": 0, "trials": 3}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    tune(trials=4, seeds=1, out=(folder := tmp_path_factory.mktemp("study")))
    return folder


def without(word):
    return lambda log: b"".join(line for line in log.splitlines(True) if word not in line)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda log: log[:3000] + bytes(200) + log[3200:], r"damaged: line \d+ is not JSON"),
        (lambda log: log + b"\xff\xfe\n", r"damaged: line \d+ is not JSON"),
        (lambda log: log + b"[]\n", "damaged: Optuna cannot replay it"),
        (lambda log: log.replace(b'"op_code":7', b'"op_code":77'), "Optuna cannot replay it"),
        (without(b'"canter"'), "damaged: it lacks the study's settings"),
        (without(b'"scores"'), "damaged: it lacks the results of trial 0"),
        (lambda log: log[:-400], "lists 4 trials, but study.log has lost 1 of them"),
        (lambda log: b"", "lists 4 trials, but study.log has lost 4 of them"),
        (None, "lists 4 trials, but study.log is missing"),
    ],
)
def test_a_damaged_or_missing_log_gets_one_line_and_no_file_changes(
    damage, message, finished, tmp_path
):
    folder = shutil.copytree(finished, tmp_path / "study")
    log = folder / "study.log"
    log.write_bytes(damage(log.read_bytes())) if damage else log.unlink()
    before = files(folder)
    with pytest.raises(ConfigError, match=message) as refusal:
        tune(trials=2, seeds=1, out=folder)
    assert "\n" not in str(refusal.value)
    assert files(folder) == before


def test_a_cut_log_continues_once_the_results_are_moved_away(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "study")
    (folder / "study.log").write_bytes((folder / "study.log").read_bytes()[:-400])
    (folder / "trials.csv").unlink()
    outcomes = [trial.outcome for trial in tune(trials=4, seeds=1, out=folder).trials]
    assert outcomes == ["complete"] * 3 + ["failed", "complete"]


def test_another_storage_never_overwrites_the_list_of_trials(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "study")
    with pytest.raises(ConfigError, match="lists 4 trials, but this storage lacks 4"):
        tune(trials=1, seeds=1, out=folder, storage=f"sqlite:///{tmp_path}/a.db")
    assert files(folder) == files(finished)


def test_the_journal_needs_no_symbolic_links(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr("os.symlink", refuse)
    assert len(tune(trials=2, seeds=1, out=tmp_path).trials) == 2


def test_a_released_study_keeps_the_preset_that_it_began_under(tmp_path, caplog):
    """DQN's preset now normalises rewards, and in any units."""
    folder = shutil.copytree(ROOT / "tests/data/study_1_dqn", tmp_path / "study")
    definition = (folder / "study.yaml").read_bytes()
    result = canter.tune("dqn", LEVELS, space=PAY, out=folder, **SETTINGS, **OPTIONS)
    assert [trial.score for trial in result.trials] == [pay(trial) for trial in result.trials]
    assert (len(result.trials), result.trials[1].seconds) == (3, 1.889)
    best = read_yaml(folder / "best.yaml")
    assert (best["normalize"]["rewards"], best["robust_normalize"]) == (False, False)
    assert (folder / "study.yaml").read_bytes() == definition
    assert "earlier values of robust_normalize, normalize." in caplog.text
    assert "no record of the env" in caplog.text
    caplog.clear()
    canter.tune("dqn", LEVELS, space=PAY, out=folder, **SETTINGS, **OPTIONS)
    assert "no record of the env" not in caplog.text
    with pytest.raises(ConfigError, match=r"another study: its gamma is 0.99, not 0.5"):
        canter.tune("dqn", LEVELS, space=PAY, out=folder, gamma=0.5, **SETTINGS, **OPTIONS)


@pytest.mark.parametrize(
    ("given", "found"),
    [({}, "Paying_1"), ({"normalize": True}, "Paying_2"), ({"gamma": 0.5}, "Paying_2")],
)
def test_only_the_same_command_finds_a_released_study(given, found, tmp_path):
    shutil.copytree(ROOT / "tests/data/study_1_dqn", tmp_path / "dqn/Paying_1")
    study = Study("dqn", LEVELS, None, SETTINGS | given, given, PAY, StudySettings(**OPTIONS))
    assert find_folder(tmp_path, "Paying", study.definition).name == found


def test_a_released_database_continues_and_its_running_trial_is_tried_again(tmp_path, monkeypatch):
    """It was copied in mid-trial, and that release recorded no heartbeat."""
    monkeypatch.setattr(database, "GRACE_SECONDS", 1)
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript((ROOT / "tests/data/study_1_database/study.sql").read_text())
    result = canter.tune(
        "dqn",
        LEVELS,
        space=lambda trial: {"env.kwargs.pay": trial.suggest_float("pay", 0, 1)},
        storage=f"sqlite:///{tmp_path}/a.db",
        **SETTINGS | OPTIONS,
    )
    outcomes = [trial.outcome for trial in result.trials]
    assert outcomes == ["complete", "complete", "failed", "complete"]
    assert result.score == pytest.approx(0.71518937)
    assert not result.settings["normalize"].rewards
