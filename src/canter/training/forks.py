"""JAX's threads do not survive a fork, so a forked child that used it would hang."""

import os

from canter.errors import ConfigError

_started_in: list[int] = []


def refuse_a_fork() -> None:
    """Call this before any use of JAX."""
    _started_in[:] = _started_in or [os.getpid()]
    if _started_in != [os.getpid()]:
        raise ConfigError(
            "this process was forked from one that had already trained, and JAX would hang in it. "
            "Use multiprocessing.get_context('spawn'), or `canter train --seeds N --jobs N`."
        )
