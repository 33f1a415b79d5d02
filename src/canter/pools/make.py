"""Choosing a pool."""

import os
from collections.abc import Callable
from typing import Any

from canter import cluster
from canter.envs.vector.worker import TransferError
from canter.errors import ConfigError
from canter.pools.interface import Inline, Pool
from canter.pools.on_ray import OnRay
from canter.pools.processes import Processes


def open_pool(
    make: Callable[[], Any], jobs: int | None, ray: str | None, *, useful: int, local: int
) -> Pool:
    """Without `jobs`: a worker for each CPU of the cluster, or else `local` workers here.

    No more are started than the `useful` number.
    """
    if ray is not None:
        cpus = int(cluster.connect(ray).cluster_resources().get("CPU", 0))
        return OnRay(make, max(1, min(jobs or cpus, useful)))
    size = min(jobs or local, useful)
    if size <= 1 or (os.name != "posix" and not jobs):
        return Inline(make)
    if os.name != "posix":
        raise ConfigError("worker processes need Linux or macOS. Set jobs to 1.")
    try:
        return Processes(make, size)
    except TransferError:
        if jobs:
            raise
        return Inline(make)
