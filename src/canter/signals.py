"""Stopping on Ctrl-C and SIGTERM, once the run's state is whole."""

import contextlib
import signal
import threading
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

PATIENCE_SECONDS = 5.0
"""How long a run may take to reach a safe point, before a call into its envs is cut off."""
_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}
_interruptible: set[types.CodeType] = set()
_listeners: list[Callable[[], Any]] = []
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Interrupted(BaseException):
    """Cuts off an `interruptible` function that keeps a run from stopping."""


def interruptible(function: _Function) -> _Function:
    """Marks a function within which all that a run has learned is whole. It adds no call."""
    _interruptible.add(function.__code__)
    return function


@contextlib.contextmanager
def on_answer(listener: Callable[[], Any]) -> Iterator[None]:
    """`listener` is called whenever `signals_deferred` has dealt with a signal."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextlib.contextmanager
def signals_deferred(ask_to_stop: Callable[[], None]) -> Iterator[None]:
    """A signal only asks to stop, and is raised on leaving: SIGTERM as `SystemExit(143)`.

    If that takes too long, it cuts off the next `interruptible` function. A second Ctrl-C acts at
    once. A signal that the program handles itself is left alone.
    """
    before = {number: signal.getsignal(number) for number in _DEFAULTS if _on_main_thread()}
    ours = [
        number for number, handler in before.items() if handler in (_DEFAULTS[number], _terminate)
    ]
    caught: list[int] = []
    reminders, done, cut_off = threading.Semaphore(0), threading.Event(), threading.Event()

    def remind() -> None:
        wait = PATIENCE_SECONDS
        while not (done.wait(wait) or cut_off.is_set()):
            reminders.release()
            signal.pthread_kill(threading.main_thread().ident or 0, caught[0])
            wait = 0.1

    reminding = threading.Thread(target=remind, daemon=True)

    def hold(number: int, frame: types.FrameType | None) -> None:
        for listener in _listeners:
            listener()
        if reminders.acquire(blocking=False):
            frames = traceback.walk_stack(frame)
            if not cut_off.is_set() and any(each.f_code in _interruptible for each, _ in frames):
                cut_off.set()
                raise Interrupted
            return
        if number == signal.SIGINT and number in caught:
            raise KeyboardInterrupt
        caught.append(number)
        ask_to_stop()
        if len(caught) == 1 and hasattr(signal, "pthread_kill"):
            reminding.start()

    for number in ours:
        signal.signal(number, hold)
    try:
        yield
    except Interrupted:
        if not caught:  # It is an outer one's.
            raise
    finally:
        done.set()
        if reminding.is_alive():
            reminding.join()
        for number in ours:
            signal.signal(number, before[number])
    if signal.SIGTERM in caught:
        raise SystemExit(128 + signal.SIGTERM)
    if caught:
        raise KeyboardInterrupt


@contextlib.contextmanager
def interrupts_fatal() -> Iterator[None]:
    """Ctrl-C ends the process outright. An exception in the middle of an import can crash it."""
    ours = _on_main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if ours:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def sigterm_raised() -> Iterator[None]:
    """SIGTERM unwinds at once, as Ctrl-C does, and then raises `SystemExit(143)`."""
    ours = _on_main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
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
