import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import canter
from canter import ConfigError, EnvError, make_vec
from tests.envs.vector.test_backends import listed
from tests.probes import Counter, Faulty, Sampled, every_action, every_observation

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED


class Plain(Counter):
    """Gymnasium's own vector envs alias the final observation of an env that reuses its array."""

    def observe(self):
        return np.array([self.k + 0.01]), {}


def counting(mode, wrapped, lengths=(2, 2), truncate=False):
    envs = SyncVectorEnv(
        [functools.partial(Plain, n, 1, truncate) for n in lengths], autoreset_mode=mode
    )
    return VectorWrapper(envs) if wrapped else envs


MODES = pytest.mark.parametrize(
    ("mode", "wrapped"),
    [(NEXT, False), (NEXT, True), (SAME, False), (DISABLED, False), (DISABLED, True)],
)


@MODES
def test_only_real_transitions_reach_replay(mode, wrapped):
    envs = counting(mode, wrapped)
    with canter.Agent(canter.SAC(buffer_size=16, net_arch=[4]), envs, seed=0) as agent:
        rows = agent.learn(60)._run.collector.state.learned.stored.contents.rows
    pairs = zip(rows.observation[0].ravel(), rows.successor[0].ravel(), strict=True)
    assert {(int(before), int(after)) for before, after in pairs} == {(0, 1), (1, 2)}
    assert (np.asarray(rows.reward) == 1).all()
    assert not envs.closed


@MODES
def test_episodes_are_logged_whole_and_values_bootstrap(mode, wrapped):
    episodes = []
    algorithm = canter.PPO(n_steps=32, gamma=0.5, learning_rate=canter.Linear(1e-2), net_arch=[16])
    with canter.Agent(algorithm, counting(mode, wrapped, (3, 3)), seed=0) as agent:
        agent.learn(4000, lambda report: episodes.extend(report.episodes))
        values = agent.value([[0.01], [1.01], [2.01]])
        scores = canter.evaluate(agent.policy, counting(mode, wrapped, (3, 1)), 5).returns
    assert {(episode.score, episode.length) for episode in episodes} == {(3, 3)}
    assert values == pytest.approx([1.75, 1.5, 1], abs=0.05)
    assert scores.tolist() == [3, 1, 3, 1, 3]


@MODES
def test_trajectories_hold_no_reset_steps(mode, wrapped):
    with canter.Sampler(counting(mode, wrapped, (2, 3))) as sampler:
        parts = sampler.segment(12).split()
    assert {tuple(part.observation[:, 0]) for part in parts} == {(0.01, 1.01), (0.01, 1.01, 2.01)}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "kind", [SyncVectorEnv, functools.partial(AsyncVectorEnv, context="spawn")]
)
def test_make_vec_turns_any_mode_into_same_step(kind, mode):
    factories = [lambda: Sampled(every_observation(), every_action())] * 2
    reference = SyncVectorEnv(factories, autoreset_mode=SAME)
    with make_vec(kind(factories, autoreset_mode=mode)) as envs:
        np.testing.assert_equal(envs.reset(seed=1), reference.reset(seed=1))
        envs.action_space.seed(0)
        for _ in range(30):
            action = envs.action_space.sample()
            ours, theirs = listed(envs.step(action)), listed(reference.step(action))
            np.testing.assert_equal(ours[:4], theirs[:4])
            np.testing.assert_equal(masked(ours[4]), masked(theirs[4]))


def masked(info):
    return {
        key: masked(value)
        if isinstance(value, dict)
        else [*np.array(value, object)[info[f"_{key}"]]]
        for key, value in info.items()
        if f"_{key}" in info
    }


@pytest.mark.parametrize("source", ["gymnasium", "envpool"])
def test_ppo_learns_on_a_native_vector_env(source):
    if source == "envpool":
        envs = pytest.importorskip("envpool").make_gymnasium("CartPole-v1", num_envs=8, seed=0)
    else:
        envs = gymnasium.make_vec("CartPole-v1", 8)
    episodes = []
    with canter.Agent("ppo", envs, seed=0) as agent:
        agent.learn(30_000, lambda report: episodes.extend(report.episodes))
    assert all(episode.score == episode.length for episode in episodes)
    assert canter.evaluate(agent.policy, envs, 8, seed=0).mean > 400


def test_what_cannot_apply_to_a_vector_env_is_refused():
    with pytest.raises(ConfigError, match="holds 2"):
        make_vec(counting(SAME, False), 3)
    with pytest.raises(ConfigError, match="used as it is"):
        make_vec(counting(SAME, False), wrappers=[gymnasium.Wrapper])
    with pytest.raises(ConfigError, match="cannot be made to reset sooner"):
        make_vec(counting(NEXT, True))


def test_a_nan_names_its_env_and_step():
    envs = SyncVectorEnv([Faulty, lambda: Faulty("nan observation")])
    with canter.Sampler(envs) as sampler, pytest.raises(EnvError, match="env 1 failed at step 3"):
        sampler.segment(5)
