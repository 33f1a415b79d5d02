"""Running one contender in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Finished(NamedTuple):
    output: str
    launched: float
    seconds: float
    megabytes: float


def cached_in(cache: str) -> dict[str, str]:
    """The environment with that folder as JAX's compilation cache: empty for a cold run."""
    return os.environ | {
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
    }


def run_python(*arguments: str, cache: str, cwd: str | None = None) -> Finished:
    with tempfile.TemporaryFile("w+") as log:
        launched = time.time()
        process = subprocess.Popen(
            [sys.executable, *arguments], stdout=log, stderr=log, env=cached_in(cache), cwd=cwd
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.time() - launched
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{output}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return Finished(output, launched, seconds, usage.ru_maxrss * bytes_per_unit / 1e6)
