"""Settings that work, by algorithm and env id, and by the env's spaces where there are none."""

from pathlib import Path
from typing import Any

from canter.files import read_yaml
from canter.spaces import Layout, is_image


def find_preset(
    algorithm: str, env_id: str | None, observations: Layout
) -> tuple[str, dict[str, Any]]:
    """The preset's name and its settings."""
    presets = read_yaml(Path(__file__).with_name(f"{algorithm}.yaml"))
    if env_id not in presets:
        env_id = "images" if any(map(is_image, observations.leaves)) else "vectors"
    return env_id, presets[env_id]
