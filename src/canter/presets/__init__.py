"""Settings that work, by algorithm and env id, and by the kind of env where there are none."""

from pathlib import Path
from typing import Any

from canter.spaces import Layout, is_large_image
from canter.storage.yaml_files import read_yaml

_SHARED = {"ddpg": "td3", "tqc": "sac"}


def read_presets(algorithm: str) -> dict[str, Any]:
    path = Path(__file__).with_name(f"{algorithm}.yaml")
    shared = read_presets(_SHARED[algorithm]) if algorithm in _SHARED else {"vectors": {}}
    return shared | (read_yaml(path) if path.exists() else {})


def find_preset(
    algorithm: str, env_id: str | None, observations: Layout, atari: bool
) -> tuple[str, dict[str, Any]]:
    """The preset's name and its settings."""
    presets = read_presets(algorithm)
    kinds = {
        env_id: True,
        "atari": atari,
        "images": any(map(is_large_image, observations.leaves)),
        "vectors": True,
    }
    name = next(name for name, fits in kinds.items() if fits and name in presets)
    return str(name), presets[name]
