"""Blocks of envs in Ray actors. With no memory to share, their rows travel with each message."""

import functools
import logging
import os
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from canter import cluster
from canter.envs.vector import worker
from canter.envs.vector.block import Block
from canter.envs.vector.buffers import Buffers, anonymous_file
from canter.envs.vector.channel import encode
from canter.errors import CanterError, ConfigError, EnvError


def count_blocks(n_envs: int, wanted: int | None, *, evaluation: bool) -> int:
    """By default, one for each free CPU."""
    ray = cluster.connect()
    total = int(ray.cluster_resources().get("CPU", 0))
    free = total if evaluation else int(ray.available_resources().get("CPU", 0))
    blocks = min(n_envs, wanted or max(1, free))
    if blocks > total:
        raise ConfigError(
            f"{blocks} blocks of envs need as many CPUs, and the cluster has {total}."
        )
    if blocks > free:
        logging.getLogger("canter").warning("Waiting for %d of the cluster's CPUs.", blocks)
    return blocks


class _Host(cluster.Resident):
    """What runs in the actor."""

    def __init__(self, sources: dict[str, bytes]) -> None:
        super().__init__(sources)
        self._block: Block | None = None
        self._attached = False

    def handle(self, request: bytes, actions: Sequence[np.ndarray]) -> tuple[bytes, list[Any]]:
        message = pickle.loads(request)
        if self._block is None:
            try:
                self._block, message = worker.open_block(*message), ("traits", ())
            except CanterError as error:
                return encode((False, error)), []
        block, (method, arguments) = self._block, message
        rows = slice(block.indices.start, block.indices.stop)
        if method == "attach":
            memory = anonymous_file()
            reply = worker.answer(block, method, (arguments[0], memory, *arguments[2:]))
            os.close(memory)
            self._attached = True
            return reply, []
        for index, action in enumerate(actions):
            block.buffers.action[index][rows] = action
        reply = worker.answer(block, method, arguments)
        return reply, [array[rows] for array in block.buffers.results] if self._attached else []

    def close(self) -> None:
        if self._block:
            self._block.close()


@functools.cache
def _actor_class() -> Any:
    return cluster.connect().remote(_Host)


class RayRemote:
    """As `Remote`. Evaluation takes turns with training, so its actors reserve no CPU."""

    def __init__(
        self, indices: range, sources: dict[str, bytes], timeout: float | None, *, evaluation: bool
    ) -> None:
        self.indices, self._timeout, self._ray = indices, timeout, cluster.connect()
        options = {"num_cpus": 0 if evaluation else 1, "scheduling_strategy": "SPREAD"}
        self._actor = _actor_class().options(**options).remote(sources)
        self._rows = slice(indices.start, indices.stop)
        self._buffers: Buffers | None = None

    def attach(self, buffers: Buffers) -> None:
        self._buffers = buffers

    def send(self, encoded: bytes) -> None:
        actions = [array[self._rows] for array in self._buffers.action] if self._buffers else []
        self._pending = self._actor.handle.remote(encoded, actions)

    def receive(self) -> tuple[bool, Any]:
        errors, place = self._ray.exceptions, f"envs {self.indices[0]} to {self.indices[-1]}"
        allowed = self._timeout * len(self.indices) if self._timeout and self._buffers else None
        try:
            reply, rows = self._ray.get(self._pending, timeout=allowed)
        except errors.GetTimeoutError:
            raise EnvError(f"{place} timed out: no answer in {allowed:g} s.") from None
        except errors.RayError as error:
            raise EnvError(f"{place} died with their Ray actor: {error}") from None
        for array, values in zip(
            self._buffers.results if self._buffers else (), rows, strict=False
        ):
            array[self._rows] = values
        result: tuple[bool, Any] = pickle.loads(reply)
        return result

    @staticmethod
    def close_all(remotes: Sequence["RayRemote"], owner: int) -> None:
        if remotes and os.getpid() == owner:
            cluster.dismiss([remote._actor for remote in remotes], worker.CLOSE_SECONDS)
