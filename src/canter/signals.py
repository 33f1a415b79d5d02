"""Stopping on Ctrl-C and SIGTERM, once the run's state is whole."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


@contextlib.contextmanager
def signals_deferred(ask_to_stop: Callable[[], None]) -> Iterator[None]:
    """A signal only asks to stop, and is raised on leaving: SIGTERM as `SystemExit(143)`.

    A second Ctrl-C acts at once. A signal that the program handles itself is left alone.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in _DEFAULTS if on_main_thread}
    ours = [
        number for number, handler in before.items() if handler in (_DEFAULTS[number], _terminate)
    ]
    caught = set()

    def hold(number: int, _: object) -> None:
        caught.add(number)
        ask_to_stop()
        if number == signal.SIGINT:
            signal.signal(number, _DEFAULTS[number])

    for number in ours:
        signal.signal(number, hold)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, before[number])
    if signal.SIGTERM in caught:
        raise SystemExit(128 + signal.SIGTERM)
    if caught:
        raise KeyboardInterrupt


@contextlib.contextmanager
def sigterm_raised() -> Iterator[None]:
    """SIGTERM unwinds at once, as Ctrl-C does, and then raises `SystemExit(143)`."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    ours = on_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except _Terminated:
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _Terminated(BaseException):
    """Not `SystemExit`, which from within an env counts as that env's failure."""


def _terminate(*_: object) -> None:
    raise _Terminated
