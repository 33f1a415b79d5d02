"""Setting up JAX. Whatever the user has set already is left alone."""

import os
from typing import Any

import jax
import numpy as np

from canter.compiled.programs import require_backend
from canter.training.forks import refuse_a_fork
from canter.training.unwritten import can_stay_unwritten, put_without_zeros


def prepare_jax() -> None:
    refuse_a_fork()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    require_backend()


def put(tree: Any, device: Any) -> Any:
    """Copies on the device that programs may overwrite, with Python's numbers in 32 bits."""

    def narrow(leaf: Any) -> Any:
        if type(leaf) is int and leaf < 2**31:
            return np.int32(leaf)
        return np.float32(leaf) if type(leaf) in (int, float) else leaf

    leaves, structure = jax.tree.flatten(jax.tree.map(narrow, tree))
    large = {n: x for n, x in enumerate(leaves) if can_stay_unwritten(x, device)}
    small = [None if n in large else x for n, x in enumerate(leaves)]
    copies = jax.device_put(small, device, may_alias=False)
    for index, array in large.items():
        copies[index] = put_without_zeros(array, device)
    return jax.tree.unflatten(structure, copies)
