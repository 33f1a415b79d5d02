import gc
import math
import os
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from canter import ConfigError, EnvError, make_vec
from tests import probes
from tests.probes import ROOT, Configured, Constant, Faulty, run_python

BOUND = 20
"""Seconds. Only to tell an answer from a hang, which in these tests lasts for 1,000."""


def children():
    return set(psutil.Process().children(recursive=True))


@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        ("os._exit", {}, "died: its process exited with code 7"),
        ("kill", {}, "died: its process was killed by SIGKILL"),
        ("hang", {"timeout": 0.5}, "timed out: no answer in 0.5 s"),
    ],
)
def test_a_worker_that_dies_or_hangs_names_its_env(fault, options, message):
    before = children()
    envs = make_vec(Faulty, 4, backend="process", n_processes=2, **options)
    envs.set_attr("fault", [None, None, None, fault])
    envs.reset()
    with pytest.raises(EnvError, match=f"env 3, at step 3, {message}"):
        for _ in range(3):
            envs.step(np.zeros((4, 1)))
    assert envs.closed
    assert children() == before


def test_with_a_timeout_even_env_0_can_hang_safely():
    envs = make_vec(lambda: Faulty("hang"), timeout=0.2)
    envs.reset()
    with pytest.raises(EnvError, match="env 0, at step 3, timed out"):
        for _ in range(3):
            envs.step([[0]])


def test_the_timeout_is_for_one_env_not_for_its_block():
    class Slow(Constant):
        def step(self, action):
            time.sleep(0.1)
            return super().step(action)

    with make_vec(Slow, 15, timeout=1, n_processes=1) as envs:
        envs.reset()
        assert envs.step(np.zeros((15, 1)))[1].sum() == 15


def test_a_worker_killed_while_idle_is_noticed():
    envs = make_vec(Configured, 2, backend="process")
    envs.reset()
    psutil.Process(envs.get_attr("pid")[1]).kill()
    with pytest.raises(EnvError, match=r"env 1.*SIGKILL"):
        envs.step(np.zeros((2, 1)))


