"""Ending a command whose main thread is stuck in C, where Python runs no signal handler."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

from canter import signals

GRACE_SECONDS = 10
_PROGRAM = """\
import os, select, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN), signal.signal(signal.SIGTERM, signal.SIG_IGN)
parent, grace, message, patience = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3], None
while select.select([0], [], [], patience)[0]:
    news = os.read(0, 1) or sys.exit()
    if news[0] in (0, signal.SIGINT, signal.SIGTERM):
        patience = grace if news[0] else None
print(message, file=sys.stderr)
os.kill(parent, signal.SIGKILL)
"""


@contextlib.contextmanager
def killed_if_stuck(way_on: str) -> Iterator[None]:
    """Python's C handler writes each signal's number to a small process. Once the run's handler
    has dealt with it, a zero follows. If none does in time, that process kills this one.
    """
    if os.name != "posix":
        yield
        return
    message = f"Killed, since the run did not answer a signal in {GRACE_SECONDS} s. {way_on}"
    arguments = map(str, (os.getpid(), GRACE_SECONDS, message))
    command = [sys.executable, "-I", "-S", "-c", _PROGRAM, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        assert watchdog.stdin
        pipe = watchdog.stdin.fileno()
        os.set_blocking(pipe, False)
        before = signal.set_wakeup_fd(pipe, warn_on_full_buffer=False)
        try:
            with signals.on_answer(lambda: os.write(pipe, b"\0")):
                yield
        finally:
            signal.set_wakeup_fd(before)
            watchdog.kill()
