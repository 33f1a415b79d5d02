import jax
import numpy as np
import pytest

from canter.algorithms.shuffle import permutation


def draw(size, count):
    keys = jax.random.split(jax.random.key(0), count)
    return np.asarray(jax.jit(jax.vmap(lambda key: permutation(key, size)))(keys))


@pytest.mark.parametrize("size", [1, 2, 33, 4096])
def test_every_row_appears_once(size):
    assert (np.sort(draw(size, 20)) == np.arange(size)).all()


def test_all_orders_of_four_are_equally_likely():
    _, counts = np.unique(draw(4, 48_000), axis=0, return_counts=True)
    assert counts == pytest.approx([2000] * 24, rel=0.1)


def test_neighbours_in_time_share_a_minibatch_only_by_chance():
    minibatch = np.argsort(draw(2048, 200)) // 64
    assert (minibatch[:, 1:] == minibatch[:, :-1]).mean() == pytest.approx(63 / 2047, rel=0.05)
