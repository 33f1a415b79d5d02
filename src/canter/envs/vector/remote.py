"""The parent's handle on a worker process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from canter.envs.vector.buffers import Buffers, anonymous_file
from canter.envs.vector.channel import Channel, encode
from canter.envs.vector.cores import keep_off_this_core
from canter.envs.vector.worker import CLOSE_SECONDS
from canter.errors import EnvError

_PROGRAM = """\
import importlib, json, sys
sys.path[:], module, arguments, sys.argv[:] = json.loads(sys.argv[1])
importlib.import_module(module).main(*arguments)
"""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_START_SECONDS = 60.0
"""Added to the timeout while a worker imports and builds its envs."""


def launch(
    module: str,
    descriptors: Sequence[int],
    shared: Sequence[int] = (),
    directory: str | None = None,
) -> subprocess.Popen[bytes]:
    """Run `module.main(*descriptors, parent)` in a fresh interpreter, with `shared` open too.

    Forking after JAX starts can hang, and re-running the main script, as `multiprocessing` does,
    fails in notebooks and without a main guard.
    """
    arguments = [list(map(str, sys.path)), module, [*descriptors, os.getpid()], sys.argv]
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, json.dumps(arguments)],
        stdin=subprocess.PIPE,  # It closes when this process ends, in whatever way.
        cwd=directory,
        pass_fds=(*descriptors, *shared),
        env=_ONE_THREAD | dict(os.environ),
        start_new_session=True,  # Ctrl-C is for the parent, which then closes the workers.
    )


def kill(process: subprocess.Popen[bytes]) -> None:
    """End a worker, and any process that its envs started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    if process.stdin:
        process.stdin.close()


def fate(process: subprocess.Popen[bytes]) -> str:
    """How a worker that has fallen silent ended."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(CLOSE_SECONDS)
    kill(process)
    code, names = process.returncode, {-member.value: member.name for member in signal.Signals}
    cause = f"was killed by {names[code]}" if code in names else f"exited with code {code}"
    return f"its process {cause}"


class Remote:
    """A block in a worker process."""

    def __init__(
        self,
        indices: range,
        buffers: int,
        timeout: float | None,
        directory: str,
        *,
        beside_parent: bool,
        crowded: bool,
    ) -> None:
        """It is `crowded` if there are more processes than cores."""
        self.indices, self._timeout = indices, timeout
        self._beside_parent = beside_parent and not crowded
        self.position: np.ndarray | None = None
        their_reader, writer = os.pipe()
        reader, their_writer = os.pipe()
        theirs = their_reader, their_writer, anonymous_file()
        self._channel = Channel(reader, writer, theirs[2], parent=True)
        self._busy = True
        if crowded:
            self._channel.never_spin()
        try:
            self.process = launch("canter.envs.vector.worker", theirs, [buffers], directory)
        except BaseException:
            self._channel.close()
            raise
        finally:
            os.close(their_reader)
            os.close(their_writer)

    def attach(self, buffers: Buffers) -> None:
        self.position = buffers.position(self.indices)

    def send(self, encoded: bytes) -> None:
        self._busy = True
        if self._beside_parent and self._channel.peer_asleep:
            keep_off_this_core(self.process.pid)
        try:
            self._channel.send(encoded)
        except BrokenPipeError:
            raise self._death() from None

    def receive(self) -> tuple[bool, Any]:
        """Whether the request succeeded, and its result or error."""
        try:
            if not self._channel.spin():
                self._wait()
            reply: tuple[bool, Any] = self._channel.receive()
        except EOFError:
            raise self._death() from None
        self._busy = False
        return reply

    def _wait(self) -> None:
        """Block until there is a reply. Each env of the block gets the whole timeout."""
        place, since = self._place(), time.monotonic()
        while not self._channel.sleep(0.05):
            if self.process.poll() is not None and not self._channel.sleep(0):
                raise EOFError  # A child of the worker is keeping the pipe open.
            if place != self._place():
                place, since = self._place(), time.monotonic()
            elif self._timeout is not None:
                allowed = self._timeout + (_START_SECONDS if self.position is None else 0)
                if time.monotonic() - since > allowed:
                    kill(self.process)
                    raise EnvError(f"{place} timed out: no answer in {allowed:g} s.")

    def _place(self) -> str:
        if self.position is None:
            return f"the worker of envs {self.indices.start} to {self.indices.stop - 1}"
        return f"env {max(self.position[0], self.indices.start)}, at step {self.position[1]},"

    def _death(self) -> EnvError:
        return EnvError(f"{self._place()} died: {fate(self.process)}.")

    @staticmethod
    def close_all(remotes: Sequence["Remote"], owner: int) -> None:
        if os.getpid() != owner:
            return  # A forked copy of the parent is exiting.
        for remote in remotes:
            if not remote._busy:
                with contextlib.suppress(BrokenPipeError):
                    remote._channel.send(encode(("close", ())))
            remote._channel.close()
        deadline = time.monotonic() + CLOSE_SECONDS
        for remote in remotes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                remote.process.wait(max(0.0, deadline - time.monotonic()))
            kill(remote.process)
