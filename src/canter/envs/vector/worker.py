"""The program that a worker process runs: build a block of envs, then do as the parent says."""

import contextlib
import ctypes
import dataclasses
import functools
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import load_env_creator

from canter.envs.build import Recipe
from canter.envs.footprint import Footprint
from canter.envs.mirror import assign
from canter.envs.vector import pickling
from canter.envs.vector.block import Block
from canter.envs.vector.channel import Channel, encode
from canter.envs.vector.failures import blaming_env
from canter.errors import CanterError, ConfigError, EnvError

CLOSE_SECONDS = 3.0
"""How long envs get to close before their process is killed."""
_NOTHING = encode((True, None))
Packed = tuple[bytes, dict[str, bytes]]


class TransferError(ConfigError):
    """The env cannot be sent to another process."""

    @classmethod
    def caused_by(cls, error: Exception) -> "TransferError":
        return cls(
            f"the env cannot be sent to a worker process ({type(error).__name__}: {error}). "
            "Create that object inside the env, or use backend='serial'."
        )

    @property
    def cause(self) -> str:
        """The message without its advice."""
        return str(self).rpartition(". ")[0]


def pack(recipe: Any) -> Packed:
    """An object and the env registry, for a process that has imported none of the user's code."""
    registry = {}
    for env_id, spec in gymnasium.registry.items():
        with contextlib.suppress(Exception):  # Only an env that needs this spec will miss it.
            creator: Any = spec.entry_point
            if isinstance(creator, str) and creator.startswith("__main__:"):
                creator = load_env_creator(creator)
            if callable(creator):
                deferred = functools.partial(_create, pickling.dumps(creator))
                spec = dataclasses.replace(spec, entry_point=deferred)
            registry[env_id] = cloudpickle.dumps(spec)
    return pickled(recipe), registry


def pickled(value: Any) -> bytes:
    try:
        return pickling.dumps(value)
    except Exception as error:
        raise TransferError.caused_by(error) from error


def _create(pickled_creator: bytes, /, **kwargs: Any) -> Any:
    """Unpickles only when called, so that a worker imports just the envs that it builds."""
    try:
        creator = pickle.loads(pickled_creator)
    except Exception as error:
        raise TransferError.caused_by(error) from error
    return creator(**kwargs)


def unpack(data: bytes, registry: dict[str, bytes]) -> Any:
    # Modules that are imported from here on register their ids a second time.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for env_id, spec in registry.items():
        with contextlib.suppress(Exception):
            gymnasium.registry[env_id] = pickle.loads(spec)
    try:
        return pickle.loads(data)
    except Exception as error:
        raise TransferError.caused_by(error) from error


def open_block(config: Packed, purpose: Any, indices: range, mirrored: bytes | None) -> Block:
    """`purpose` is the rest of the recipe. `mirrored` has the env's classes, and the values that
    the program has given their globals.
    """
    recipe = Recipe(unpack(*config), *purpose)
    if mirrored:
        classes, values = unpack(mirrored, {})
        with blaming_env(indices.start, "while it was built"):
            assign(Footprint([recipe.code, classes]), values)
    return Block(recipe, indices)


def main(reader: int, writer: int, memory: int, parent: int) -> None:
    # A scheduler signals every process, and the parent still needs its envs for a checkpoint.
    signal.signal(signal.SIGTERM, lambda *_: None)
    outlive_no_parent(parent)
    for descriptor in (reader, writer, memory):
        os.set_inheritable(descriptor, False)
    channel = Channel(reader, writer, memory, parent=False)
    with contextlib.suppress(EOFError, BrokenPipeError):
        try:
            block = open_block(*_next_request(channel))
        except CanterError as error:
            channel.send(encode((False, error)))
            return
        with contextlib.closing(block):
            request = "traits", ()
            while request[0] != "close":
                channel.send(answer(block, *request))
                request = _next_request(channel)


def _next_request(channel: Channel) -> Any:
    arrived = channel.spin()
    while not arrived:
        arrived = channel.sleep(None)
    return channel.receive()


def answer(block: Block, method: str, arguments: tuple[Any, ...]) -> bytes:
    try:
        result = getattr(block, method)(*arguments)
    except (CanterError, AttributeError) as error:
        return encode((False, error))
    try:
        return _NOTHING if result is None else encode((True, result))
    except Exception as error:
        envs = f"envs {block.indices.start} to {block.indices.stop - 1}"
        message = f"{envs} gave a value that cannot leave their process ({error})."
        return encode((False, EnvError(f"{message} Leave it out, or use backend='serial'.")))


def outlive_no_parent(parent: int) -> None:
    """End this process and its children when the parent is gone, even if an env is stuck."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        time.sleep(CLOSE_SECONDS)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    lifeline = os.dup(0)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    if sys.platform == "linux":
        _end_soon_after_closing_of(lifeline)


def _end_soon_after_closing_of(pipe: int) -> None:
    """Without Python, whose threads stand still while an env in C holds the interpreter's lock.

    The kernel signals the closing, and libc's `alarm` is the handler. That takes the signal's
    number, 5, for seconds, which leaves envs that are not stuck the time to close.
    """
    import fcntl

    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGTRAP, libc.alarm)
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGTRAP)
    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
