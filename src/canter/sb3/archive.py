"""The zip file in which SB3 saves an agent. Reading it needs no torch."""

import base64
import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from canter.errors import PolicyFileError
from canter.sb3 import pickles

MAX_MEMBER_BYTES = 2**31
_STORAGES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
}


def find_zip(path: Any) -> Path:
    """As in SB3, the name may leave out `.zip`."""
    for candidate in (Path(path), Path(f"{path}.zip")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"cannot open the model {path}. There is no such file.")


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    if name not in archive.namelist():
        raise KeyError(name)
    if archive.getinfo(name).file_size > MAX_MEMBER_BYTES:
        raise ValueError(f"its {name} is above the limit of {MAX_MEMBER_BYTES:,} bytes")
    return archive.read(name)


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        with pickles.blamed(path), zipfile.ZipFile(path) as archive:
            self.data: dict[str, Any] = dict(json.loads(read_member(archive, "data")))
            self.tensors = _read_tensors(read_member(archive, "policy.pth"))
            names = {*archive.namelist()} & {"pytorch_variables.pth"}
            self.variables = {
                k: v for name in names for k, v in _read_tensors(read_member(archive, name)).items()
            }
        if not all(np.isfinite(tensor).all() for tensor in self.tensors.values()):
            raise PolicyFileError(f"the weights in {path} are not finite.")

    def __getitem__(self, name: str) -> Any:
        """An attribute of the model. Only those that are asked for are unpickled."""
        value = self.data[name]
        if isinstance(value, dict) and ":serialized:" in value:
            with pickles.blamed(f"the {name} of {self.path}"):
                return pickles.loads(base64.b64decode(value[":serialized:"]))
        return value


def _read_tensors(data: bytes) -> dict[str, np.ndarray]:
    file = io.BytesIO(data)
    if data.startswith(b"PK"):
        with zipfile.ZipFile(file) as archive:
            root = archive.namelist()[0].partition("/")[0]
            records = pickles.loads(read_member(archive, f"{root}/data.pkl")) or {}
            storages = {key: read_member(archive, f"{root}/data/{key}") for key in _kinds(records)}
    else:  # Before torch 1.6: five pickles, and then each storage after its length.
        _, _, _, records, keys = (pickles.Unpickler(file).load() for _ in range(5))
        kinds = _kinds(records)
        storages = {
            key: file.read(int.from_bytes(file.read(8), "little") * kinds[key].itemsize)
            for key in keys
        }
    kinds, tensors = _kinds(records), {}
    for name, record in records.items():
        (_, _, key, *_), offset, shape, strides = _arguments(record)
        size = kinds[key].itemsize
        if math.prod(shape) * size > len(storages[key]):
            raise ValueError(f"its tensor {name} is cut short")
        steps = [stride * size for stride in strides]
        tensors[name] = np.ndarray(shape, kinds[key], storages[key], offset * size, steps).astype(
            float
        )
    return tensors


def _arguments(tensor: Any) -> Any:
    """Its storage, offset, shape and strides."""
    return (tensor.arguments[0] if tensor.name == "_rebuild_parameter" else tensor).arguments[:4]


def _kinds(records: dict[str, Any]) -> dict[str, np.dtype[Any]]:
    """The dtype of each storage, by its key."""
    storages = (_arguments(record)[0] for record in records.values())
    return {key: np.dtype(_STORAGES[kind.name]) for _, kind, key, *_ in storages}
