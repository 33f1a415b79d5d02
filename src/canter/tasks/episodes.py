"""Recorded episodes: canter's own file of them, and Minari's data sets."""

import itertools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from canter.envs.registry import needs_extra
from canter.errors import ConfigError
from canter.storage.formats import EPISODES
from canter.storage.limits import parse_json
from canter.storage.tensors import all_tensors, metadata_of, open_tensors, write_tensors
from canter.trajectories import Trajectory

_KEY = "canter_episodes"


def save_episodes(path: str | os.PathLike[str], episodes: Sequence[Trajectory]) -> None:
    """One safetensors file, with the episodes' arrays end to end."""
    if not episodes or any(episode.reward.ndim != 1 for episode in episodes):
        raise ConfigError("save_episodes takes episodes, such as Sampler.trajectories gives.")
    tensors = {"lengths": np.array(list(map(len, episodes)))}

    def stored(*parts: np.ndarray) -> str:
        tensors[name := str(len(tensors))] = np.ascontiguousarray(np.concatenate(parts))
        return name

    header = {"format": EPISODES.version, "fields": jax.tree.map(stored, *map(vars, episodes))}
    write_tensors(EPISODES, Path(path), tensors, {_KEY: json.dumps(header)})


def load_episodes(path: str | os.PathLike[str]) -> list[Trajectory]:
    with open_tensors(EPISODES, Path(path)) as file:
        header = parse_json(metadata_of(file, _KEY))
        header, arrays = EPISODES.read(header, header["format"], Path(path)), all_tensors(file)
        lengths = arrays.pop("lengths")
        ends = np.cumsum(lengths).tolist()
        steps = {len(array) for array in arrays.values()}
        if (lengths < 0).any() or steps != {ends[-1]} or len(ends) > ends[-1]:
            raise ValueError("the lengths of its episodes do not add up to those of its arrays")
        whole = Trajectory(**_with_arrays(header["fields"], arrays))
        if any(x.ndim != 1 for x in (whole.reward, whole.terminated, whole.truncated)):
            raise ValueError("it does not have one reward and one ending for each step")
        return [whole[start:stop] for start, stop in itertools.pairwise([0, *ends])]


def _with_arrays(names: Any, unused: dict[str, np.ndarray]) -> Any:
    if isinstance(names, dict):
        return {key: _with_arrays(item, unused) for key, item in names.items()}
    if isinstance(names, list):
        return tuple(_with_arrays(item, unused) for item in names)
    return None if names is None else unused.pop(names)


def as_episodes(data: Any) -> list[Trajectory]:
    """From trajectories, a file of them, a Minari data set, or the id of one on this machine."""
    if isinstance(data, os.PathLike) or (isinstance(data, str) and data.endswith(".safetensors")):
        return load_episodes(data)
    if isinstance(data, str):
        with needs_extra("A Minari data set", "minari"):
            import minari

        try:
            data = minari.load_dataset(data)
        except (FileNotFoundError, ValueError) as error:
            raise ConfigError(f"cannot open the Minari data set {data!r}: {error}") from None
    if hasattr(data, "iterate_episodes"):
        return list(map(_from_minari, data.iterate_episodes()))
    given = [data] if isinstance(data, Trajectory) else data
    if not (isinstance(given, Sequence) and all(isinstance(x, Trajectory) for x in given)):
        raise ConfigError(
            f"episodes are a list of Trajectory, a file or a Minari data set, not {data!r:.80}."
        )
    return [episode for each in given for episode in each.split()]


def _from_minari(episode: Any) -> Trajectory:
    """Its observations and infos have one more row, for where the last action led."""
    masks = (episode.infos or {}).get("action_mask")
    return Trajectory(
        reward=episode.rewards,
        terminated=episode.terminations,
        truncated=episode.truncations,
        observation=jax.tree.map(lambda x: x[:-1], episode.observations),
        action=episode.actions,
        action_mask=None if masks is None else masks[:-1],
    )
