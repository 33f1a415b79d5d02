"""Recurrence, V-trace and value normalisation."""

import jax
import numpy as np
import pytest

import canter
from canter import A2C, PPO, Agent, ConfigError, EnvConfig, Linear
from canter.algorithms.on_policy import Batch
from tests.algorithms.small import SMALL
from tests.probes import Constant, Recall, Target

OPTIONS = {"n_envs": 4, "seed": 0, "backend": "serial"}


@pytest.mark.parametrize(
    "algorithm",
    [
        PPO(n_steps=30, batch_size=20, n_epochs=4, learning_rate=3e-3),
        A2C(n_steps=6, learning_rate=3e-3, ent_coef=0.02, vtrace=True, enable_critic_lstm=False),
    ],
    ids=["ppo", "a2c"],
)
def test_a_recurrent_policy_remembers_across_rollouts_and_forgets_between_episodes(
    algorithm, tmp_path
):
    with Agent(algorithm, Recall, lstm_hidden_size=16, net_arch=[16], **OPTIONS) as agent:
        agent.learn(8000).policy.save(tmp_path / "p.safetensors")
    policy = canter.load_policy(tmp_path / "p.safetensors")
    assert canter.evaluate(policy, Recall, 50, seed=0, n_envs=7).mean == 1
    with canter.Sampler(Recall, policy, n_envs=3, seed=0) as sampler:
        sampler.segment(2)
        assert sampler.segment(80).reward.sum() > 0.9 * 60
    for cue in (0, 1):
        action, memory = policy.step([2 * cue - 1])
        for _ in range(3):
            action, memory = policy.step([0], memory)
        assert action == cue
    with pytest.raises(ConfigError, match=r"policy\.step"):
        policy([0.0])


def test_the_learner_replays_a_recurrent_actor_exactly():
    algorithm = PPO(n_steps=30, batch_size=8, learning_rate=0, lstm_hidden_size=4, ortho_init=False)
    kls = []
    with Agent(
        algorithm, "CartPole-v1", **OPTIONS | {"backend": "compiled"}, log_freq=120
    ) as agent:
        agent.learn(480, lambda report: kls.append(report.metrics["approx_kl"]))
    assert np.abs(kls).max() < 1e-8


@pytest.mark.parametrize(("steps", "batch_size"), [(6, 12), (7, 3), (5, 11)])
def test_recurrent_minibatches_hold_each_step_once_in_its_sequence(steps, batch_size):
    rows = jax.numpy.arange(steps * 3)
    data = Batch((rows,), rows, rows, rows, rows, None, None, rows, rows[:, None])
    batches = PPO(batch_size=batch_size)._shuffled(data, 3, jax.random.key(0))
    counts = (
        np.ones(batches.value.shape, bool) if batches.counts is None else np.array(batches.counts)
    )
    assert sorted(np.array(batches.value)[counts]) == list(rows)
    start = np.array(batches.memory).swapaxes(1, 2)
    expected = start + 3 * np.arange(min(steps, batch_size))[:, None]
    assert (expected.reshape(counts.shape) == batches.value)[counts].all()


@pytest.mark.parametrize(
    ("name", "option"),
    [("ppo", {"vtrace": True}), ("a2c", {"vtrace": True}), ("ppo", {"lstm_hidden_size": 8})],
)
def test_each_variant_bootstraps_through_a_time_limit(name, option):
    with Agent(
        SMALL[name], Constant, gamma=0.9, learning_rate=Linear(3e-3), **OPTIONS | option
    ) as agent:
        assert agent.learn(16_000).value([1.0]) == pytest.approx(10, rel=0.03)


@pytest.mark.parametrize("name", ["ppo", "a2c"])
def test_a_normalised_critic_learns_returns_far_beyond_the_reach_of_its_weights(name):
    class Paid(Target):
        def step(self, action):
            return np.float32([0]), 5 + float(self.goal), True, False, {}

    env = EnvConfig(Paid, reward_scale=1e4)
    with Agent(
        SMALL[name], env, normalize_value=True, learning_rate=Linear(3e-3), **OPTIONS
    ) as agent:
        assert agent.learn(4000).value([[-0.5], [0.5]]) == pytest.approx([45_000, 55_000], abs=300)
