"""canter's own folder for JAX's persistent compilation cache.

JAX has one cache for a whole process. It points to this folder only while a program of canter's
compiles, so the user's programs stay out of it, and the user's settings are as they left them.
"""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

MAX_BYTES = 500_000_000
_FOLDER, _MAX_SIZE = "jax_compilation_cache_dir", "jax_compilation_cache_max_size"
_MIN_SECONDS = "jax_persistent_cache_min_compile_time_secs"
_JAX_MIN_SECONDS, _OWN_MIN_SECONDS = 1.0, 0.05
_CACHE_ERROR = r"Error (reading|writing) persistent compilation cache entry for '([\w.-]*)"


@contextlib.contextmanager
def disk_cache() -> Iterator[None]:
    """What compiles within it is cached. A cache folder that the user has set is used as it is."""
    settings = jax.config.values
    if settings[_FOLDER] is not None or not settings["jax_enable_compilation_cache"]:
        yield
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "canter" / "jax"
    # JAX's own eviction fails for good once a kill has left an entry without its time stamp.
    changes: dict[str, object] = {_FOLDER: str(folder), _MAX_SIZE: -1}
    if settings[_MIN_SECONDS] == _JAX_MIN_SECONDS and _MIN_SECONDS.upper() not in os.environ:
        changes[_MIN_SECONDS] = _OWN_MIN_SECONDS
    with _jax_settings(changes), _replacing_damaged(folder):
        yield
    _evict(folder, MAX_BYTES if settings[_MAX_SIZE] < 0 else settings[_MAX_SIZE])


@contextlib.contextmanager
def _jax_settings(changes: dict[str, object]) -> Iterator[None]:
    def apply(values: dict[str, object]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    before = {name: jax.config.values[name] for name in changes}
    try:
        apply(changes)
        yield
    finally:
        apply(before)


@contextlib.contextmanager
def _replacing_damaged(folder: Path) -> Iterator[None]:
    """JAX never overwrites an entry. It warns with the name of the program that it could not read,
    and then compiles and stores that, so entries that are deleted at the warning are replaced.

    A folder that is full or read-only costs compilations, and is no reason for a warning.
    """
    show_other = warnings.showwarning

    def show(message: Warning | str, *details: Any, **options: Any) -> None:
        if not (error := re.match(_CACHE_ERROR, str(message))):
            show_other(message, *details, **options)
        elif error[1] == "reading":
            with contextlib.suppress(OSError):
                for entry in folder.glob(f"{error[2]}-*"):
                    entry.unlink(missing_ok=True)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _CACHE_ERROR)
        warnings.showwarning = show
        yield


def _evict(folder: Path, max_bytes: int) -> None:
    """Delete the least recently used entries that do not fit."""
    with contextlib.suppress(OSError):  # Another process may be deleting the same ones.
        entries = [(path.stat(), path) for path in folder.rglob("*") if path.is_file()]
        entries.sort(key=lambda entry: max(entry[0].st_atime, entry[0].st_mtime), reverse=True)
        total = 0
        for status, path in entries:
            total += status.st_size
            if total > max_bytes:
                path.unlink(missing_ok=True)
