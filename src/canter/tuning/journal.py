"""`study.log`, the journal in which Optuna keeps a study that has no database."""

import json
import os
from pathlib import Path

from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from canter.errors import ConfigError

JOURNAL = "study.log"


def read_journal(path: Path) -> JournalStorage | None:
    """None if there is no file. A last line that a kill cut short is passed over."""
    if not path.exists():
        return None
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
        try:
            json.loads(line)
        except (ValueError, RecursionError):
            raise damaged(path, f"line {number} is not JSON") from None
    try:
        return _storage(path)
    except (LookupError, TypeError, ValueError, AttributeError, AssertionError):
        raise damaged(path, "Optuna cannot replay it") from None


def open_journal(path: Path) -> JournalStorage:
    """For writing, without the lock and the half line that a killed process may have left."""
    path.with_name(f"{path.name}.lock").unlink(missing_ok=True)
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
    return _storage(path)


def damaged(path: Path, how: str) -> ConfigError:
    return ConfigError(
        f"{path} is damaged: {how}. Restore it from a copy, or start the study in another folder."
    )


def _storage(path: Path) -> JournalStorage:
    """Optuna's default lock is a symbolic link, which not every file system has."""
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
