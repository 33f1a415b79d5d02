import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canter import Agent, Prioritized
from canter.replay.sum_tree import SumTree
from tests.algorithms.small import SMALL, classic, suited, weights
from tests.probes import Constant
from tests.replay.streams import draw, filled, form, stream

set_priorities, find = jax.jit(SumTree.set), jax.jit(SumTree.find)


@settings(max_examples=30)
@given(st.integers(0, 2**32))
def test_the_tree_finds_what_a_running_sum_does_and_never_an_empty_leaf(seed):
    rng, tree, truth = np.random.default_rng(seed), SumTree.empty(1500), np.zeros(1500)
    for _ in range(3):
        index, priority = rng.permutation(1500)[:200], np.float32(rng.integers(5, size=200))
        tree, truth[index] = set_priorities(tree, index, priority), priority
    targets = np.r_[0, rng.integers(truth.sum(), size=98) + 0.5, truth.sum()]
    leaf, priority = find(tree, np.float32(targets / truth.sum()))
    assert (leaf[:-1] == np.searchsorted(truth.cumsum(), targets[:-1], side="right")).all()
    assert leaf[-1] == np.flatnonzero(truth)[-1]
    assert (priority == truth[leaf]).all()


def test_rows_are_drawn_and_weighted_by_their_errors_and_a_new_one_is_the_most_urgent():
    replay, buffer = Prioritized(alpha=0.5, beta=0.5), form(8, 1)
    steps = stream(np.zeros((4, 1)))
    contents = filled(replay, buffer, jax.tree.map(lambda x: x[:3], steps))
    sample = draw(replay, buffer, contents, 3)
    contents = replay.revise(jax.device_put(contents), sample, np.float32([1, 16, 4]))
    contents = replay.add(buffer, contents, jax.tree.map(lambda x: x[3:], steps))
    sample = draw(replay, buffer, contents, 1100)
    step = sample.action[:, 0].astype(int)
    assert np.bincount(step) == pytest.approx([100, 400, 200, 400], abs=1)
    assert sample.weight == pytest.approx(np.array([1, 0.5, 0.5**0.5, 0.5])[step], rel=1e-5)


@pytest.mark.parametrize(("name", "expected"), [("dqn", 0.1), ("td3", 0.1), ("tqc", 0.173)])
def test_weights_that_undo_the_bias_leave_the_value_of_a_rare_reward_right(name, expected):
    """With errors under 1, TQC's loss finds expectiles. The mean of its five is 0.173."""

    class Lottery(Constant):
        def step(self, action):
            return np.ones(1, np.float32), float(self.np_random.random() < 0.1), True, False, {}

    algorithm, values = SMALL[name], []
    options = {"learning_rate": {"start": 3e-3}, "n_envs": 2, "seed": 0, "backend": "serial"}
    for beta in (0.0, 1.0):
        replay = Prioritized(alpha=1, beta=beta, eps=0.05)
        with Agent(algorithm, suited(algorithm, Lottery), replay=replay, **options) as agent:
            values.append(agent.learn(3000).value([1.0]))
    assert values[0] > expected + 0.08
    assert values[1] == pytest.approx(expected, abs=0.04)


def test_replay_that_stays_off_the_device_gives_the_same_weights(monkeypatch):
    options = {"replay": "prioritized", "gradient_steps": 2, "n_steps": 2, "normalize": True}
    together = weights(SMALL["dqn"], classic(SMALL["dqn"]), 200, **options)
    monkeypatch.setattr("canter.training.assembly.has_room", lambda *_: False)
    monkeypatch.setattr("canter.training.learner.learn_compiled", None)
    apart = weights(SMALL["dqn"], classic(SMALL["dqn"]), 200, **options)
    np.testing.assert_allclose(apart, together, atol=1e-5)
