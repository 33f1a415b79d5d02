"""CANTER_KILLS=50 kills that many runs, in place of one for each algorithm."""

import functools
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil
import pytest

from canter import Agent, ConfigError
from canter.runs import checkpoints
from tests.algorithms.small import SMALL
from tests.probes import ROOT
from tests.training.same import contents, small_run

RUNS = itertools.islice(itertools.cycle(SMALL), int(os.environ.get("CANTER_KILLS", len(SMALL))))
PROGRAM = """
import sys, time
from canter import Agent

def announce(report):
    print(report.steps, flush=True)

with Agent.resume(sys.argv[1]) as agent:
    agent.learn(callbacks=announce)
    time.sleep(60)
"""


@functools.cache
def unbroken(name, backend):
    with tempfile.TemporaryDirectory() as folder, small_run(name, folder, backend=backend) as agent:
        return contents(agent.learn().run_dir)


def started(folder, steps):
    """A process that has trained the run in the folder for at least that long."""
    process = subprocess.Popen(
        [sys.executable, "-c", PROGRAM, folder], cwd=ROOT, stdout=subprocess.PIPE
    )
    next(line for line in process.stdout if int(line) >= steps)
    return process


@pytest.mark.parametrize(("number", "name"), list(enumerate(RUNS)))
def test_a_run_killed_at_any_moment_resumes_to_the_same_end(
    number, name, with_users_flags, tmp_path
):
    with_users_flags(kill_and_resume, number, name, tmp_path)


def kill_and_resume(number, name, tmp_path):
    """Checkpoints are so frequent that much of the time goes on writing them."""
    rng, backend = random.Random(number), ("serial", "compiled")[number % 2]
    expected = unbroken(name, backend)
    small_run(name, tmp_path, backend=backend, checkpoint_freq=64).close()
    with started(tmp_path, rng.randrange(1800)) as process:
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
    with Agent.resume(tmp_path) as agent:
        if agent.steps < 2000:
            agent.learn()
            assert not list(tmp_path.rglob(".draft*"))
    np.testing.assert_equal(contents(tmp_path), expected)


def test_sigterm_leaves_a_checkpoint_and_no_second_process_can_write(with_users_flags, tmp_path):
    with_users_flags(terminate_and_resume, tmp_path)


def terminate_and_resume(tmp_path):
    small_run("ppo", tmp_path, backend="process", steps=10**8).close()
    with started(tmp_path, 1) as process:
        with pytest.raises(ConfigError, match="in use by a run that is still going"):
            Agent.resume(tmp_path)
        for each in (*psutil.Process(process.pid).children(), process):
            each.send_signal(signal.SIGTERM)
        last = int([b"1", *process.stdout][-1])
    assert process.returncode == 143
    with Agent.resume(tmp_path, backend="serial") as agent:
        assert (agent.steps, len(checkpoints(tmp_path))) == (max(last, 64), 2)
        target = agent.learned_steps + 128
        weights = agent.learn(target - agent.steps).policy.weights
    with small_run("ppo", eval_freq=0) as whole:
        np.testing.assert_equal(weights, whole.learn(target).policy.weights)
