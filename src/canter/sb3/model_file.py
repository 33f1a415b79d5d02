"""What a model's `save` writes: a zip of a policy file, all that is learned, and the settings."""

import json
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import msgspec
import numpy as np
import safetensors.numpy

from canter.policy import Policy
from canter.policy_file import PolicyFile, policy_bytes
from canter.sb3 import pickles
from canter.settings import Natural
from canter.storage.atomic import replacing
from canter.storage.formats import SB3_MODEL, SB3_REPLAY
from canter.storage.tensors import (
    all_tensors,
    load_tensors,
    metadata_of,
    open_tensors,
    write_tensors,
)
from canter.storage.zips import open_zip

_NOTES, _POLICY, _STATE = "canter.json", "policy.safetensors", "state.safetensors"
_REPLAY_KEY = "canter_replay"


class _Normalized(TypedDict):
    observations: bool
    rewards: bool


class _Run(TypedDict):
    normalize: _Normalized
    clip_observations: float
    clip_rewards: float


class _Notes(TypedDict):
    """What `load` relies on."""

    settings: dict[str, Any]
    run: _Run
    model: dict[Literal["verbose", "seed"], bool | Natural | None]
    num_timesteps: int
    exploration_rate: float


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
        archive.writestr(_NOTES, json.dumps({"format": SB3_MODEL.version, **saved.notes}))


def is_ours(path: Path) -> bool:
    with pickles.blamed(path), open_zip(path) as archive:
        return _NOTES in archive.names


def read_model(path: Path, makers: Mapping[str, Any]) -> Saved:
    with SB3_MODEL.reading(path), open_zip(path) as archive:
        notes = archive.read_json(_NOTES)
        notes = SB3_MODEL.read(notes, notes.pop("format"), path)
        notes |= msgspec.convert(notes, _Notes)
        data, state = archive.read(_POLICY), load_tensors(archive.read(_STATE))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _POLICY).write_bytes(data)
        policy = PolicyFile(Path(folder, _POLICY), source=path)
    return Saved(Policy(*policy.restore(makers), policy.origin), state, notes)


def write_replay(path: Path, arrays: dict[str, np.ndarray]) -> None:
    write_tensors(SB3_REPLAY, path, arrays, {_REPLAY_KEY: str(SB3_REPLAY.version)})


def read_replay(path: Path) -> dict[str, np.ndarray]:
    path.stat()  # As in SB3, a missing file is a FileNotFoundError.
    with open_tensors(SB3_REPLAY, path) as file:
        version = int(metadata_of(file, _REPLAY_KEY))
        return SB3_REPLAY.read(all_tensors(file), version, path)
