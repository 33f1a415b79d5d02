"""Workers in processes on this machine, which share its cores evenly."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

from canter.envs.vector import worker
from canter.envs.vector.cores import usable_cores
from canter.envs.vector.remote import fate, kill, launch
from canter.pools.interface import Lost, Pool, Servant
from canter.signals import sigterm_raised

_CLOSE_SECONDS = 30.0
"""Long enough for a worker to write a checkpoint."""


class Processes(Pool):
    def __init__(self, make: Callable[[], Any], size: int) -> None:
        super().__init__(size)
        self._start_request = "start", (worker.pack(make), max(1, usable_cores() // size))
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._connections: dict[int, Connection] = {}
        self._signals: dict[int, int] = {}
        """What stops each worker. One that is idle ends when its connection does."""
        try:
            for number in range(size):
                self._launch(number)
            for number in range(size):
                self._post(number, self._start_request)
        except BaseException:
            self.close()
            raise

    def _launch(self, number: int) -> None:
        self._signals[number] = signal.SIGKILL  # It has nothing to save or close yet.
        mine, theirs = socket.socketpair()
        with theirs:
            self._connections[number] = Connection(mine.detach())
            self._processes[number] = launch(__name__, [theirs.fileno()])

    def send(self, number: int, method: str, *arguments: Any) -> None:
        self._signals[number] = signal.SIGTERM
        self._post(number, (method, arguments))

    def _post(self, number: int, request: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `_next` will find that it is gone.
            self._connections[number].send(request)

    def _next(self) -> tuple[int, Any]:
        while True:
            ready = wait(self._connections.values(), timeout=1)
            for number, connection in self._connections.items():
                if connection in ready:
                    with contextlib.suppress(EOFError, OSError):
                        reply = connection.recv()
                        del self._signals[number]
                        return number, reply
                elif self._processes[number].poll() is None:
                    continue
                reason = fate(self._processes[number])
                connection.close()
                self._launch(number)
                self._post(number, self._start_request)
                return number, Lost(reason)

    def close(self) -> None:
        for number, process in self._processes.items():
            if number in self._signals:
                process.send_signal(self._signals[number])
        for connection in self._connections.values():
            connection.close()
        deadline = time.monotonic() + _CLOSE_SECONDS
        try:
            for process in self._processes.values():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(max(0.0, deadline - time.monotonic()))
        finally:
            for process in self._processes.values():
                kill(process)


def main(descriptor: int, parent: int) -> None:
    """On SIGTERM, a run that is training writes its checkpoint, and all envs are closed."""
    worker.outlive_no_parent(parent)
    os.set_inheritable(descriptor, False)
    connection, servant = Connection(descriptor), Servant()
    with (
        sigterm_raised(),
        contextlib.suppress(EOFError, ConnectionError),
        contextlib.closing(servant),
    ):
        while True:
            connection.send(servant.answer(*connection.recv()))
