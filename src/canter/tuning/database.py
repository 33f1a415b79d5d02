"""A study in a database, which several commands may work on at once."""

import contextlib
import threading
import time
import warnings
from collections.abc import Iterator

import optuna
from optuna.exceptions import ExperimentalWarning, StorageInternalError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from canter.errors import ConfigError

HEARTBEAT_SECONDS, GRACE_SECONDS = 4, 20
"""A running trial whose heartbeat is older than the grace period has lost its command."""
_ATTEMPTS = 4


def open_database(url: str) -> RDBStorage:
    """The URL may hold a password, so no message or file repeats it."""
    from sqlalchemy.exc import SQLAlchemyError

    for attempt in range(_ATTEMPTS):  # Commands that start together race to create the tables.
        time.sleep(0.1 * attempt)
        try:
            with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                return RDBStorage(
                    url, heartbeat_interval=HEARTBEAT_SECONDS, grace_period=GRACE_SECONDS
                )
        except (SQLAlchemyError, StorageInternalError, ImportError, ValueError) as error:
            cause = str(error.__cause__ or error).replace(url, "the URL").splitlines()[0]
    raise ConfigError(f"cannot open the storage: {cause}")


class Heartbeat:
    """Optuna's heartbeat, which it records by itself only within `Study.optimize`."""

    def __init__(self, database: RDBStorage, study: optuna.Study) -> None:
        self._database, self._study = database, study
        self._study_id = database.get_study_id_from_name(study.study_name)
        self._own: set[int] = set()
        self._adopted: set[int] = set()

    @contextlib.contextmanager
    def beating(self) -> Iterator[None]:
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(HEARTBEAT_SECONDS):
                for number in self._own.copy():
                    self._record(number)

        thread = threading.Thread(target=beat, name="canter-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def begin(self, trial: optuna.Trial) -> None:
        self._own.add(trial.number)
        self._record(trial.number)
        trial.set_user_attr("heartbeat", True)

    def end(self, number: int) -> None:
        self._own.discard(number)

    def fail_stale(self) -> list[FrozenTrial]:
        """The trials that have just been failed, since their commands are gone."""
        running = self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        others = {trial.number for trial in running} - self._own
        if not others:
            return []
        for trial in running:  # To Optuna, a trial that has never had a heartbeat is never stale.
            if "heartbeat" not in trial.user_attrs and trial.number not in self._adopted:
                self._adopted.add(trial.number)
                self._record(trial.number)
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            optuna.storages.fail_stale_trials(self._study)
        failed = self._study.get_trials(deepcopy=False, states=[TrialState.FAIL])
        return [x for x in failed if x.number in others and "reason" not in x.user_attrs]

    def _record(self, number: int) -> None:
        with contextlib.suppress(StorageInternalError):  # The grace period spans several beats.
            find_id = self._database.get_trial_id_from_study_id_trial_number
            self._database.record_heartbeat(find_id(self._study_id, number))
