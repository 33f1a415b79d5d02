import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest

from canter.tuning import database
from tests.tuning.quick import pay, tune


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """The options of commands on one database. SQLite's clock counts whole seconds."""
    monkeypatch.setattr(database, "HEARTBEAT_SECONDS", 0.2)
    monkeypatch.setattr(database, "GRACE_SECONDS", 2)
    return {"storage": f"sqlite:///{tmp_path}/a.db", "seeds": 1, "pruner": "none"}


def drawing(then):
    """A space that calls `then` with each trial, while that is running."""

    def space(trial):
        changes = {"env.kwargs.pay": trial.suggest_float("pay", 0, 1)}
        then(trial)
        return changes

    return space


def outcomes(result):
    return [trial.outcome for trial in result.trials]


@pytest.mark.parametrize("same_folder", [False, True])
def test_a_dead_commands_trial_is_tried_again_within_the_budget(
    same_folder, shared, tmp_path, monkeypatch
):
    """A copy that is taken in mid-trial is what a dead host would leave."""

    def die(trial):
        if trial.number == 2:
            shutil.copy(tmp_path / "a.db", tmp_path / "b.db")

    shared |= {"trials": 3, "out": tmp_path / "study" if same_folder else None}
    whole = tune(space=drawing(die), **shared)
    if same_folder:  # The folder's lock shows that the command is gone, so nothing is waited for.
        monkeypatch.setattr(database, "GRACE_SECONDS", 10**6)
        (tmp_path / "study/trials.csv").unlink()
    result = tune(space=drawing(id), **shared | {"storage": f"sqlite:///{tmp_path}/b.db"})
    assert outcomes(result) == ["complete", "complete", "failed", "complete"]
    assert result.trials[3].changes == whole.trials[2].changes


def test_a_live_commands_trial_outlasts_the_grace_period_and_another_command(shared):
    def join(trial):
        if trial.number == 1:
            start = time.monotonic()
            assert outcomes(tune(space=drawing(id), trials=3, **shared)) == ["complete"] * 2
            assert time.monotonic() - start > database.GRACE_SECONDS

    assert outcomes(tune(space=drawing(join), trials=3, **shared)) == ["complete"] * 3


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_commands_that_join_together_draw_their_own_settings(sampler, shared, monkeypatch):
    """Each has looked at the empty study before either begins a trial."""
    barrier, ask, lock = threading.Barrier(2), optuna.Study.ask, threading.Lock()
    began = set()

    def ask_together(study):
        if threading.get_ident() not in began:
            began.add(threading.get_ident())
            barrier.wait(60)
        with lock:
            return ask(study)

    tune(trials=1, seeds=1)  # It compiles.
    monkeypatch.setattr(optuna.Study, "ask", ask_together)
    with ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(tune, trials=6, sampler=sampler, **shared) for _ in range(2)]
    trials = max((call.result().trials for call in calls), key=len)
    assert {trial.outcome for trial in trials} == {"complete"}
    assert len({pay(trial) for trial in trials}) == len(trials) >= 6
    assert pay(trials[0]) == 0


def test_an_unbroken_study_in_a_database_repeats(shared):
    in_memory = tune(trials=3, seeds=1).trials
    assert list(map(pay, tune(trials=3, **shared).trials)) == list(map(pay, in_memory))


def test_a_command_goes_on_if_another_has_given_its_trial_up(shared):
    def give_up(trial):
        if trial.number == 1:
            study = optuna.load_study(study_name=None, storage=shared["storage"])
            study.tell(1, state=optuna.trial.TrialState.FAIL)

    result = tune(space=drawing(give_up), trials=2, **shared)
    assert outcomes(result) == ["complete", "failed", "complete"]
