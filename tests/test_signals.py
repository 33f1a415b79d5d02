"""A signal ends a run within seconds, whatever its env is doing."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import canter
from canter import signals
from tests.habits import Plain, Stuck
from tests.probes import ROOT, run_python

A2C = canter.A2C(n_steps=8, net_arch=[4])


class Signals(Plain):
    """At its step `at`, it sends the signal to its program, and then hangs."""

    def __init__(self, at, number, program=None):
        super().__init__(length=1000)
        self.at, self.number, self.program = at, number, program or os.getpid()

    def pay(self):
        if self.t == self.at:
            os.kill(self.program, self.number)
            time.sleep(1000)
        return 1.0


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_an_env_that_hangs_is_cut_off_and_the_run_is_saved(number, error, tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "PATIENCE_SECONDS", 0.2)
    with canter.Agent(A2C, Signals(20, number), eval_freq=0, run_dir=tmp_path) as agent:
        with pytest.raises(error):
            agent.learn(1000)
        assert agent.saved_steps == agent.steps == 19
    assert canter.Agent.resume(tmp_path, Plain).learned_steps == 16


def test_so_is_an_evaluation(tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "PATIENCE_SECONDS", 0.2)
    options = {"eval_env": Signals(3, signal.SIGTERM), "eval_freq": 16, "run_dir": tmp_path}
    with canter.Agent(A2C, Plain(), **options) as agent, pytest.raises(SystemExit):
        agent.learn(1000)
    assert agent.saved_steps == 16


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start(program, folder):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command, output = [sys.executable, "-c", program], subprocess.PIPE
    process = subprocess.Popen(command, cwd=folder, env=environment, stderr=output, text=True)
    wait_until(lambda: (folder / Stuck.MARK).exists() or process.poll() is not None)
    return process


def test_a_command_whose_env_is_stuck_in_c_is_killed_and_says_how_to_go_on(tmp_path):
    program = (
        "import sys, canter.cli.watchdog, canter.__main__; canter.cli.watchdog.GRACE_SECONDS = 1\n"
        "sys.argv[1:] = 'train a2c tests.habits:Stuck --n-envs 1 --out run'.split()\n"
        "canter.__main__.main()"
    )
    with start(program, tmp_path) as process:
        process.terminate()
        assert "To go on: canter resume run" in process.communicate(timeout=30)[1]
    assert process.returncode == -signal.SIGKILL


@pytest.mark.skipif(sys.platform != "linux", reason="It needs F_SETSIG.")
def test_a_worker_that_is_stuck_in_c_ends_with_its_parent(tmp_path):
    program = (
        "import canter, tests.habits\n"
        "envs = canter.make_vec(tests.habits.Stuck, backend='process')\n"
        "envs.reset(), envs.step([0])"
    )
    with start(program, tmp_path) as process:
        [worker] = psutil.Process(process.pid).children()
        process.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


FORK = """
import canter, multiprocessing
def train(seed):
    return canter.Agent(canter.A2C(net_arch=[]), "tests.habits:Plain").learn(5).steps
train(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(train, [1])
"""


def test_a_fork_gets_an_error_that_names_the_way():
    assert "get_context('spawn')" in run_python("-c", FORK, check=False).stderr


def test_the_timeout_covers_evaluations_and_samplers():
    slow = canter.EnvConfig(Plain, kwargs={"seconds": 1000})
    with pytest.raises(canter.EnvError, match="timed out"):
        canter.evaluate(lambda _: 0, slow, timeout=0.3)
    with pytest.raises(canter.EnvError, match="timed out"):
        canter.Sampler(slow, timeout=0.3).segment(1)


def test_eval_has_the_timeout_of_the_run(tmp_path):
    with canter.Agent(A2C, Plain, n_envs=1, timeout=2, run_dir=tmp_path) as agent:
        agent.learn(8)
    done = run_python(
        "-m", "canter", "eval", tmp_path, "--set", "env.kwargs.seconds=1000", check=False
    )
    assert done.returncode and "timed out" in done.stderr
