"""Paths on the command line are made absolute, since an env may change the working directory."""

from pathlib import Path

_launched_in: list[Path] = []


def fixed(path: Path) -> Path:
    """Call this before any env is built."""
    _launched_in[:] = [Path.cwd()]
    return path.absolute()


def shown(path: Path | None) -> str:
    """As the user would type it where the command was launched."""
    inside = path and _launched_in and path.is_relative_to(_launched_in[0])
    return str(path.relative_to(_launched_in[0]) if path and inside else path)
