"""Info dicts, from one per env to Gymnasium's batched form.

Each block turns its own infos into columns, so that the work is shared and little is pickled.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from canter.arrays import detached

Columns: TypeAlias = dict[Any, tuple[list[int], Any]]
"""For each key, the envs that gave it and their values.

The values are a list of objects, the columns of nested dicts, or (dtype, shape, bytes) of numbers.
"""

_NUMBERS = (float, int, np.number, np.bool_)


def to_columns(infos: Sequence[tuple[int, dict[Any, Any]]]) -> Columns:
    """Copies of the values of (env, info) pairs."""
    gathered: dict[Any, tuple[list[int], list[Any]]] = {}
    for env, info in infos:
        for key, value in info.items():
            column = gathered.get(key) or gathered.setdefault(key, ([], []))
            column[0].append(env)
            column[1].append(value)
    return {key: (envs, _pack(envs, values)) for key, (envs, values) in gathered.items()}


def _pack(envs: list[int], values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if all(issubclass(kind, _NUMBERS) for kind in kinds) or (
        kinds == {np.ndarray} and len({value.shape for value in values}) == 1
    ):
        array = np.array(values)
        if array.dtype.kind in "biufc":
            return array.dtype.str, array.shape[1:], array.tobytes()
    if all(issubclass(kind, dict) for kind in kinds):
        return to_columns(list(zip(envs, values, strict=True)))
    return detached(values)


def batch(blocks: Sequence[Columns], n_envs: int) -> dict[Any, Any]:
    """Each key as an array over all envs, beside `_key`, the mask of the envs that gave it.

    The array's dtype holds every env's value: one env's 0 does not truncate another's 0.5.
    """
    parts_by_key: dict[Any, list[tuple[list[int], Any]]] = {}
    for columns in blocks:
        for key, part in columns.items():
            parts_by_key.setdefault(key, []).append(part)
    infos: dict[Any, Any] = {}
    for key, parts in parts_by_key.items():
        envs = [env for part, _ in parts for env in part]
        infos[key] = _merge(parts, envs, n_envs)
        infos[f"_{key}"] = mask(envs, n_envs)
    return infos


def mask(envs: Sequence[int], n_envs: int) -> np.ndarray:
    flags = bytearray(n_envs)
    for env in envs:
        flags[env] = 1
    return np.frombuffer(flags, bool)


def _merge(parts: list[tuple[list[int], Any]], envs: list[int], n_envs: int) -> Any:
    packed = [values for _, values in parts]
    kinds = set(map(type, packed))
    if kinds == {dict}:
        return batch(packed, n_envs)
    if kinds == {tuple} and len({shape for _, shape, _ in packed}) == 1:
        values = np.concatenate([_numbers(*part) for part in parts])
        if len(envs) == n_envs:
            return values
        array = np.zeros((n_envs, *values.shape[1:]), values.dtype)
        array[envs] = values
        return array
    array = np.empty(n_envs, object)
    for part in parts:
        for env, value in zip(part[0], _unpack(*part), strict=True):
            array[env] = value
    return array


def _numbers(envs: list[int], packed: tuple[str, tuple[int, ...], bytes]) -> np.ndarray:
    dtype, shape, data = packed
    return np.ndarray((len(envs), *shape), dtype, data)


def _unpack(envs: list[int], packed: Any) -> list[Any]:
    if isinstance(packed, tuple):
        return list(_numbers(envs, packed).copy())
    if isinstance(packed, dict):
        infos: dict[int, dict[Any, Any]] = {env: {} for env in envs}
        for key, part in packed.items():
            for env, value in zip(part[0], _unpack(*part), strict=True):
                infos[env][key] = value
        return list(infos.values())
    return list(packed)
