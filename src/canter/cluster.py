"""Connecting to the user's Ray cluster, and bringing their code along. canter starts no cluster."""

import abc
import atexit
import logging
import os
import shutil
import signal
import site
import socket
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path
from typing import Any

from canter.errors import ConfigError, missing_extra

_HOW = "Start one with 'ray start --head', and give its address as HOST:PORT."
_CONNECT_SECONDS = 5.0


def connect(address: str | None = None) -> Any:
    """The `ray` module, connected. By default to `RAY_ADDRESS`, or to a cluster on this machine."""
    try:
        import ray
    except ModuleNotFoundError as error:
        raise missing_extra("Ray", "ray") from error
    if ray.is_initialized():
        if address not in (None, "auto", current := ray.get_runtime_context().gcs_address):
            logging.getLogger("canter").warning("Ray is connected to %s, so that is used.", current)
        return ray
    address = address or os.environ.get("RAY_ADDRESS") or "auto"
    if address != "auto" or os.environ.get("RAY_ADDRESS", "auto") != "auto":
        _require_listener(os.environ["RAY_ADDRESS"] if address == "auto" else address)
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except (ConnectionError, ray.exceptions.RayError):
        raise ConfigError(
            f"no Ray cluster at {address!r} lets this program in. Check that one is running, "
            "and that this machine has its token."
        ) from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # Ray's own would leave no time for a checkpoint.
    return ray


def _require_listener(address: str) -> None:
    """Ray takes 'local' as an order to start a cluster, and tries a dead address for minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdigit() and int(port) < 2**16):
        raise ConfigError(f"{address!r} is not the address of a Ray cluster. {_HOW}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise ConfigError(f"no Ray cluster answers at {address!r} ({error}). {_HOW}") from None


def own_sources() -> dict[str, bytes]:
    """The Python files that this program has imported from outside any installation, by the paths
    at which another machine can import them.
    """
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    roots = [Path(root).resolve() for root in installed] + [Path(__file__).resolve().parent]
    sources = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not (isinstance(file, str) and file.endswith(".py")) or name.startswith("__"):
            continue
        path = Path(file).resolve()
        if path.is_file() and not any(map(path.is_relative_to, roots)):
            ending = "/__init__.py" if path.name == "__init__.py" else ".py"
            sources[name.replace(".", "/") + ending] = path.read_bytes()
    return sources


class Resident(abc.ABC):
    """The base of canter's actors, which can import what `own_sources` gave."""

    def __init__(self, sources: dict[str, bytes]) -> None:
        folder = Path(tempfile.mkdtemp(prefix="canter-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for name, text in sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text)
        sys.path.append(str(folder))  # Last, so that an installed package keeps its data files.

    @abc.abstractmethod
    def close(self) -> None: ...

    def leave(self) -> None:
        import ray

        try:
            self.close()
        finally:
            ray.actor.exit_actor()


def dismiss(actors: list[Any], seconds: float) -> None:
    """Give `Resident`s that long to leave, and then end them."""
    import ray

    if ray.is_initialized():
        ray.wait([x.leave.remote() for x in actors], num_returns=len(actors), timeout=seconds)
        for actor in actors:
            ray.kill(actor)
