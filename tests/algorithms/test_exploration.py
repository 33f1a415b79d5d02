import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from canter import (
    DQN,
    PPO,
    SAC,
    TD3,
    Agent,
    ConfigError,
    Linear,
    NormalNoise,
    OrnsteinUhlenbeckNoise,
)
from canter.algorithms.interface import Moment, Task
from canter.spaces import Layout

pytestmark = pytest.mark.usefixtures("quick_compilation")

PAIR = Box(-1, 1, (2,))


def explored(algorithm, steps, n_envs, actions=PAIR, episode=10**9):
    """Actions at one fixed observation, (time, env, element), less the deterministic action."""
    task, rng = Task(Layout(PAIR), Layout(actions), n_envs, False), np.random.default_rng(0)
    actor, features = algorithm.actor(task), (np.ones((n_envs, 2), np.float32),)
    weights, carry = (
        algorithm.actor_weights(task, algorithm.init(task, rng)),
        algorithm.first_carry(task),
    )
    taken = []
    for tick in range(steps):
        moment = Moment(tick, np.full(n_envs, tick % episode == 0), float(steps * n_envs))
        noise = algorithm.noise(task).draw_numpy(rng, n_envs)
        action, _, carry = algorithm.explore(actor, weights, features, carry, noise, moment)
        assert action.dtype == np.float32
        taken.append(action)
    return np.array(taken) - actor.mode(actor(weights, features)[0])


def td3(noise):
    return TD3(action_noise=noise, learning_starts=0, net_arch=[4])


def test_normal_noise_has_a_spread_for_each_element_or_a_schedule():
    assert explored(td3(NormalNoise([0.1, 0.01])), 2, 4000).std(axis=1)[1] == pytest.approx(
        [0.1, 0.01], rel=0.05
    )
    spreads = explored(td3(NormalNoise(Linear(0.1))), 4, 4000).std(axis=(1, 2))
    assert spreads == pytest.approx([0.1, 0.075, 0.05, 0.025], rel=0.05)
    with pytest.raises(ConfigError, match="2 sigmas, but an action of Pendulum-v1 has 1"):
        Agent(td3(NormalNoise([0.1, 0.01])), "Pendulum-v1")


def test_each_env_has_its_own_drift_which_restarts_with_its_episode():
    noise = explored(td3(OrnsteinUhlenbeckNoise(0.2, theta=2, dt=0.25)), 6, 4000, episode=3)[..., 0]
    variances = 0.01 * np.array([1, 1.25, 1.3125] * 2)
    assert noise.var(axis=1) == pytest.approx(variances, rel=0.07)
    assert (noise[1:] * noise[:-1]).mean(axis=1) == pytest.approx(
        [0.005, 0.00625, 0, 0.005, 0.00625], abs=7e-4
    )


@pytest.mark.parametrize(
    ("algorithm", "redrawn"),
    [
        (PPO(use_sde=True, n_steps=5), [5, 10]),
        (PPO(use_sde=True, n_steps=5, sde_sample_freq=3), [3, 5, 8, 10]),
        (SAC(use_sde=True, train_freq=4, learning_starts=0), [4, 8]),
        (SAC(use_sde=True, train_freq=(1, "episode"), learning_starts=0), [7]),
    ],
)
def test_state_dependent_noise_is_one_function_for_each_env_until_it_is_due(algorithm, redrawn):
    noise = explored(algorithm, 12, 2, episode=7)
    assert (np.flatnonzero(np.diff(noise, axis=0).any(axis=(1, 2))) + 1).tolist() == redrawn
    assert (noise[:, 0] != noise[:, 1]).all()


def test_dqn_acts_at_random_until_it_learns_and_then_at_its_falling_rate():
    algorithm = DQN(exploration_fraction=0.8, exploration_final_eps=0.2, learning_starts=8000)
    strayed = (explored(algorithm, 5, 4000, Discrete(4)) != 0).mean(axis=(1, 2))
    assert strayed / 0.75 == pytest.approx([1, 1, 0.6, 0.4, 0.2], abs=0.03)
