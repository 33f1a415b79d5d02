"""Finishing several run folders at once, in a pool's workers."""

import collections
import contextlib
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from canter import runs
from canter.pools.interface import Lost
from canter.pools.make import open_pool
from canter.signals import sigterm_raised
from canter.storage.atomic import is_draft, write_atomically
from canter.training.agent import Agent

Files = dict[str, bytes]


class Finisher:
    def __init__(self, resume: Callable[[Path], Agent]) -> None:
        self._resume = resume

    def finish(self, folder: Path) -> None:
        with self._resume(folder) as agent:
            if agent.learned_steps < (agent.planned_steps or 0):
                agent.learn()

    def finish_copy(self, files: Files) -> Files:
        """For a machine that cannot see the folder."""
        with tempfile.TemporaryDirectory() as folder:
            _unpack(files, Path(folder))
            self.finish(Path(folder))
            return _pack(Path(folder))

    def close(self) -> None:
        pass


def finish_all(
    folders: Sequence[Path],
    resume: Callable[[Path], Agent],
    jobs: int | None,
    ray: str | None,
    tell: Callable[[Path, str | None], Any],
) -> None:
    """`tell` gets each folder whose worker has ended, and the reason if that worker was lost."""
    due = collections.deque(folders)
    busy: dict[int, Path] = {}
    with sigterm_raised(), contextlib.ExitStack() as closing:
        for folder in folders if ray else ():
            closing.enter_context(runs.lock(folder))
        pool = open_pool(lambda: Finisher(resume), jobs, ray, useful=len(folders), local=1)
        closing.callback(pool.close)
        while due or busy:
            if (news := pool.wait()) and news[0] in busy:
                (number, reply), ended = news, busy.pop(news[0])
                if isinstance(reply, Lost):
                    due.append(ended)
                else:
                    _unpack(reply or {}, ended)
                    pool.note_progress()
                    pool.idle.append(number)
                tell(ended, reply.reason if isinstance(reply, Lost) else None)
            while due and pool.idle:
                busy[number := pool.idle.pop()] = folder = due.popleft()
                pool.send(number, *(("finish_copy", _pack(folder)) if ray else ("finish", folder)))


def _pack(folder: Path) -> Files:
    """Checkpoints come last, so that a folder is never ahead of its logs."""
    paths = [path for path in folder.rglob("[!.]*") if path.is_file() and not is_draft(path.parent)]
    old = runs.checkpoints(folder)
    paths = [path for path in paths if path not in old] + old[-1:]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _unpack(files: Mapping[str, bytes], folder: Path) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        write_atomically(folder / name, data)
