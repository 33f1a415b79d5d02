"""What a pool is, and what runs in each of its workers."""

import abc
import collections
import os
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from canter.envs.vector import cores, worker
from canter.errors import CanterError, WorkerError

_READY = "ready"


class Lost(NamedTuple):
    """In place of a reply: the worker is gone, and another is on its way under the same number."""

    reason: str


class Pool(abc.ABC):
    """Each worker holds one object, made by a function, and runs its methods one at a time.

    The object has a `close` method.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.idle: list[int] = []
        """Workers that have started. Take one out to use it, and put it back afterwards."""
        self._losses = 0

    @abc.abstractmethod
    def send(self, number: int, method: str, *arguments: Any) -> None: ...

    def wait(self) -> tuple[int, Any] | None:
        """The next reply and who gave it, or None if only `idle` has changed.

        An error in a worker is raised here.
        """
        number, reply = self._next()
        if isinstance(reply, Lost):
            self._losses += 1
            if self._losses > 3 * self.size + 3:
                raise WorkerError(
                    f"{self._losses} workers died with no result. Of the last, {reply.reason}"
                )
            if number not in self.idle:
                return number, reply
            self.idle.remove(number)
            return None
        succeeded, result = reply
        if not succeeded:
            raise result
        if result != _READY:
            return number, result
        self.idle.append(number)
        return None

    def note_progress(self) -> None:
        """Something has been finished, so the workers that died before are forgiven."""
        self._losses = 0

    @abc.abstractmethod
    def _next(self) -> tuple[int, Any]:
        """`Lost`, or what `Servant.answer` gave."""

    @abc.abstractmethod
    def close(self) -> None: ...


class Inline(Pool):
    """One worker, which is this process."""

    def __init__(self, make: Callable[[], Any]) -> None:
        super().__init__(1)
        self._object = make()
        self._calls: collections.deque[Callable[[], Any]] = collections.deque([lambda: _READY])

    def send(self, number: int, method: str, *arguments: Any) -> None:
        self._calls.append(lambda: getattr(self._object, method)(*arguments))

    def _next(self) -> tuple[int, Any]:
        return 0, (True, self._calls.popleft()())

    def close(self) -> None:
        self._object.close()


class Servant:
    """A worker's side. Its first request is `start`, before which JAX is not imported."""

    def __init__(self) -> None:
        self._object: Any = None

    def answer(self, method: str, arguments: tuple[Any, ...]) -> tuple[bool, Any]:
        try:
            return True, getattr(self._object or self, method)(*arguments)
        except CanterError as error:
            return False, error
        except Exception:
            return False, WorkerError(f"a worker failed:\n{traceback.format_exc().rstrip()}")

    def start(self, packed: tuple[bytes, dict[str, bytes]], n_cores: int) -> str:
        cores.keep_to(n_cores)
        os.environ.setdefault("PJRT_NPROC", str(n_cores))  # The size of XLA's thread pool.
        self._object = worker.unpack(*packed)()
        return _READY

    def close(self) -> None:
        if self._object:
            self._object.close()
