"""TensorBoard event files of scalars.

The writers on PyPI import torch, TensorFlow or cloud clients where they find them, which takes
longer than a short run does. A scalar event is three small protocol-buffer messages.
"""

import struct
import time
from collections.abc import Mapping
from pathlib import Path

import google_crc32c
import numpy as np

NAMES = "events.out.tfevents.*.canter"
"""The ending tells them from any that the user writes in the same folder."""


class EventFile:
    def __init__(self, folder: Path, steps: int) -> None:
        """It starts by telling a TensorBoard that is running to drop what came after `steps`."""
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._file = (folder / NAMES.replace("*", f"{seconds}.{nanoseconds:09}")).open("xb")
        self._record(_message(3, b"brain.Event:2"))
        self._record(b"\x10" + _varint(steps + 1) + _message(7, b"\x08\x01"))

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        values = b"".join(
            _message(1, _message(1, tag.encode()) + b"\x15" + np.array(value, "<f4").tobytes())
            for tag, value in scalars.items()
        )
        self._record(b"\x10" + _varint(step) + _message(5, values))

    def _record(self, fields: bytes) -> None:
        event = b"\x09" + struct.pack("<d", time.time()) + fields
        length = struct.pack("<Q", len(event))
        self._file.write(length + _masked_crc(length) + event + _masked_crc(event))
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(field: int, content: bytes) -> bytes:
    return bytes([field << 3 | 2]) + _varint(len(content)) + content


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
