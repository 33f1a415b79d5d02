"""Reading SB3's pickles without running them.

Each name that a pickle may use stands for a record, which keeps its arguments and does nothing.
No real class or function is looked up. Arrays and spaces are then built from the records.
"""

import collections
import contextlib
import io
import pickle
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from canter.errors import CanterError, PolicyFileError

_ALLOWED = re.compile(
    r"""gym(nasium)?\.spaces\.\w+\.(Box|Discrete|MultiDiscrete|MultiBinary|Dict)
    | gym\.utils\.seeding\.RandomNumberGenerator(\._generator_ctor)?
    | numpy\.(ndarray|dtype)
    | numpy\._?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer)
    | numpy\.random\.(_pickle\.__\w+_ctor|bit_generator\.\w+|_?\w+\.(PCG64|MT19937))
    | stable_baselines3\.common\.(
        vec_env\.vec_normalize\.VecNormalize | running_mean_std\.RunningMeanStd
        | torch_layers\.\w+ | sb2_compat\.rmsprop_tf_like\.RMSpropTFLike)
    | torch\.(_utils\._rebuild_(tensor_v2|parameter) | (Float|Double|Half|Long)Storage | device
        | nn\.modules\.activation\.\w+ | optim\.\w+\.\w+)
    """,
    re.VERBOSE,
)


class Record:
    """A call that was not made."""

    name: ClassVar[str]
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> "Record":
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if not _ALLOWED.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(
                f"it holds {module}.{name}, which is not on canter's list of what a pickle may hold"
            )
        return type(name, (Record,), {"name": name})

    def persistent_load(self, identifier: Any) -> Any:
        """How torch refers to the numbers of a tensor."""
        return identifier


def loads(data: bytes) -> Any:
    return Unpickler(io.BytesIO(data)).load()


@contextlib.contextmanager
def blamed(source: object) -> Iterator[None]:
    try:
        yield
    except CanterError:
        raise
    except (
        *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, EOFError, RecursionError),
        *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
    ) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise PolicyFileError(f"cannot read {source} as Stable-Baselines3's: {reason}.") from None


def dtype(record: Any) -> np.dtype[Any]:
    if not re.fullmatch(r"[biuf][1248]", code := record.arguments[0]):
        raise ValueError(f"it holds an array of {code!r}, which is not of numbers")
    return np.dtype(record.state[1] + code)


def array(value: Any) -> np.ndarray:
    """Of a number, or of the record of one of NumPy's arrays or scalars."""
    if not isinstance(value, Record):
        return np.asarray(value)
    if value.name == "scalar":
        return np.frombuffer(value.arguments[1], dtype(value.arguments[0])).reshape(())
    if value.name == "_frombuffer":
        data, kind, shape, order = value.arguments
    else:
        _, shape, kind, fortran, data = value.state
        order = "F" if fortran else "C"
    return np.frombuffer(data, dtype(kind)).reshape(shape, order=order)


def space(record: Any) -> spaces.Space[Any]:
    """Gymnasium's space, from its own or from Gym's."""
    state = record.state
    match record.name:
        case "Box":
            low, high = array(state["low"]), array(state["high"])
            kind = dtype(state["dtype"]).type
            return spaces.Box(low.astype(kind), high.astype(kind), dtype=kind)
        case "Discrete":
            return spaces.Discrete(int(array(state["n"])), start=int(array(state.get("start", 0))))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(array(state["nvec"]))
        case "MultiBinary":
            return spaces.MultiBinary(array(state["n"]).tolist())
    return spaces.Dict([(key, space(item)) for key, item in state["spaces"].items()])
