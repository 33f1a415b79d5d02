"""A time limit on work in the main thread, whose envs cannot be killed as a worker's can."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator


class _OutOfTime(BaseException):
    pass


@contextlib.contextmanager
def cut_short_after(seconds: float) -> Iterator[None]:
    """Once the time is up, interrupt the main thread again and again until it leaves.

    No other thread can be interrupted, and nor can any on Windows.
    """
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    done = threading.Event()

    def interrupt(*_: object) -> None:
        if not done.is_set():
            raise _OutOfTime

    def watch() -> None:
        wait = seconds
        while not done.wait(wait):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)
            wait = 0.05

    handler = signal.signal(signal.SIGUSR2, interrupt)
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    except _OutOfTime:
        pass
    finally:
        done.set()
        watcher.join()
        signal.signal(signal.SIGUSR2, handler or signal.SIG_DFL)
