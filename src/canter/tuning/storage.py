"""Where a study is kept, and making sure that it is the one which is asked for."""

import contextlib
import json
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from canter import runs
from canter.algorithms.interface import Algorithm
from canter.errors import ConfigError
from canter.files import read_yaml, remove_drafts, write_yaml
from canter.networks.network import MODULE_ROLES
from canter.training.run_settings import RunSettings
from canter.tuning.options import StudySettings

FORMAT_VERSION = 1
DEFINITION, JOURNAL = "study.yaml", "study.log"
_KEY = "canter"
_ADDED = {"robust_normalize": False}
"""Settings that studies of format 1 may lack, with the values that those ran under."""


def earlier_preset(folder: Path | None, algorithm: type[Algorithm]) -> dict[str, Any]:
    """The starting settings of a study from before `robust_normalize`, when the presets changed."""
    saved = read_yaml(folder / DEFINITION) if folder and (folder / DEFINITION).is_file() else {}
    if saved.get("algorithm") != algorithm.name() or _ADDED.keys() <= saved.keys():
        return {}
    names = {*algorithm.names(), *RunSettings.names()} - {"seed", *MODULE_ROLES}
    return _ADDED | {name: value for name, value in saved.items() if name in names}


def find_folder(root: Path, env_name: str, definition: dict[str, Any]) -> Path:
    """The folder under `root` that has this study, or else a new one."""
    for path in sorted(root.glob(f"{definition['algorithm']}/*/{DEFINITION}")):
        with contextlib.suppress(ConfigError):
            _require_same(read_yaml(path), definition, path)
            return path.parent
    return runs.new_run_folder(root, definition["algorithm"], env_name)


@contextlib.contextmanager
def held(folder: Path, definition: dict[str, Any]) -> Iterator[None]:
    """A folder that is new, or has this study."""
    path = folder / DEFINITION
    with runs.lock(folder) if path.exists() else runs.claim(folder):
        if path.exists():
            _require_same(read_yaml(path), definition, folder)
        remove_drafts(folder)
        yield


def open_study(
    folder: Path | None, url: str | None, definition: dict[str, Any], name: str
) -> optuna.Study:
    if folder and not url:
        _record(folder, definition)
        storage: Any = JournalStorage(JournalFileBackend(str(_mended(folder / JOURNAL))))
    else:
        storage = url and _database(url)
    study = optuna.create_study(
        storage=storage, study_name=name, direction="maximize", load_if_exists=True
    )
    if _KEY in study.user_attrs:
        _require_same(study.user_attrs[_KEY], definition, f"the study {name!r}")
    elif study.trials:
        raise ConfigError(f"the study {name!r} was not made by canter. Use another storage.")
    else:
        study.set_user_attr(_KEY, {"format": FORMAT_VERSION} | definition)
    if folder:
        _record(folder, definition)
    return study


def _record(folder: Path, definition: dict[str, Any]) -> None:
    if not (folder / DEFINITION).exists():
        write_yaml(folder / DEFINITION, {"format": FORMAT_VERSION} | definition)


def _database(url: str) -> Any:
    """The URL may hold a password, so no message or file repeats it."""
    from sqlalchemy.exc import SQLAlchemyError

    try:
        return optuna.storages.RDBStorage(url)
    except (SQLAlchemyError, ImportError, ValueError) as error:
        cause = str(error.__cause__ or error).replace(url, "the URL").splitlines()[0]
        raise ConfigError(f"cannot open the storage: {cause}") from None


def _mended(journal: Path) -> Path:
    """Without the lock and the half line that a killed process may have left."""
    journal.with_name(f"{journal.name}.lock").unlink(missing_ok=True)
    if journal.exists():
        os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
    return journal


def _require_same(saved: dict[str, Any], definition: dict[str, Any], where: object) -> None:
    """A setting that only one of them has comes from another release, and is let pass."""
    if saved.get("format") != FORMAT_VERSION:
        raise ConfigError(
            f"{where} has study format {saved.get('format')!r}, and this canter reads "
            f"{FORMAT_VERSION}."
        )
    for name, value in definition.items():
        if (before := (_ADDED | saved).get(name, value)) != value:
            if isinstance(value, dict) and isinstance(before, dict):
                key = next(k for k in (*value, *before) if value.get(k, ...) != before.get(k, ...))
                name, value, before = f"{name}.{key}", value.get(key), before.get(key)
            raise ConfigError(
                f"{where} is another study: its {name} is {json.dumps(before)}, not "
                f"{json.dumps(value)}. Scores would not compare, so start this one elsewhere."
            )


def equip(study: optuna.Study, options: StudySettings, seed: int) -> None:
    """The sampler's seed moves on with the study, or a continued one would repeat its draws."""
    seed = (seed + 1_000_003 * len(study.trials)) % 2**32
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.sampler = (
            optuna.samplers.RandomSampler(seed)
            if options.sampler == "random"
            else optuna.samplers.TPESampler(
                seed=seed, multivariate=True, group=True, constant_liar=True
            )
        )
    study.pruner = {
        "median": optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=0),
        "halving": optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
        "none": optuna.pruners.NopPruner(),
    }[options.pruner]
