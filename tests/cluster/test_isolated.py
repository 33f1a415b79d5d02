"""Runs `scenarios.py` where a Ray cluster can reach nothing but itself.

A Ray head asks cloud metadata addresses where it is, unless the home folder holds a
ray_bootstrap_config.yaml. So it gets such a home, and a network of its own with only loopback.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import canter
from tests.probes import ROOT, Constant

ISOLATED = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "isolated"]


def test_on_a_cluster_of_two_nodes():
    pytest.importorskip("ray")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("Ray is started only in a network namespace, and none can be made here.")
    with tempfile.TemporaryDirectory() as home:  # A short path, as Ray's sockets need.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        settings = {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Nodes then take 127.0.0.1.
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-x",
            "--durations=0",
            "tests/cluster/scenarios.py",
        ]
        done = subprocess.run(
            [*ISOLATED, *command], cwd=ROOT, env=os.environ | settings, timeout=400
        )
    assert done.returncode == 0


def test_canter_starts_no_cluster_and_says_when_none_answers(monkeypatch):
    ray = pytest.importorskip("ray")
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("Ray was asked to connect"))
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{unanswered.getsockname()[1]}"
        for address, message in (("local", "not the address"), (dead, "no Ray cluster answers")):
            with pytest.raises(canter.ConfigError, match=message):
                canter.tune("ppo", Constant, ray=address)
            monkeypatch.setenv("RAY_ADDRESS", address)
            with pytest.raises(canter.ConfigError, match=message):
                canter.make_vec(Constant, 2, backend="ray")
