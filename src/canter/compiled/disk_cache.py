"""canter's own folder for JAX's persistent compilation cache.

JAX has one cache for a whole process. It points to this folder only while a program of canter's
compiles, so the user's programs stay out of it, and the user's settings are as they left them.
"""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import jax
from jax.experimental.compilation_cache import compilation_cache

R = TypeVar("R")

MAX_BYTES = 500_000_000
_FOLDER, _MAX_SIZE = "jax_compilation_cache_dir", "jax_compilation_cache_max_size"
_MIN_SECONDS = "jax_persistent_cache_min_compile_time_secs"
_JAX_MIN_SECONDS, _OWN_MIN_SECONDS = 1.0, 0.05
_READ_ERROR = "Error reading persistent compilation cache"
_ANY_ERROR = "Error (reading|writing) persistent compilation cache"


def with_disk_cache(name: str, compile_and_run: Callable[[], R]) -> R:
    """Make the first call of the program `name`. A cache folder that the user has set is used."""
    settings = jax.config.values
    if settings[_FOLDER] is not None or not settings["jax_enable_compilation_cache"]:
        return compile_and_run()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "canter" / "jax"
    # JAX's own eviction fails for good once a kill has left an entry without its time stamp.
    changes: dict[str, object] = {_FOLDER: str(folder), _MAX_SIZE: -1}
    if settings[_MIN_SECONDS] == _JAX_MIN_SECONDS and _MIN_SECONDS.upper() not in os.environ:
        changes[_MIN_SECONDS] = _OWN_MIN_SECONDS
    with _jax_settings(changes):
        result = _replacing_damaged(folder, name, compile_and_run)
    _evict(folder, MAX_BYTES if settings[_MAX_SIZE] < 0 else settings[_MAX_SIZE])
    return result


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


def _replacing_damaged(folder: Path, name: str, compile_and_run: Callable[[], R]) -> R:
    """JAX never overwrites an entry, and says only which program's it could not read.

    A folder that is full or read-only costs compilations, and is no reason for a warning.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _ANY_ERROR)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", _READ_ERROR)
                return compile_and_run()
        except UserWarning as warning:
            if not str(warning).startswith(_READ_ERROR):
                raise
        with contextlib.suppress(OSError):
            for entry in folder.glob(f"jit_{name}-*"):
                entry.unlink(missing_ok=True)
        return compile_and_run()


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
