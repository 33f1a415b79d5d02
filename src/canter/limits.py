"""What the machine allows this process: cores, memory and memory mappings.

A limit may come from the hardware, from a control group of either version, or from a SLURM job.
"""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from canter.errors import ConfigError

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_UNLIMITED = 2**62
_USABLE_SHARE = 0.8
"""Of the memory limit. The rest is left to the interpreter, the envs and the system."""
_core_share: int | None = None


class MemoryLimit(NamedTuple):
    n_bytes: int
    source: str
    """What sets the limit, as the subject of a sentence."""

    @property
    def usable_bytes(self) -> int:
        return int(_USABLE_SHARE * self.n_bytes)


class Mappings(NamedTuple):
    used: int
    limit: int


def keep_to(cores: int) -> None:
    """Limit this process to its share, as one of several workers on a machine."""
    global _core_share
    _core_share = cores


def usable_cores() -> int:
    """The cores that this process may use, within its CPU quota and its SLURM job."""
    if _core_share:
        return _core_share
    counts = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        quota = _numbers_in(group / "cpu.max") or [
            *_numbers_in(group / "cpu.cfs_quota_us"),
            *_numbers_in(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and min(quota) > 0:
            counts.append(quota[0] // quota[1])
    counts.append(_slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE") or _UNLIMITED)
    return max(1, min(counts))


def memory_limit() -> MemoryLimit:
    """The lowest limit on the memory of this process and its workers."""
    limits = [MemoryLimit(_UNLIMITED, "this machine")]
    if hasattr(os, "sysconf"):
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        limits.append(MemoryLimit(physical, "this machine"))
    for group in _control_groups("memory"):
        sizes = _numbers_in(group / "memory.max") + _numbers_in(group / "memory.limit_in_bytes")
        limits += [MemoryLimit(size, "this container or control group") for size in sizes]
    cores = _slurm("CPUS_ON_NODE") or _slurm("CPUS_PER_TASK") or 1
    if mebibytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * cores:
        limits.append(MemoryLimit(mebibytes * 2**20, "this SLURM job"))
    return min(limits)


def processes_that_fit(bytes_each: float) -> int:
    """How many processes of that size there is memory for. It is at least one."""
    return max(1, int(memory_limit().usable_bytes / bytes_each))


class Need(NamedTuple):
    n_bytes: int
    advice: str
    """A sentence on how to need less."""


def require_memory(needs: Mapping[str, Need]) -> None:
    """Refuse needs that do not fit together. The error names the largest."""
    limit, total = memory_limit(), sum(need.n_bytes for need in needs.values())
    if total <= limit.usable_bytes:
        return
    name = max(needs, key=lambda name: needs[name].n_bytes)
    own, whole = _size(needs[name].n_bytes), _size(total)
    rest = "" if own == whole else f" ({whole} with the rest of the run)"
    raise ConfigError(
        f"{name} needs {own}{rest}, but {limit.source} has {_size(limit.n_bytes)}, of which "
        f"canter uses at most {_USABLE_SHARE:.0%}. {needs[name].advice}"
    )


def mappings() -> Mappings:
    """The memory mappings of this process. Only Linux limits them, and only there they count."""
    for limit in _numbers_in(_PROC / "sys/vm/max_map_count"):
        with contextlib.suppress(OSError):
            return Mappings((_PROC / "self/maps").read_bytes().count(b"\n"), limit)
    return Mappings(0, _UNLIMITED)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's groups, and of those above them, whose limits also hold.

    A container may see only its own group, at the top, so some of the folders do not exist.
    """
    for line in _text_of(_PROC / "self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS / controller if controllers else _CGROUPS  # Version 1, or version 2.
            group = PurePosixPath(path.lstrip("/"))
            yield from (root / each for each in (group, *group.parents))


def _text_of(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _numbers_in(path: Path) -> list[int]:
    """The whole numbers in a file. Its words for no limit, `max` and `-1`, are left out."""
    return [int(word) for word in _text_of(path).split() if word.isdecimal()]


def _slurm(name: str) -> int:
    """A number that SLURM gives its job, or 0 for none."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.0f} MB"
