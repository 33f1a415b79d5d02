"""Where a study is kept, and making sure that it is the one which is asked for."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import optuna
from optuna.storages import BaseStorage
from optuna.trial import TrialState

from canter import runs
from canter.errors import ConfigError
from canter.storage import formats
from canter.storage.atomic import remove_drafts
from canter.storage.yaml_files import read_yaml, write_yaml
from canter.tuning import outputs
from canter.tuning.database import open_database
from canter.tuning.definition import Definition, EnvRecords
from canter.tuning.journal import JOURNAL, damaged, open_journal, read_journal
from canter.tuning.judges import FINISHED, is_whole

DEFINITION, ENV_RECORD = "study.yaml", "env_record.yaml"
_KEY, _ENV_KEY = "canter", "env_record"
"""The user attributes under which a database holds what those two files do."""
_log = logging.getLogger("canter")


def find_folder(root: Path, env_name: str, definition: Definition) -> Path:
    """The folder under `root` that has this study, on an env that is unchanged, or a new one."""
    algorithm, outdated = definition.settings["algorithm"], None
    for path in sorted(root.glob(f"{algorithm}/*/{DEFINITION}")):
        with contextlib.suppress(ConfigError):
            saved = read_yaml(path)
            definition.as_of(saved).require_same(saved, path)
            recorded = _env_records(_read(path.with_name(ENV_RECORD)), path)
            pairs = [(recorded[role], x) for role, x in definition.envs.items() if role in recorded]
            if not any(old.change_in_play(now) or old.has_other_code(now) for old, now in pairs):
                return path.parent
            outdated = path.parent
    if outdated:
        _log.warning(
            "The env or its code has changed since the study in %s, so this is a new study. "
            "If the scores still hold, continue that one with --out.",
            outdated,
        )
    return runs.new_run_folder(root, algorithm, env_name)


def saved_definition(folder: Path | None) -> dict[str, Any]:
    return _read(folder / DEFINITION) if folder else {}


@contextlib.contextmanager
def held(folder: Path) -> Iterator[None]:
    """A folder that is new, or has a study."""
    with runs.lock(folder) if (folder / DEFINITION).exists() else runs.claim(folder):
        remove_drafts(folder)
        yield


class Store:
    """A study's folder, its database, or both. Nothing in them changes before `open`."""

    def __init__(self, folder: Path | None, url: str | None, name: str) -> None:
        self._folder, self._name = folder, name
        self.database = open_database(url) if url else None
        self._journal = folder / JOURNAL if folder and not url else None
        self._where = str(folder) if self._journal else f"the study {name!r}"
        stored = _load(read_journal(self._journal) if self._journal else self.database, name)
        self._trials = stored.get_trials(deepcopy=False) if stored else []
        self._attributes = stored.user_attrs if stored else {}
        if self._trials and _KEY not in self._attributes:
            if self._journal:
                raise damaged(self._journal, "it lacks the study's settings")
            raise ConfigError(f"{self._where} was not made by canter. Use another storage.")
        for trial in self._trials:
            if self._journal and not is_whole(trial):
                raise damaged(self._journal, f"it lacks the results of trial {trial.number}")
        self.saved: dict[str, Any] = self._attributes.get(_KEY) or saved_definition(folder)
        """The stored definition, or nothing if the study is new."""
        self._record: dict[str, Any] | None = None

    def require(self, definition: Definition) -> None:
        """Refuse another study, another env, and a storage that has lost trials."""
        if in_folder := saved_definition(self._folder):
            definition.require_same(in_folder, self._folder)
        if self.saved:
            definition.require_same(self.saved, self._where)
        if self._folder:
            self._require_listed_trials(self._folder)
        # Until a trial has a score, or another command is at work on one, the env may change.
        binding = (*FINISHED, TrialState.RUNNING) if self.database else FINISHED
        if any(trial.state in binding for trial in self._trials):
            self._record = self._require_same_envs(definition.envs)

    def _require_listed_trials(self, folder: Path) -> None:
        listed = outputs.listed_trials(folder)
        lost = listed - {trial.number for trial in self._trials if trial.state.is_finished()}
        if not lost:
            return
        if self._journal:
            state = f"has lost {len(lost)} of them" if self._journal.exists() else "is missing"
            cause = f"{JOURNAL} {state}. Restore it, or give the storage that the study ran on"
        else:
            cause = f"this storage lacks {len(lost)} of them. Give the one that the study ran on"
        raise ConfigError(
            f"{folder / outputs.TRIALS} lists {len(listed)} trials, but {cause}. To run those "
            f"trials again, move {outputs.TRIALS} and {outputs.BEST} out of the folder."
        )

    def _require_same_envs(self, envs: EnvRecords) -> dict[str, Any] | None:
        """The result is the stored record, if there is one."""
        if self._journal:
            path = self._journal.with_name(ENV_RECORD)
            stored, source, forget = _read(path), str(path), f"delete {path}"
        else:
            stored, source = self._attributes.get(_ENV_KEY) or {}, self._where
            forget = f"set its user attribute {_ENV_KEY!r} to None"
        if not stored:
            _log.warning(
                "There is no record of the env that %s began on, so its scores hold only if the "
                "env has not changed since. From now on that is checked.",
                self._where,
            )
            return None
        recorded = _env_records(stored, source)
        for role in sorted(recorded.keys() & envs.keys()):
            before, now = recorded[role], envs[role]
            change, steps = before.change_in_play(now), before.telling_steps(now)
            if change or (before.has_other_code(now) and not steps):
                raise ConfigError(
                    f"the {role} has changed since {self._where} began: "
                    f"{change or 'its code differs'}. Scores would not compare, so start this "
                    f"study elsewhere. If the change cannot affect them, {forget}."
                )
            if before.has_other_code(now):
                _log.warning(
                    "The code of the %s has changed since %s began. It plays %d random steps as it "
                    "did then, so the earlier scores are kept.",
                    *(role, self._where, steps),
                )
            elif not (before.trace and now.trace):
                _log.warning(
                    "The %s may not be played or never repeats, so %s. The earlier scores hold "
                    "only if it behaves as it did.",
                    role,
                    "only its code was checked"
                    if before.python == now.python
                    else f"nothing was checked: its code was recorded under Python {before.python}",
                )
        return stored

    def open(self, definition: Definition) -> tuple[optuna.Study, bool]:
        """The study that `require` has accepted, and whether this call has created it."""
        saved = self.saved or {"format": formats.STUDY.version} | definition.settings
        envs = msgspec.json.decode(msgspec.json.encode(dict(definition.envs)))
        record = self._record or {"format": formats.STUDY.version, "envs": envs}
        if self._folder and not (self._folder / DEFINITION).exists():
            write_yaml(self._folder / DEFINITION, saved)
        if self._folder and not (self._record and (self._folder / ENV_RECORD).exists()):
            write_yaml(self._folder / ENV_RECORD, record)
        storage = open_journal(self._journal) if self._journal else self.database
        try:
            study = optuna.create_study(
                storage=storage, study_name=self._name, direction="maximize"
            )
            created = True
        except optuna.exceptions.DuplicatedStudyError:
            assert storage is not None
            study, created = optuna.load_study(storage=storage, study_name=self._name), False
        if _KEY in study.user_attrs:  # Another command may have begun it since `require`.
            definition.require_same(study.user_attrs[_KEY], self._where)
        else:
            study.set_user_attr(_KEY, saved)
        if self.database and not self._record:
            study.set_user_attr(_ENV_KEY, record)
        return study, created


def _load(storage: BaseStorage | None, name: str) -> optuna.Study | None:
    with contextlib.suppress(KeyError):
        return optuna.load_study(storage=storage, study_name=name) if storage else None
    return None


def _read(path: Path) -> dict[str, Any]:
    return read_yaml(path) if path.is_file() else {}


def _env_records(stored: dict[str, Any], source: object) -> EnvRecords:
    try:
        return msgspec.convert(stored.get("envs"), EnvRecords) if stored else {}
    except msgspec.ValidationError as error:
        raise ConfigError(
            f"{source}: the record of the env is damaged ({error}). Remove it to go on unchecked."
        ) from None
