"""RL Zoo's run folders: `<log folder>/<algorithm>/<env>_<n>`."""

import re
from pathlib import Path
from typing import Any

from canter.errors import ConfigError
from canter.policy import Policy
from canter.sb3 import model_file
from canter.sb3.archive import Archive, find_zip
from canter.sb3.convert import convert
from canter.sb3.vec_wrappers import read_normalizer
from canter.sb3.zoo_config import Entry, read_file

CONFIG, ARGUMENTS, NORMALIZER = "config.yml", "args.yml", "vecnormalize.pkl"


def file_name(env_id: str) -> str:
    return env_id.rpartition(":")[2].replace("/", "-")


def numbered(parent: Path, pattern: str) -> dict[int, Path]:
    matches = ((re.fullmatch(pattern, path.name), path) for path in parent.glob("*"))
    return {int(match[1]): path for match, path in matches if match}


def run_folders(parent: Path, env_id: str) -> dict[int, Path]:
    return numbered(parent, rf"{re.escape(file_name(env_id))}_(\d+)(_[0-9a-f-]{{36}})?")


def settings_folder(model: Path) -> Path | None:
    """The one beside a model that holds the run's config."""
    found = [path.parent for path in model.parent.glob(f"*/{CONFIG}")]
    named = [x for x in found if x.name == model.stem or model.parent.name.startswith(f"{x.name}_")]
    return named[0] if named else None


def saved_entry(folder: Path, env_id: str | None, env_kwargs: Any = None) -> Entry:
    """The settings of the run whose config is in `folder`."""
    entry = read_file(folder / CONFIG)
    arguments = read_file(folder / ARGUMENTS) if (folder / ARGUMENTS).is_file() else {}
    env_id = env_id or arguments.get("env") or folder.name
    kwargs = {**Entry.parse(entry, env_id).env.kwargs, **(arguments.get("env_kwargs") or {})}
    return Entry.parse(entry | {"env_kwargs": kwargs | (env_kwargs or {})}, env_id)


def import_policy(model: Path, normalizer: Path | None = None, env_id: str | None = None) -> Policy:
    """An SB3 agent as a policy that takes raw observations. No code in its files runs."""
    path = find_zip(model)
    if model_file.is_ours(path):
        saved = model_file.read_model(path, {})
        if normalizer or saved.notes.get("outside_statistics"):
            raise ConfigError(f"{path} is canter's, and cannot be joined with SB3's statistics.")
        return saved.policy
    archive, folder = Archive(path), settings_folder(path)
    entry = saved_entry(folder, env_id) if folder else None
    candidates = [
        path.with_name(re.sub(r"_(\d+_steps)\.zip$", r"_vecnormalize_\1.pkl", path.name)),
        (folder or path.parent / path.stem) / NORMALIZER,
        path.with_name(NORMALIZER),
    ]
    normalizer = normalizer or next((x for x in candidates if x != path and x.is_file()), None)
    statistics = read_normalizer(normalizer)[1] if normalizer else None
    if normalizer is None and _was_normalized(archive, entry):
        raise ConfigError(
            f"{path} was trained on normalised observations, and its {NORMALIZER} is not beside "
            "it. Name that with --normalizer."
        )
    if statistics and entry and (entry.frame_stack or 1) > 1:
        statistics = statistics.stacked(entry.frame_stack or 1)
    policy = convert(archive, statistics, _plain_env(entry) if entry else env_id and {"id": env_id})  # type: ignore[arg-type]
    policy.origin["normalizer"] = normalizer and normalizer.name
    return policy


def _was_normalized(archive: Archive, entry: Entry | None) -> bool:
    """Without a config, only an on-policy agent's file tells."""
    if entry:
        return entry.normalize is not None and entry.normalize.get("norm_obs", True)
    raw, seen = (archive.data.get(name) for name in ("_last_original_obs", "_last_obs"))
    return "buffer_size" not in archive.data and bool(raw and seen) and raw != seen


def _plain_env(entry: Entry) -> dict[str, Any] | None:
    """None unless canter builds it the same from a policy file, which imports nothing."""
    atari = "stack_num" in entry.env.kwargs
    if entry.env.modules or entry.vec_wrappers or (entry.frame_stack and not atari):
        return None
    return entry.env.replace(frame_stack=entry.frame_stack).to_dict()
