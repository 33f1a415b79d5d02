import os
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from canter import A2C, Agent, limits
from canter.compiled import disk_cache, programs
from canter.compiled.programs import Program

MIN_SECONDS = "jax_persistent_cache_min_compile_time_secs"


def new_program():
    """As a new process would have it."""

    def wave(x):
        return jnp.sin(x).sum()

    return Program(wave)


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """The files in a cache of the test's own, which takes even the smallest programs."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(disk_cache, "_OWN_MIN_SECONDS", 0.0)
    return lambda: sorted((tmp_path / "canter" / "jax").glob("*"))


@pytest.fixture
def configure():
    before = jax.config.values
    changed = []
    yield lambda name, value: (changed.append(name), jax.config.update(name, value))
    for name in changed:
        jax.config.update(name, before[name])
    disk_cache.compilation_cache.reset_cache()


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda _: b"", lambda x: x[::-1]])
def test_a_damaged_entry_is_replaced_without_a_warning(entries, damage):
    new_program()(np.zeros(3))
    [entry] = entries()
    entry.write_bytes(damaged := damage(entry.read_bytes()))
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert new_program()(np.zeros(3)) == 0
        assert (healed := entry.read_bytes()) != damaged
        written = entry.stat().st_mtime_ns
        new_program()(np.zeros(3))
    assert not seen
    assert (entry.read_bytes(), entry.stat().st_mtime_ns) == (healed, written)


@pytest.mark.filterwarnings("error")
def test_a_folder_that_cannot_be_made_costs_only_the_cache(entries, tmp_path):
    (tmp_path / "canter").write_text("a file")
    assert new_program()(np.zeros(3)) == 0


def test_the_oldest_entries_make_way(entries, configure):
    program, order = new_program(), []
    for size in range(1, 6):
        program(np.zeros(size))
        [new] = set(entries()) - set(order)
        order.append(new)
        os.utime(new, (size, size))
        configure("jax_compilation_cache_max_size", int(2.5 * new.stat().st_size))
    assert set(entries()) == set(order[-2:])


def test_the_users_programs_stay_out_and_their_settings_stand(entries, configure):
    configure(MIN_SECONDS, 0.0)
    before = jax.config.values
    new_program()(np.zeros(3))
    jax.jit(lambda x: jnp.cos(x) * 7)(np.zeros(3))
    assert len(entries()) == 1
    assert jax.config.values == before
    configure(MIN_SECONDS, 60.0)
    new_program()(np.zeros(4))
    assert len(entries()) == 1


def test_the_users_own_folder_is_used(entries, configure, tmp_path):
    configure(MIN_SECONDS, 0.0)
    configure("jax_compilation_cache_dir", str(tmp_path / "own"))
    disk_cache.compilation_cache.reset_cache()
    new_program()(np.zeros(3))
    assert not entries()
    assert list((tmp_path / "own").glob("jit_wave-*"))


@pytest.mark.parametrize("room", [1, 100])
def test_later_calls_take_the_fast_path(room, monkeypatch):
    monkeypatch.setattr(programs, "MAX_PROGRAMS", room)
    program, x, files = new_program(), np.zeros(3, np.float32), set()
    program(np.zeros(2)), program(x)
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        program(x)
    finally:
        sys.setprofile(None)
    assert not [name for name in files if "pjit" in name]


def test_a_process_keeps_a_bounded_number_of_programs(monkeypatch):
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 3)
    program, held = new_program(), []
    for size in range(1, 8):
        assert program(np.full(size, np.pi / 2)) == pytest.approx(size)
        held.append(program._jitted._cache_size())
    assert max(held) <= 3


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits mappings.")
def test_agents_of_new_shapes_stay_within_the_limit_on_mappings(monkeypatch):
    def train(width):
        with Agent(A2C(net_arch=[width], n_steps=2), "CartPole-v1", backend="serial") as agent:
            return agent.learn(2)

    real, used = limits.mappings, []
    first = train(101)
    monkeypatch.setattr(programs, "_loaded", programs._Loaded())
    before = real().used
    train(102)
    limit = before + int(3.5 * (real().used - before))
    monkeypatch.setattr(limits, "mappings", lambda: real()._replace(limit=limit))
    for width in range(103, 107):
        train(width)
        used.append(real().used)
    assert max(used) < limit
    assert np.isfinite(first.value(np.zeros(4)))
