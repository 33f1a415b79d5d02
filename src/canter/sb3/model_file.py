"""What a model's `save` writes: a zip of a policy file, all that is learned, and the settings."""

import json
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from canter.errors import PolicyFileError
from canter.files import replacing
from canter.policy import Policy
from canter.policy_file import PolicyFile, policy_bytes
from canter.sb3 import pickles
from canter.sb3.archive import read_member

FORMAT_VERSION = 1
_NOTES, _POLICY, _STATE = "canter.json", "policy.safetensors", "state.safetensors"
_REPLAY_KEY = "canter_replay"


class Saved(NamedTuple):
    policy: Policy
    state: dict[str, np.ndarray]
    """Empty if only the policy is known."""
    notes: dict[str, Any]


def with_suffix(path: Any, suffix: str) -> Path:
    """As in SB3, only a name that has none gets it. The folder is made."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path) if Path(path).suffix else Path(f"{path}{suffix}")


def write_model(path: Path, saved: Saved) -> None:
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        policy = saved.policy
        archive.writestr(_POLICY, policy_bytes(path, policy.actor, policy.weights, policy.origin))
        archive.writestr(_STATE, safetensors.numpy.save(saved.state))
        archive.writestr(_NOTES, json.dumps({"format": FORMAT_VERSION, **saved.notes}))


def is_ours(path: Path) -> bool:
    with pickles.blamed(path), zipfile.ZipFile(path) as archive:
        return _NOTES in archive.namelist()


def read_model(path: Path, makers: Mapping[str, Any]) -> Saved:
    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
            notes = json.loads(read_member(archive, _NOTES))
            _require_known(path, notes.pop("format"))
            Path(folder, _POLICY).write_bytes(read_member(archive, _POLICY))
            file = PolicyFile(Path(folder, _POLICY))
            file.path = path
            state = safetensors.numpy.load(read_member(archive, _STATE))
    except (
        zipfile.BadZipFile,
        safetensors.SafetensorError,
        KeyError,
        json.JSONDecodeError,
    ) as error:
        raise PolicyFileError(f"{path} is damaged: {error}") from None
    return Saved(Policy(*file.restore(makers), file.origin), state, notes)


def write_replay(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with replacing(path) as draft:
        safetensors.numpy.save_file(arrays, draft, {_REPLAY_KEY: str(FORMAT_VERSION)})


def read_replay(path: Path) -> dict[str, np.ndarray]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            _require_known(path, int(file.metadata()[_REPLAY_KEY]))
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, KeyError, TypeError):
        raise PolicyFileError(
            f"{path} is damaged, or not from canter's save_replay_buffer. SB3's cannot be read."
        ) from None


def _require_known(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise PolicyFileError(
            f"{path} has format {version}, and this canter reads up to {FORMAT_VERSION}. "
            "Upgrade canter."
        )
