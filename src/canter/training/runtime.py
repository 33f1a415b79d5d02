"""Setting up JAX. Whatever the user has set already is left alone."""

import os
from pathlib import Path
from typing import Any

import jax

from canter.errors import ConfigError


def prepare_jax() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "canter" / "jax"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def find_device(name: str, *, compiled: bool) -> Any:
    """`auto` is the CPU for Python envs, whose small batches gain nothing elsewhere."""
    if name == "auto":
        return jax.devices(None if compiled else "cpu")[0]
    try:
        return jax.devices(name)[0]
    except RuntimeError:
        raise ConfigError(
            f"device is {name!r}, but JAX finds none. Install JAX's build for it, or use 'cpu'."
        ) from None
