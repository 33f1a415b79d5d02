import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canter.returns import gae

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
