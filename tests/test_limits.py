import os
import sys

import pytest

from canter import ConfigError, limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Control groups are Linux's.")
GIB = 2**30


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Has 64 cores and 256 GiB, and writes the files of its control groups."""
    monkeypatch.setattr(limits, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 2**26, "SC_PAGE_SIZE": 4096}.get)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def write(groups, files):
        for name, text in (files | {"proc/self/cgroup": groups}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


V1 = "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n2:cpuset:/\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "cores", "gibibytes"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 256),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": 2 * GIB}, 2, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1, 256),
        (
            "0::/job/step",
            {"job/memory.max": GIB, "job/step/memory.max": "max", "job/cpu.max": "8 1"},
            8,
            1,
        ),
        ("0::/job", {"other/memory.max": GIB, "other/cpu.max": "8 1"}, 64, 256),
        (
            V1,
            {
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100_000,
                "memory/memory.limit_in_bytes": 9223372036854771712,
            },
            64,
            256,
        ),
        *[
            (
                V1,
                {
                    f"cpu/{seen}cpu.cfs_quota_us": 300_000,
                    f"cpu/{seen}cpu.cfs_period_us": 100_000,
                    f"memory/{seen}memory.limit_in_bytes": 4 * GIB,
                },
                3,
                4,
            )
            for seen in ("", "docker/a/")  # From inside the container, and from its host.
        ],
    ],
)
def test_control_groups_limit_cores_and_memory(machine, groups, files, cores, gibibytes):
    machine(groups, files)
    assert (limits.usable_cores(), limits.memory_limit().n_bytes) == (cores, gibibytes * GIB)


@pytest.mark.parametrize(
    ("variables", "cores", "gibibytes"),
    [
        ({"CPUS_PER_TASK": "4", "CPUS_ON_NODE": "8", "MEM_PER_NODE": "2048"}, 4, 2),
        ({"CPUS_ON_NODE": "6", "MEM_PER_CPU": "512"}, 6, 3),
        ({"CPUS_ON_NODE": "128", "MEM_PER_NODE": "0"}, 64, 256),
        ({"CPUS_PER_TASK": "many", "MEM_PER_NODE": ""}, 64, 256),
    ],
)
def test_a_slurm_job_limits_them_too(machine, monkeypatch, variables, cores, gibibytes):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert (limits.usable_cores(), limits.memory_limit().n_bytes) == (cores, gibibytes * GIB)


def test_needs_count_together_and_the_largest_is_named(machine):
    machine("0::/", {"memory.max": 10**9})
    large, small = limits.Need(600_000_000, "Shrink it."), limits.Need(300_000_000, "")
    limits.require_memory({"a buffer": large})
    message = r"a buffer needs 600 MB \(900 MB with .* container .* has 1.0 GB.* Shrink it\.$"
    with pytest.raises(ConfigError, match=message):
        limits.require_memory({"a rollout": small, "a buffer": large})
    assert limits.processes_that_fit(small.n_bytes) == 2