def test_an_error_while_building_in_a_worker_shows_its_traceback():
    def factory(parent=os.getpid()):  # noqa: B008
        return Constant(length=1 // (os.getpid() == parent))

    before = children()
    with pytest.raises(EnvError, match=r"(?s)env 1 failed while it was built.*ZeroDivisionError"):
        make_vec(factory, 2, backend="process")
    assert children() == before


def test_close_returns_even_if_every_env_hangs_in_it():
    before, envs = children(), make_vec(Faulty, 4, backend="process")
    envs.set_attr("fault", "hang on close")
    start = time.monotonic()
    envs.close()
    assert time.monotonic() - start < BOUND
    assert children() == before


def test_a_throwaway_copy_that_hangs_as_it_closes_is_left(monkeypatch):
    monkeypatch.setattr("canter.envs.vector.worker.CLOSE_SECONDS", 0.1)
    envs = make_vec(lambda: Faulty("hang on close"), 2, backend="serial")
    envs.set_attr("fault", None)
    envs.close()


def test_envs_in_workers_are_closed(tmp_path):
    class Tidy(Constant):
        def close(self):
            (tmp_path / str(os.getpid())).touch()

    make_vec(Tidy, 3, backend="process", n_processes=3).close()
    assert len(list(tmp_path.iterdir())) == 3


def resources():
    gc.collect()
    me = psutil.Process()
    mapped = Path("/proc/self/maps").read_text().count("canter (deleted)") if psutil.LINUX else 0
    return children(), me.num_fds(), threading.active_count(), mapped


def test_300_opens_and_closes_leave_nothing():
    before = resources()
    for count in range(300):
        # A worker takes a third of a second to start, and the counts below show a single leak.
        envs = make_vec(Constant, 2, backend="serial" if count % 10 else "process")
        envs.reset()
        if count % 100:  # The others are dropped without a close.
            envs.close()
    del envs
    assert resources() == before


@pytest.mark.parametrize("fault", [None, "hang"])
def test_kill_9_of_the_parent_leaves_nothing(fault):
    script = f"""
        import canter, numpy, time
        from tests.probes import Faulty
        envs = canter.make_vec(lambda: Faulty({fault!r}), 3, backend="process", n_processes=3)
        envs.reset(), envs.step(numpy.zeros((3, 1))), envs.step(numpy.zeros((3, 1)))
        print("ready", flush=True)
        envs.step(numpy.zeros((3, 1))), time.sleep(1000)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        time.sleep(0.3)
        workers = psutil.Process(parent.pid).children()
        named = [file.path for worker in workers for file in worker.open_files()]
        parent.kill()
    assert len(workers) == 2
    assert not [path for path in named if path.startswith("/dev/shm")]
    deadline = time.monotonic() + BOUND
    while any(map(running, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_an_idle_worker_is_asleep_light_and_free_of_jax():
    import jax  # noqa: F401

    with make_vec(Configured, 2, backend="process") as envs:
        envs.reset()
        assert envs.call("imported", "jax") == (True, False)
        worker = psutil.Process(envs.get_attr("pid")[1])
        time.sleep(0.1)
        used = sum(worker.cpu_times()[:2])
        time.sleep(1)
        assert sum(worker.cpu_times()[:2]) - used <= 0.011
        assert worker.memory_info().rss < 80e6


UNGUARDED = """
import canter, gymnasium, numpy as np
print("top level")
REWARD = 3.0

class Note:
    pass

class Mine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 0, REWARD, False, False, {"note": Note()}

gymnasium.register("ByClass-v0", Mine)
gymnasium.register("ByName-v0", "__main__:Mine")
for env in (Mine, "ByClass-v0", "ByName-v0", lambda: gymnasium.make("ByClass-v0")):
    envs = canter.make_vec(env, 2, backend="process", wrappers=[lambda env: gymnasium.Wrapper(env)])
    envs.reset()
    _, rewards, _, _, info = envs.step([0, 1])
    print(rewards.tolist(), all(isinstance(note, Note) for note in info["note"]))
"""


@pytest.mark.parametrize("how", ["script", "no file, as in a notebook"])
def test_envs_from_an_unguarded_main_reach_the_workers(how, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    done = run_python(*(["script.py"] if how == "script" else ["-c", UNGUARDED]), cwd=tmp_path)
    assert done.stdout.splitlines() == ["top level"] + ["[3.0, 3.0] True"] * 4
    assert done.stderr == ""


def test_an_env_that_cannot_be_sent_runs_serially_unless_processes_are_demanded():
    lock = threading.Lock()

    class Locked(Constant):
        def step(self, action):
            with lock:
                time.sleep(0.001)
            return super().step(action)

    with make_vec(Locked, 4) as envs:
        assert envs.backend == "serial"
    with pytest.raises(ConfigError, match=r"cannot be sent.*backend='serial'"):
        make_vec(Locked, 4, backend="process")


def test_infos_larger_than_a_pipe_arrive_whole():
    class Talkative(Constant):
        def step(self, action):
            return *super().step(action)[:4], {"scan": np.arange(300_000)}

    with make_vec(Talkative, 2, backend="process") as envs:
        envs.reset()
        for _ in range(2):
            assert (envs.step(np.zeros((2, 1)))[4]["scan"] == np.arange(300_000)).all()


@pytest.mark.parametrize(("changed", "backend"), [(False, "process"), (True, "serial")])
def test_auto_uses_no_worker_in_which_the_env_would_differ(changed, backend, monkeypatch, caplog):
    """Workers are told of changes to the user's modules, but not to installed ones."""
    monkeypatch.setattr("canter.envs.vector.placement.usable_cores", lambda: 2)
    if changed:
        monkeypatch.setattr(math, "tau", 5.0)
    with make_vec(probes.Slow, 4) as envs:
        envs.reset()
        assert envs.step(np.zeros((4, 1)))[1].tolist() == [math.tau] * 4
        assert envs.backend == backend
    assert ("behaves differently in a fresh process" in caplog.text) == changed
