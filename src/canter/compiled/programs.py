"""canter's compiled programs, of which a process keeps a bounded number."""

import contextlib
import functools
import gc
import threading
from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

import jax

from canter import limits
from canter.compiled.disk_cache import disk_cache
from canter.errors import ConfigError

P = ParamSpec("P")
R = TypeVar("R")

MAX_PROGRAMS, MAX_MAPPINGS = 128, 30_000
"""JAX's caches in memory are emptied when either is reached."""
_BYTES_EACH, _FEWEST = 50_000_000, 16
"""With little memory there are fewer. A program holds about a fifth of the bytes counted for it."""
_SPARE_MAPPINGS = 1024
"""About what one large program takes. XLA aborts the process when it cannot have them."""

_one_at_a_time = threading.RLock()
"""The disk cache is chosen through settings that all threads share."""


class _Thread(threading.local):
    compilation: contextlib.ExitStack | None = None
    """What is open from the end of a trace to the end of the call that caused it."""


_thread = _Thread()


class _NoRoom(Exception):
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
            """JAX runs this only before it compiles, so other calls pay nothing for it."""
            if _loaded.is_full():
                raise _NoRoom
            require_backend()
            result = function(*args, **kwargs)
            _thread.compilation = compilation = contextlib.ExitStack()
            compilation.enter_context(_one_at_a_time)
            compilation.enter_context(disk_cache())
            compilation.callback(_loaded.count_one)
            return result

        self._function = function
        self._jit = functools.partial(jax.jit, static_argnums=static, donate_argnums=donated)
        self._jitted = self._jit(traced)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        while True:
            try:
                return self._jitted(*args, **kwargs)
            except _NoRoom:
                # JAX takes a slow path for arguments that once raised, until its caches are
                # cleared. So an exception must not be used to announce every compilation.
                _loaded.drop_all()
            finally:
                if compilation := _thread.compilation:
                    _thread.compilation = None
                    compilation.close()

    def lower(self, *args: P.args, **kwargs: P.kwargs) -> jax.stages.Lowered:
        """The program for these arguments, to be inspected."""
        return self._jit(self._function).lower(*args, **kwargs)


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

    def is_full(self) -> bool:
        used, limit = limits.mappings()
        if not self._programs:
            self._mappings_before = used
            return False
        most = min(MAX_PROGRAMS, max(_FEWEST, limits.memory_limit().n_bytes // _BYTES_EACH))
        held, free = used - self._mappings_before, limit - used
        return self._programs >= most or held > min(MAX_MAPPINGS, free - _SPARE_MAPPINGS)

    def count_one(self) -> None:
        self._programs += 1

    def drop_all(self) -> None:
        """Programs that are still in use are loaded again when they are next called."""
        jax.clear_caches()
        gc.collect()
        self._programs = 0


_loaded = _Loaded()


def leave_room() -> None:
    """For the end of a run, since whatever the process does next may need mappings too."""
    used, limit = limits.mappings()
    if limit - used < _SPARE_MAPPINGS:
        _loaded.drop_all()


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
