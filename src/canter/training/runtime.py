"""Setting up JAX. Whatever the user has set already is left alone."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from canter.training.forks import refuse_a_fork


def prepare_jax() -> None:
    refuse_a_fork()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "canter" / "jax"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def put(tree: Any, device: Any) -> Any:
    """Copies on the device that programs may overwrite, with Python's numbers in 32 bits."""

    def narrow(leaf: Any) -> Any:
        if type(leaf) is int and leaf < 2**31:
            return np.int32(leaf)
        return np.float32(leaf) if type(leaf) in (int, float) else leaf

    return jax.device_put(jax.tree.map(narrow, tree), device, may_alias=False)
