"""The precision of JAX's matrix products."""

import contextlib

import jax


def full_precision() -> contextlib.AbstractContextManager[None]:
    """Within it, JAX multiplies matrices in true float32, unless the user has set a precision."""
    users = jax.config.values["jax_default_matmul_precision"]
    return jax.default_matmul_precision(users or "highest")
