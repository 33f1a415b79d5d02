"""What SB3's pickles hold, as arrays and spaces that are built from inert records.

Only the parts that are used are checked, so it does not matter what else was saved with them.
"""

import contextlib
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from canter.errors import ConfigError, PolicyFileError
from canter.storage.formats import cause_of
from canter.storage.limits import MALFORMED, one_line, require_bounded
from canter.storage.pickled import Record, read_pickle

MAX_VALUES, SPARE_BYTES = 500_000, 2**26
_ALLOWED = re.compile(
    r"""gym(nasium)?\.spaces\.\w+\.(Box|Discrete|MultiDiscrete|MultiBinary|Dict)
    | (builtins|__builtin__)\.(frozen)?set
    | numpy\.(ndarray|dtype)
    | numpy\._?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer)
    | stable_baselines3\.common\.(
        vec_env\.vec_normalize\.VecNormalize | running_mean_std\.RunningMeanStd
        | torch_layers\.\w+)
    | torch\.(_utils\._rebuild_(tensor_v2|parameter) | (Float|Double|Half|Long)Storage | device
        | nn\.modules\.activation\.\w+)
    """,
    re.VERBOSE,
)
_OF_A_SPACE = "low", "high", "dtype", "n", "start", "nvec", "spaces"
"""The attributes of a space that are read. Its generator of random numbers is not among them."""


def loads(data: bytes, pick: Callable[[Any], Any] = lambda whole: whole) -> Any:
    """The part of a pickle that `pick` takes."""
    return checked(pick(read_pickle(io.BytesIO(data))), len(data))


def checked(value: Any, size: int) -> Any:
    """A value from a pickle of `size` bytes, which is safe to walk and names only what it may."""
    require_bounded(value, _parts, MAX_VALUES, SPARE_BYTES + size)
    return value


def require_allowed(record: Record) -> None:
    if not _ALLOWED.fullmatch(record.path):
        raise ValueError(
            f"it holds {record.path}, which is not on canter's list of what a pickle may hold"
        )


def _parts(value: Any) -> str | bytes | Iterable[Any]:
    if isinstance(value, Record):
        require_allowed(value)
        if ".spaces." in value.path and isinstance(value.state, dict):
            read = [value.state[name] for name in _OF_A_SPACE if name in value.state]
            return *value.arguments, *read
        return value.arguments, value.state
    if isinstance(value, dict):
        return itertools.chain.from_iterable(value.items())
    return value if isinstance(value, str | bytes | list | tuple) else ()


@contextlib.contextmanager
def blamed(source: object) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # What is not finite in the end is refused.
            yield
    except PolicyFileError:
        raise
    except ConfigError as error:
        raise ConfigError(f"{source}: {one_line(error)}") from None
    except MALFORMED as error:
        raise PolicyFileError(
            f"cannot read {source} as Stable-Baselines3's: {cause_of(error)}."
        ) from None


def dtype(record: Any) -> np.dtype[Any]:
    if not re.fullmatch(r"[biuf][1248]", code := record.arguments[0]):
        raise ValueError(f"it holds an array of {code!r}, which is not of numbers")
    return np.dtype((">" if record.state[1] == ">" else "<") + code)


def array(value: Any) -> np.ndarray:
    """Of numbers, or of the record of one of NumPy's arrays or scalars."""
    if isinstance(value, int | float):
        return np.asarray(value)
    if isinstance(value, list | tuple):
        return np.asarray([array(item) for item in value])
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
