"""Messages between two processes, over a pair of pipes."""

import os
import pickle
import select
import time
from typing import Any

import cloudpickle

_HEADER = 8
_SPIN_SECONDS = 0.001
"""Waking a sleeping process costs more than a light env's step, so a wait starts awake."""


def encode(message: Any) -> bytes:
    try:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        return encode_with_code(message)
    return len(data).to_bytes(_HEADER) + data


def encode_with_code(message: Any) -> bytes:
    """Slower, but takes along lambdas and whatever was defined in `__main__`."""
    data: bytes = cloudpickle.dumps(message)
    return len(data).to_bytes(_HEADER) + data


class Channel:
    def __init__(self, reader: int, writer: int) -> None:
        self._reader, self._writer = reader, writer
        self._unread = b""
        poller = select.poll()
        poller.register(reader, select.POLLIN)
        self._poll = poller.poll

    def send(self, encoded: bytes) -> None:
        sent = os.write(self._writer, encoded)
        while sent < len(encoded):
            sent += os.write(self._writer, memoryview(encoded)[sent:])

    def spin(self) -> bool:
        """Watch for a message for a moment, giving way to anything else that wants the core."""
        if self._unread or self._poll(0):
            return True
        deadline = time.perf_counter() + _SPIN_SECONDS
        while time.perf_counter() < deadline:
            os.sched_yield()
            if self._poll(0):
                return True
        return False

    def wait(self, seconds: float) -> bool:
        return bool(self._unread or self._poll(seconds * 1000))

    def receive(self) -> Any:
        """The next message. Raises EOFError when the other side is gone."""
        data = self._unread or self._read()
        while len(data) < _HEADER:
            data += self._read()
        end = _HEADER + int.from_bytes(data[:_HEADER])
        if len(data) < end:
            parts, size = [data], len(data)
            while size < end:
                parts.append(self._read())
                size += len(parts[-1])
            data = b"".join(parts)
        self._unread = data[end:]
        return pickle.loads(data[_HEADER:end])

    def _read(self) -> bytes:
        if data := os.read(self._reader, 65536):
            return data
        raise EOFError

    def close(self) -> None:
        os.close(self._reader)
        os.close(self._writer)
