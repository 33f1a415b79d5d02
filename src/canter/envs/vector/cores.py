"""The processor cores that envs may run on."""

import contextlib
import ctypes
import os
import sys

from canter.limits import keep_to as keep_to
from canter.limits import usable_cores as usable_cores

_current_core = ctypes.CDLL(None).sched_getcpu if sys.platform == "linux" else None


def times_waited() -> int:
    """How often this thread, or outside Linux this process, has given up its core to wait."""
    if os.name != "posix":
        return 0
    import resource

    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw


def keep_off_this_core(pid: int) -> None:
    """Let a process run anywhere that this one may, except where this one is now.

    In a virtual machine, Linux often wakes a process on its waker's core, however idle the others
    are, and leaves the two to take turns there for many steps.
    """
    if _current_core and (others := os.sched_getaffinity(0) - {_current_core()}):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(pid, others)
