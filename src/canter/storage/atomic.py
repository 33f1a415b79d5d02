"""Writing files so that a crash never leaves half of one."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path` in one step.

    After a crash or a full disk, `path` holds either what it held before or the whole draft. The
    draft has a folder to itself, since libraries that write it may put their own beside it.
    """
    folder = path.with_name(f".draft-{secrets.token_hex(4)}")
    folder.mkdir()
    try:
        yield (draft := folder / path.name)
        draft.chmod(folder.stat().st_mode & 0o666)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


def is_draft(path: Path) -> bool:
    return bool(re.fullmatch(r"\.draft-[0-9a-f]{8}", path.name))


def remove_drafts(folder: Path) -> None:
    """Those that a killed process left."""
    for draft in filter(is_draft, folder.glob(".draft-*")):
        shutil.rmtree(draft, ignore_errors=True)
