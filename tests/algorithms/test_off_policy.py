"""When updates happen, and what DQN's variants learn."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from canter import DQN, Agent, Linear
from canter.algorithms.interface import Task
from canter.algorithms.off_policy import Batch
from canter.algorithms.optimizer import Trained
from canter.spaces import Layout
from tests.algorithms.small import SMALL, suited
from tests.probes import Constant

OPTIONS = {"n_envs": 2, "seed": 0, "backend": "serial"}


def networks(agent):
    return agent._run.collector.state.learned.learned.networks


@pytest.mark.parametrize(
    ("train_freq", "gradient_steps", "expected"),
    [
        (4, -1, {8: 0, 16: 8, 24: 16, 40: 32}),
        ((2, "episode"), -1, {18: 0, 20: 20, 38: 20, 40: 40}),
        ((2, "episode"), 3, {18: 0, 20: 3, 40: 6}),
    ],
)
def test_updates_follow_train_freq_in_steps_or_episodes_of_each_env(
    train_freq, gradient_steps, expected
):
    algorithm = DQN(
        net_arch=[], train_freq=train_freq, gradient_steps=gradient_steps, learning_starts=8
    )
    with Agent(algorithm, suited(algorithm, Constant), **OPTIONS) as agent:
        done = {
            n: int(networks(agent.learn(n - agent.steps)).online.moments.count) for n in expected
        }
    assert done == expected


def test_the_target_follows_on_crossing_its_interval():
    algorithm, changed = DQN(net_arch=[], learning_starts=0, target_update_interval=20), []
    with Agent(algorithm, suited(algorithm, Constant), **OPTIONS) as agent:
        for _ in range(10):
            online, target = (
                np.array(networks(agent).online.vector),
                np.array(networks(agent).target),
            )
            if (networks(agent.learn(8)).target != target).any():
                changed.append(agent.steps)
                np.testing.assert_allclose(networks(agent).target, online, atol=1e-7)
    assert changed == [24, 40, 64, 80]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dqn", {"n_steps": 3, "double": True, "dueling": True, "n_quantiles": 4}),
        ("td3", {"n_steps": 7}),
    ],
)
def test_n_step_returns_stop_at_a_time_limit_and_bootstrap_from_there(name, options):
    env = suited(SMALL[name], Constant)
    with Agent(
        SMALL[name], env, gamma=0.9, learning_rate=Linear(3e-3), **OPTIONS | options
    ) as agent:
        assert agent.learn(4000).value([1.0]) == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize(
    ("settings", "mask", "online", "target", "error"),
    [
        ({}, None, [1, 5, 2], [3, 4, 9], 1 + 0.5 * 9 - 1),
        ({"double": True}, None, [1, 5, 2], [3, 4, 9], 1 + 0.5 * 4 - 1),
        ({}, [1, 1, 0], [1, 5, 2], [3, 4, 9], 1 + 0.5 * 4 - 1),
        ({"double": True}, [1, 0, 1], [1, 5, 2], [9, 4, 3], 1 + 0.5 * 3 - 1),
        ({"dueling": True}, None, [2, 1, 2, 3], [10, 0, 0, 6], 1 + 0.5 * 14 - 1),
    ],
)
def test_dqns_target_by_hand(settings, mask, online, target, error):
    algorithm = DQN(net_arch=[], **settings)
    task = Task(Layout(Box(0, 1, (1,))), Layout(Discrete(3)), 1, False, masked=bool(mask))
    online, target = (np.float32([0] * len(biases) + biases) for biases in (online, target))
    state = algorithm.init_networks(task, np.random.default_rng(0))
    state = state._replace(online=Trained.start(online), target=target)
    features = (np.float32([[0]]), *[np.array([mask])] * bool(mask))
    batch = Batch(features, np.float32([[0]]), np.float32([1]), np.float32([0.5]), features)
    _, losses, errors = jax.jit(lambda *x: algorithm.descend(task, *x, None, 0.0))(state, batch)
    assert (errors[0], losses["loss"]) == pytest.approx((error, error - 0.5))
