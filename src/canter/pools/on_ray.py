"""Workers in Ray actors, each with one CPU of the cluster."""

from collections.abc import Callable
from typing import Any

from canter import cluster
from canter.envs.vector import worker
from canter.pools.interface import Lost, Pool, Servant


class _Host(Servant, cluster.Resident):
    def __init__(self, sources: dict[str, bytes]) -> None:
        cluster.Resident.__init__(self, sources)
        Servant.__init__(self)


class OnRay(Pool):
    """An actor for which the cluster has no room stays pending, and is given no work."""

    def __init__(self, make: Callable[[], Any], size: int) -> None:
        super().__init__(size)
        self._ray = cluster.connect()
        self._packed, self._sources = worker.pack(make), cluster.own_sources()
        self._class = self._ray.remote(num_cpus=1)(_Host)
        self._actors: dict[int, Any] = {}
        self._pending: dict[Any, int] = {}
        for number in range(size):
            self._launch(number)

    def _launch(self, number: int) -> None:
        self._actors[number] = self._class.remote(self._sources)
        self.send(number, "start", self._packed, 1)

    def send(self, number: int, method: str, *arguments: Any) -> None:
        self._pending[self._actors[number].answer.remote(method, arguments)] = number

    def _next(self) -> tuple[int, Any]:
        [done], _ = self._ray.wait(list(self._pending))
        number = self._pending.pop(done)
        try:
            return number, self._ray.get(done)
        except self._ray.exceptions.RayError as error:
            self._ray.kill(self._actors[number])
            self._launch(number)
            return number, Lost(" ".join(str(error).split()))

    def close(self) -> None:
        cluster.dismiss(list(self._actors.values()), 1.0)
