"""Reading zip files, whose members may expand only so far."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from canter.storage.limits import TooLargeError, parse_json

SPARE_BYTES = 2**25
"""Weights hardly shrink in a zip. This is room for what does, such as the bounds of an image."""
SPARE_JSON_VALUES = 1_000_000


class Zip:
    def __init__(self, archive: zipfile.ZipFile, size: int, limit: int) -> None:
        self._archive, self._size, self._limit, self._taken = archive, size, limit, 0
        self.names = archive.namelist()

    def read(self, name: str) -> bytes:
        try:
            member = self._archive.getinfo(name)
        except KeyError:
            raise KeyError(name) from None
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # `zipfile` expands the other methods without any bound.
            raise ValueError(f"its {name} is neither stored nor deflated. Zip it again")
        self._taken += member.file_size
        if self._taken > self._limit:
            raise TooLargeError(
                f"its {name} takes it to {self._taken:,} bytes, and a zip of {self._size:,} may "
                f"expand to {self._limit:,}. If you trust it, zip it again without compression"
            )
        with self._archive.open(member) as file:
            return file.read(member.file_size)  # Without a size, it expands whatever is there.

    def read_json(self, name: str) -> dict[str, Any]:
        text, limit = self.read(name), SPARE_JSON_VALUES + self._size // 8
        if sum(map(text.count, b",[{")) > limit:
            raise TooLargeError(f"its {name} has more than {limit:,} values")
        return parse_json(text)


@contextlib.contextmanager
def open_zip(source: Path | bytes) -> Iterator[Zip]:
    """Bytes are a member of another zip, and may not expand a second time."""
    size = source.stat().st_size if isinstance(source, Path) else len(source)
    limit = SPARE_BYTES + 2 * size if isinstance(source, Path) else size
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield Zip(archive, size, limit)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise ValueError(str(error) or "it is cut short") from None
