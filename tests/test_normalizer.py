import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from canter.networks.preprocessor import Preprocessor
from canter.normalizer import Moments, Normalizer
from canter.spaces import Layout


@given(st.lists(st.integers(1, 20), min_size=1, max_size=8), st.sampled_from([0, 1000]))
def test_moments_do_not_depend_on_the_batching(sizes, centre):
    rows = np.float32(np.random.default_rng(0).normal(centre, 2, (sum(sizes), 3)))
    moments = Moments.empty(3)
    for batch in np.split(rows, np.cumsum(sizes)[:-1]):
        moments = moments.absorb(batch)
    assert moments.mean == pytest.approx(rows.mean(0, float), abs=2e-4)
    assert moments.variance == pytest.approx(rows.var(0, float), rel=1e-3, abs=1e-3)


def test_a_mean_near_1000_keeps_moving_one_row_at_a_time():
    rows = np.float32(np.repeat([1000.0, 1001.0], 200_000)).reshape(-1, 1, 1)
    moments, _ = jax.lax.scan(lambda m, row: (m.absorb(row), None), Moments.empty(1), rows)
    assert moments.mean[0] == pytest.approx(1000.5, abs=1e-3)
    assert moments.variance[0] == pytest.approx(0.25, rel=0.02)


def test_a_constant_feature_is_normalised_to_exactly_zero():
    rows = np.full((333, 1), 1000.1, np.float32)
    moments = Moments.empty(1).absorb(rows).absorb(rows)
    assert (rows[0] - moments.mean) * moments.scale == 0


def test_the_running_return_restarts_with_each_episode():
    normalizer = Normalizer.empty(Preprocessor(Layout(Box(0, 1)), False), 1, rewards=True)
    for ended in ([False, True, False], [False, False, True], [False]):
        reward = np.ones((len(ended), 1), np.float32)
        normalizer = normalizer.absorb((), reward, np.array(ended)[:, None], 0.5)
    running = [1, 1.5, 1, 1.5, 1.75, 1.875, 1]
    assert normalizer.returns.variance[0] == pytest.approx(np.var(running), rel=1e-5)
    assert normalizer.reward(np.float32([-1.0])) == pytest.approx(-1 / np.std(running), rel=1e-5)


def test_rewards_far_from_zero_are_still_told_apart():
    normalizer = Normalizer.empty(Preprocessor(Layout(Box(0, 1)), False), 1, rewards=True)
    reward = np.float32([[999], [1001]])
    normalizer = normalizer.absorb((), reward, np.ones((2, 1), bool), 0.99)
    assert normalizer.reward(reward)[:, 0] == pytest.approx([4.995, 5.005])
