"""canter's compiled programs, of which a process keeps a bounded number."""

import contextvars
import functools
import gc
import threading
from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

import jax

from canter import limits
from canter.compiled.disk_cache import with_disk_cache
from canter.errors import ConfigError

P = ParamSpec("P")
R = TypeVar("R")

MAX_PROGRAMS, MAX_MAPPINGS = 128, 30_000
"""JAX's caches in memory are emptied when either is reached."""
_BYTES_EACH, _FEWEST = 50_000_000, 16
"""With little memory there are fewer. A program holds about a fifth of the bytes counted for it."""
_SPARE_MAPPINGS = 1024
"""About what one large program takes. XLA aborts the process when it cannot have them."""

_compiling = contextvars.ContextVar("compiling", default=False)
_one_at_a_time = threading.RLock()
"""The disk cache is chosen through settings that all threads share."""


class _NotCompiledYet(Exception):
    pass


class Program(Generic[P, R]):
    """`jax.jit`, with room made before each compilation, and its result kept in canter's cache."""

    def __init__(
        self,
        function: Callable[P, R],
        static: tuple[int, ...] = (),
        donated: tuple[int, ...] = (),
    ) -> None:
        @functools.wraps(function)
        def traced(*args: P.args, **kwargs: P.kwargs) -> R:
            # JAX runs this only for arguments that it has no program for, so other calls pay
            # nothing for the check.
            if not _compiling.get():
                raise _NotCompiledYet
            return function(*args, **kwargs)

        self._name = function.__name__
        self._jitted = jax.jit(traced, static_argnums=static, donate_argnums=donated)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return self._jitted(*args, **kwargs)
        except _NotCompiledYet:
            pass
        require_backend()
        with _one_at_a_time:
            _loaded.make_room()
            token = _compiling.set(True)
            try:
                return with_disk_cache(self._name, lambda: self._jitted(*args, **kwargs))
            finally:
                _compiling.reset(token)


def program(
    static: tuple[int, ...] = (), donated: tuple[int, ...] = ()
) -> Callable[[Callable[P, R]], Program[P, R]]:
    """A decorator, which takes the positions of the static and the donated arguments."""
    return lambda function: Program(function, static, donated)


class _Loaded:
    """What has been compiled since JAX's caches were last emptied."""

    def __init__(self) -> None:
        self._programs = 0
        self._mappings_before = 0

    def make_room(self) -> None:
        """Programs that are still in use are loaded again when they are next called."""
        used, limit = limits.mappings()
        held, free = used - self._mappings_before, limit - used
        crowded = held > min(MAX_MAPPINGS, free - _SPARE_MAPPINGS)
        most = min(MAX_PROGRAMS, max(_FEWEST, limits.memory_limit().n_bytes // _BYTES_EACH))
        if self._programs >= most or (self._programs and crowded):
            jax.clear_caches()
            gc.collect()
            self._programs, used = 0, limits.mappings().used
        if not self._programs:
            self._mappings_before = used
        self._programs += 1


_loaded = _Loaded()


def require_backend() -> None:
    """Start the platforms that the user has named. Without a name, JAX falls back to the CPU."""
    platforms = jax.config.values["jax_platforms"]
    if platforms in (None, "", "cpu"):
        return
    try:
        jax.devices()
    except (RuntimeError, AssertionError) as error:  # JAX asserts if it skipped every platform.
        reason = " ".join(str(error).partition(" (set JAX_PLATFORMS")[0].split())
        raise ConfigError(
            f"JAX_PLATFORMS is {platforms!r}, but JAX cannot use that here: "
            f"{reason.rstrip('.') or 'it finds no such device'}. Unset it to use the CPU, or "
            "install the device's driver and JAX's build for it."
        ) from None
