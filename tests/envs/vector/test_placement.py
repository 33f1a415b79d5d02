import pytest

from canter.envs.vector import placement
from canter.envs.vector.placement import Job, best_processes


@pytest.mark.parametrize(
    ("cores", "n_envs", "microseconds", "total_steps", "expected"),
    [
        (2, 1, 1000, None, 1),
        (1, 16, 1000, None, 1),
        (2, 2, 5, None, 1),
        (2, 16, 8, None, 2),
        (2, 16, 8, 5000, 1),
        (64, 16, 1000, None, 16),
        (64, 16, 5, None, 4),
    ],
)
def test_workers_are_used_only_where_they_pay(
    monkeypatch, cores, n_envs, microseconds, total_steps, expected
):
    monkeypatch.setattr(placement, "usable_cores", lambda: cores)
    assert best_processes(n_envs, Job(total_steps), microseconds / 1e6) == expected


@pytest.mark.parametrize(
    ("cores", "microseconds", "expected"), [(2, 100, 2), (2, 900, 1), (4, 900, 2), (4, 400, 3)]
)
def test_a_learner_that_runs_beside_the_envs_gets_a_core(
    monkeypatch, cores, microseconds, expected
):
    monkeypatch.setattr(placement, "usable_cores", lambda: cores)
    assert best_processes(12, Job(None, microseconds / 1e6), 100e-6) == expected


@pytest.mark.parametrize(
    ("waiting", "total_steps", "expected"), [(0, None, 2), (0.0099, None, 16), (0.0099, 100, 1)]
)
def test_envs_that_wait_get_more_processes_than_cores(monkeypatch, waiting, total_steps, expected):
    monkeypatch.setattr(placement, "usable_cores", lambda: 2)
    assert best_processes(16, Job(total_steps), 0.01, waiting) == expected
