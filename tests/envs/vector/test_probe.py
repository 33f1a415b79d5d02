import pytest

from canter.envs.vector import probe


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
    monkeypatch.setattr(probe, "usable_cores", lambda: cores)
    seen = probe.Probe(None, None, microseconds / 1e6, None, False)
    assert seen.best_processes(n_envs, total_steps) == expected


@pytest.mark.parametrize(
    ("cores", "microseconds", "expected"), [(2, 100, 2), (2, 900, 1), (4, 900, 2), (4, 400, 3)]
)
def test_a_learner_that_runs_beside_the_envs_gets_a_core(
    monkeypatch, cores, microseconds, expected
):
    monkeypatch.setattr(probe, "usable_cores", lambda: cores)
    seen = probe.Probe(None, None, 100e-6, None, False)
    assert seen.best_processes(12, None, microseconds / 1e6) == expected
