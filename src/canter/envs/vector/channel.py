"""Messages between two processes that take turns.

A message lies in shared memory, where a waiting process sees it without a system call. A pipe
wakes a process that has gone to sleep, and tells when the other side is gone.
"""

import mmap
import os
import pickle
import select
import threading
import time
from typing import Any

import cloudpickle

_SLOT = 1 << 16
"""Each side writes to a slot of its own. A longer message goes into the file behind both."""
_HEADER = 64
_COUNT, _LENGTH, _ASLEEP, _CROWDED = range(4)
_SPIN_SECONDS = 0.002
"""Waking a sleeping process costs more than a light env's step, so a wait starts awake."""
_LOOKS = range(64)


def encode(message: Any) -> bytes:
    try:
        return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        return cloudpickle.dumps(message)


class Channel:
    """One end. It takes over the three descriptors."""

    def __init__(self, reader: int, writer: int, memory: int, *, parent: bool) -> None:
        self._reader, self._writer, self._memory = reader, writer, memory
        if parent:
            os.ftruncate(memory, 2 * _SLOT)
        shared = memoryview(mmap.mmap(memory, 2 * _SLOT))
        mine, theirs = (shared[:_SLOT], shared[_SLOT:])[:: 1 if parent else -1]
        self._mine, self._outbox = mine[:_HEADER].cast("q"), mine[_HEADER:]
        self._theirs, self._inbox = theirs[:_HEADER].cast("q"), theirs[_HEADER:]
        self._received = 0
        self._poller = select.poll()
        self._poller.register(reader, select.POLLIN)
        self._lock = threading.Lock()
        self._lock.acquire()

    def _fence(self) -> None:
        """Keeps the processor from reordering memory accesses across this point."""
        self._lock.release()
        self._lock.acquire()

    def never_spin(self) -> None:
        """For both ends, where there are more processes than cores."""
        self._mine[_CROWDED] = self._theirs[_CROWDED] = 1

    @property
    def peer_asleep(self) -> bool:
        return bool(self._theirs[_ASLEEP])

    def send(self, data: bytes) -> None:
        mine, length = self._mine, len(data)
        if length <= _SLOT - _HEADER:
            self._outbox[:length] = data
        else:
            with open(self._memory, "r+b", closefd=False) as file:
                file.seek(2 * _SLOT)
                file.write(data)
        mine[_LENGTH] = length
        self._fence()
        mine[_COUNT] += 1
        self._fence()
        if self._theirs[_ASLEEP]:
            os.write(self._writer, b"!")

    def spin(self) -> bool:
        """Watch for a message for a moment, giving way to anything else that wants the core."""
        theirs, received, deadline = self._theirs, self._received, None
        while True:
            for _ in _LOOKS:
                if theirs[_COUNT] != received:
                    return True
            now = time.perf_counter()
            if theirs[_CROWDED] or now > (deadline := deadline or now + _SPIN_SECONDS):
                return False
            os.sched_yield()

    def sleep(self, seconds: float | None) -> bool:
        """Whether there is a message after at most `seconds`. EOFError if none can ever come."""
        self._mine[_ASLEEP] = 1
        self._fence()
        gone = False
        if self._theirs[_COUNT] == self._received and self._poller.poll(seconds and seconds * 1000):
            gone = not os.read(self._reader, 4096)
        self._mine[_ASLEEP] = 0
        arrived = self._theirs[_COUNT] != self._received
        if gone and not arrived:
            raise EOFError
        return arrived

    def receive(self) -> Any:
        """The message that `spin` or `sleep` has seen."""
        self._fence()
        self._received += 1
        length = self._theirs[_LENGTH]
        if length <= _SLOT - _HEADER:
            return pickle.loads(self._inbox[:length])
        with open(self._memory, "rb", closefd=False) as file:
            file.seek(2 * _SLOT)
            return pickle.loads(file.read(length))

    def close(self) -> None:
        del self._mine, self._outbox, self._theirs, self._inbox
        for descriptor in (self._reader, self._writer, self._memory):
            os.close(descriptor)
