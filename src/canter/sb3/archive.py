"""The zip file in which SB3 saves an agent. Reading it needs no torch."""

import base64
import io
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from canter.errors import PolicyFileError
from canter.sb3 import pickles
from canter.storage.limits import TooLargeError
from canter.storage.pickled import read_pickle
from canter.storage.sizes import elements
from canter.storage.zips import open_zip

MAX_TENSORS = 4096
_VARIABLES = "pytorch_variables.pth"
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


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        with pickles.blamed(path), open_zip(path) as archive:
            self.data = archive.read_json("data")
            self.tensors = _read_tensors(archive.read("policy.pth"))
            self._variables = archive.read(_VARIABLES) if _VARIABLES in archive.names else None
        if not all(np.isfinite(tensor).all() for tensor in self.tensors.values()):
            raise PolicyFileError(f"the weights in {path} are not finite.")

    def attribute(self, name: str, pick: Callable[[Any], Any] = lambda whole: whole) -> Any:
        """What `pick` takes of one of the model's. Only those that are asked for are unpickled."""
        value = self.data[name]
        with pickles.blamed(f"the {name} of {self.path}"):
            if isinstance(value, dict) and ":serialized:" in value:
                return pickles.loads(base64.b64decode(value[":serialized:"]), pick)
            return pick(value)

    def variable(self, name: str) -> float | None:
        """A number that is learned outside the policy, such as SAC's `log_ent_coef`."""
        with pickles.blamed(self.path):
            found = _read_tensors(self._variables).get(name) if self._variables else None
            return None if found is None else found.item()


def _read_tensors(data: bytes) -> dict[str, np.ndarray]:
    if data.startswith(b"PK"):
        with open_zip(data) as archive:
            root = archive.names[0].partition("/")[0]
            records = _records(pickles.loads(archive.read(f"{root}/data.pkl")))
            storages = {key: archive.read(f"{root}/data/{key}") for key in _kinds(records)}
    else:  # Before torch 1.6: five pickles, and then each storage after its length.
        file = io.BytesIO(data)
        *_, saved, keys = (pickles.checked(read_pickle(file), len(data)) for _ in range(5))
        records = _records(saved)
        kinds = _kinds(records)
        storages = {
            key: file.read(int.from_bytes(file.read(8), "little") * kinds[key].itemsize)
            for key in keys
        }
    kinds, tensors, total = _kinds(records), {}, 0
    for name, record in records.items():
        (_, _, key, *_), offset, shape, strides = _arguments(record)
        size, count = kinds[key].itemsize, elements(shape)
        if count * size > len(storages[key]):
            raise ValueError(f"its tensor {name} is cut short")
        total += count
        if total > 2 * len(data):  # SB3 lists a features extractor that is shared three times.
            raise TooLargeError("its tensors repeat the same numbers many times over")
        start, *steps = (operator.index(x) * size for x in (offset, *strides))
        tensors[name] = np.ndarray(shape, kinds[key], storages[key], start, steps).astype(float)
    return tensors


def _records(saved: Any) -> dict[str, Any]:
    """Older releases of SB3 save None for a variable that a model does not have."""
    if len(saved or ()) > MAX_TENSORS:
        raise TooLargeError(f"it has more than {MAX_TENSORS:,} tensors")
    return {name: record for name, record in (saved or {}).items() if record is not None}


def _arguments(tensor: Any) -> Any:
    """Its storage, offset, shape and strides."""
    return (tensor.arguments[0] if tensor.name == "_rebuild_parameter" else tensor).arguments[:4]


def _kinds(records: dict[str, Any]) -> dict[str, np.dtype[Any]]:
    """The dtype of each storage, by its key."""
    storages = (_arguments(record)[0] for record in records.values())
    return {key: np.dtype(_STORAGES[kind.name]) for _, kind, key, *_ in storages}
