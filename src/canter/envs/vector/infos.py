"""Info dicts, from one per env to Gymnasium's batched form.

Each block turns its own infos into columns, so that the work is shared and little is pickled.
"""

import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from canter.arrays import Leaves, detached
from canter.errors import EnvError

Column: TypeAlias = tuple[Sequence[int], Any, Any]
"""The envs that gave a key, a format, and their values.

With the format (dtype, shape) the values are bytes. With `dict` they are nested `Columns`, and
with `list` a list of objects.
"""
Columns: TypeAlias = dict[Any, Column]

_NUMBERS = (float, int, np.number, np.bool_)
_STRUCT_CODES = {float: "d", np.float64: "d", np.float32: "f", bool: "?"}
"""For the commonest values, which `struct` packs several times faster than NumPy does."""


def to_columns(infos: Sequence[tuple[int, dict[Any, Any]]]) -> Columns:
    """Copies of the values of (env, info) pairs."""
    gathered: dict[Any, tuple[list[int], list[Any]]] = {}
    for env, info in infos:
        for key, value in info.items():
            if key in gathered:
                envs, values = gathered[key]
                envs.append(env)
                values.append(value)
            else:
                gathered[key] = [env], [value]
    return {key: _pack(envs, values) for key, (envs, values) in gathered.items()}


def _pack(envs: list[int], values: list[Any]) -> Column:
    kinds = {*map(type, values)}
    if len(kinds) == 1 and (code := _STRUCT_CODES.get(type(values[0]))):
        return envs, (code, ()), struct.pack(code * len(values), *values)
    if all(issubclass(kind, _NUMBERS) for kind in kinds) or (
        kinds == {np.ndarray} and len({value.shape for value in values}) == 1
    ):
        array = np.array(values)
        if array.dtype.kind in "biufc":
            return envs, (array.dtype.str, array.shape[1:]), array.tobytes()
    if all(issubclass(kind, dict) for kind in kinds):
        return envs, dict, to_columns(list(zip(envs, values, strict=True)))
    return envs, list, detached(values)


def batch(blocks: Sequence[Columns], n_envs: int) -> dict[Any, Any]:
    """Each key as an array over all envs, beside `_key`, the mask of the envs that gave it.

    The array's dtype holds every env's value: one env's 0 does not truncate another's 0.5.
    """
    joined = dict(blocks[0])
    for columns in blocks[1:]:
        for key, column in columns.items():
            joined[key] = _join(joined[key], column) if key in joined else column
    infos, everyone = {}, np.frombuffer(b"\1" * n_envs, bool)
    for key, (envs, form, values) in joined.items():
        if len(envs) == n_envs:
            mask = everyone.copy()
        else:
            mask = np.zeros(n_envs, bool)
            mask.put(envs, True)
        if form is dict:
            array: Any = batch([values], n_envs)
        elif form is list:
            array = np.empty(n_envs, object)
            for env, value in zip(envs, values, strict=True):
                array[env] = value
        elif len(envs) == n_envs:
            array = np.ndarray((n_envs, *form[1]), form[0], bytearray(values))
        else:
            array = np.zeros((n_envs, *form[1]), form[0])
            array[mask] = np.ndarray((len(envs), *form[1]), form[0], values)
        infos[key], infos[f"_{key}"] = array, mask
    return infos


def _join(first: Column, second: Column) -> Column:
    """The column that one block would have made of both, whose envs are in rising order."""
    envs = [*first[0], *second[0]]
    if first[1] == second[1] and first[1] is not dict and first[1] is not list:
        return envs, first[1], first[2] + second[2]
    return _pack(envs, _unpack(*first) + _unpack(*second))


def _unpack(envs: Sequence[int], form: Any, values: Any) -> list[Any]:
    if form is list:
        return list(values)
    if form is not dict:
        return list(np.ndarray((len(envs), *form[1]), form[0], values))
    infos: dict[int, dict[Any, Any]] = {env: {} for env in envs}
    for key, column in values.items():
        for env, value in zip(column[0], _unpack(*column), strict=True):
            infos[env][key] = value
    return list(infos.values())


def of_step(infos: dict[Any, Any], ended: np.ndarray) -> list[dict[Any, Any]]:
    """From batched infos, the one that each env's `step` gave, and not the reset after it."""
    each = by_env(infos, len(ended))
    if (final := infos.get("final_info")) is not None:
        for env, info in enumerate(by_env(final, len(ended))):
            each[env] = info if ended[env] else each[env]
    return each


def columns_of(infos: dict[Any, Any], ended: np.ndarray, keys: Sequence[str]) -> Leaves:
    """What each env's `step` gave under each of `keys`, which must be numbers."""
    each = of_step(infos, ended) if keys else []
    try:
        return tuple(np.array([info[key] for info in each], np.float32) for key in keys)
    except KeyError as error:
        raise EnvError(f"the algorithm needs info[{error}] from every step of the env.") from None


def by_env(infos: dict[Any, Any], n_envs: int) -> list[dict[Any, Any]]:
    """The reverse of `batch`. Some vector envs give no masks."""
    each: list[dict[Any, Any]] = [{} for _ in range(n_envs)]
    left_out = {"final_info", "final_obs", *(f"_{key}" for key in infos)}
    for key, column in infos.items():
        if key in left_out or not isinstance(column, dict | np.ndarray | list | tuple):
            continue
        if isinstance(column, dict):
            column = by_env(column, n_envs)
        elif isinstance(column, np.ndarray) and column.dtype != object:
            column = column.copy()
        else:
            column = detached(list(column))
        masks = infos[f"_{key}"].tolist() if f"_{key}" in infos else [True] * n_envs
        for info, value, given in zip(each, column, masks, strict=False):
            if given:
                info[key] = value
    return each
