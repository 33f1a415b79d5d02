import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canter.returns import gae, n_step, vtrace

REWARD, VALUE, NEXT_VALUE = [1.0, 2.0, 3.0], [0.5, 1.5, 2.5], [1.5, 2.5, 4.0]
NO = [False, False, False]
SECOND = [False, True, False]


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        (NO, NO, [5.95544, 5.702, 4.1]),
        (NO, SECOND, [1.85 + 0.72 * 2.75, 2.75, 4.1]),
        (SECOND, NO, [1.85 + 0.72 * 0.5, 0.5, 4.1]),
        (SECOND, SECOND, [1.85 + 0.72 * 0.5, 0.5, 4.1]),
    ],
)
def test_either_flag_stops_the_sum_and_only_termination_the_bootstrap(
    xp, terminated, truncated, expected
):
    arrays = map(xp.asarray, (REWARD, VALUE, NEXT_VALUE, terminated, truncated))
    assert np.asarray(gae(*arrays, 0.9, 0.8)) == pytest.approx(expected, rel=1e-6)


@given(st.integers(0, 2**32), st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_discounted_sum_of_td_errors_within_an_episode(seed, gamma, lam):
    rng = np.random.default_rng(seed)
    reward, value, next_value = rng.normal(size=(3, 12))
    terminated, truncated = rng.random((2, 12)) < 0.2
    errors = reward + gamma * next_value * ~terminated - value
    expected = np.zeros(12)
    for start in range(12):
        for t in range(start, 12):
            expected[start] += (gamma * lam) ** (t - start) * errors[t]
            if terminated[t] or truncated[t]:
                break
    assert gae(reward, value, next_value, terminated, truncated, gamma, lam) == pytest.approx(
        expected
    )


def test_vtrace_by_hand():
    """The weights are (1, 0.5, 1), and the TD errors (1.85, 2.75, 4.1)."""
    ends, log_ratio = np.zeros(3, bool), np.log([3, 0.5, 1])
    terms = np.float64([[1, 2, 3], [0.5, 1.5, 2.5], [1.5, 2.5, 4]])
    gap, advantage = vtrace(*terms, ends, ends, log_ratio, 0.9, 1.0)
    assert gap == pytest.approx([1.85 + 0.9 * 3.22, 0.5 * (2.75 + 0.9 * 4.1), 4.1])
    assert advantage == pytest.approx([1.85 + 0.9 * 3.22, 2.75 + 0.9 * 4.1, 4.1])


def test_vtrace_is_gae_where_the_policies_agree():
    rng = np.random.default_rng(0)
    terms = *rng.normal(size=(3, 40, 5)), *(rng.random((2, 40, 5)) < 0.1)
    for result in vtrace(*terms, np.zeros((40, 5)), 0.9, 0.8):
        assert result == pytest.approx(gae(*terms, 0.9, 0.8))


def test_n_step_sums_stop_at_either_ending_and_only_termination_stops_the_bootstrap():
    reward = np.float64([[1] * 3, [2] * 3, [4] * 3])
    terminated = np.array([[0, 0, 0], [0, 1, 0], [0, 0, 1]], bool)
    counted = np.array([[1, 1, 1], [1, 1, 1], [1, 1, 0]], bool)
    total, discount = n_step(reward, terminated, counted, 0.5)
    assert (total.tolist(), discount.tolist()) == ([3, 2, 2], [0.125, 0, 0.25])
