import gymnasium
import numpy as np
import pytest

import canter
from canter import Agent, ConfigError, tasks
from tests.algorithms.small import SMALL
from tests.probes import ROOT, Sampled, every_action, every_observation


def balance(observation):
    return int(np.dot(observation, [0.1, 0.5, 10, 1.5]) > 0)


def recorded(env, actor, count):
    with canter.Sampler(env, actor, n_envs=count, seed=0, backend="serial") as sampler:
        return sampler.trajectories(count)


def test_a_clone_of_an_expert_balances_and_ppo_goes_on_from_it():
    episodes = recorded("CartPole-v1", balance, 10)
    policy, *_, held_out = tasks.clone(episodes, "CartPole-v1", seed=0)
    assert len(held_out) == 1
    assert canter.evaluate(policy, "CartPole-v1", 20, seed=0).mean >= 475
    scores = []
    with Agent(
        "ppo", "CartPole-v1", start_from=policy, seed=0, steps=30_000, eval_freq=5000
    ) as agent:
        for name, held in agent.learn(9000).policy.weights.items():
            if name.startswith("actor"):
                np.testing.assert_array_equal(held, policy.weights[name])
        seen = episodes[0].observation
        assert (agent.policy(seen) == policy(seen)).mean() > 0.98
        agent.learn(
            callbacks=canter.OnEvaluation(lambda report: scores.append(report.evaluation.mean))
        )
    assert not np.array_equal(
        agent.policy.weights["actor.0.weight"], policy.weights["actor.0.weight"]
    )
    assert min(scores) >= 475


@pytest.mark.usefixtures("quick_compilation")
def test_sac_starts_from_a_clone_with_its_statistics():
    episodes = recorded("Pendulum-v1", lambda x: np.clip(-x[2:], -2, 2), 5)
    policy = tasks.clone(
        episodes, "Pendulum-v1", SMALL["sac"], normalize=True, seed=0, epochs=10
    ).policy
    seen = episodes[0].observation
    assert abs(policy(seen) - episodes[0].action).mean() < 0.1
    settings = {"start_from": policy, "normalize": True, "backend": "serial", "actor_starts": 150}
    with Agent(SMALL["sac"], "Pendulum-v1", **settings) as agent:
        np.testing.assert_allclose(agent.policy(seen), policy(seen), atol=1e-5)
        assert np.array_equal(
            agent.learn(150).policy.weights["actor.0.bias"], policy.weights["actor.0.bias"]
        )
        assert not np.array_equal(
            agent.learn(1).policy.weights["actor.0.bias"], policy.weights["actor.0.bias"]
        )
    with pytest.raises(ConfigError, match="its kind of actor is 'squashed_gaussian'"):
        Agent("ppo", "Pendulum-v1", start_from=policy)


@pytest.mark.usefixtures("quick_compilation")
def test_validation_is_on_other_episodes_and_stops_the_learning_of_noise(tmp_path):
    env = canter.EnvConfig(
        lambda: Sampled(every_observation(), every_action()), max_episode_steps=5
    )
    episodes = recorded(env, None, 4)
    tasks.save_episodes(tmp_path / "noise.safetensors", episodes)
    np.testing.assert_equal(
        *(
            [vars(x) for x in each]
            for each in (episodes, tasks.load_episodes(tmp_path / "noise.safetensors"))
        )
    )
    cloned = tasks.clone(
        tmp_path / "noise.safetensors", env, patience=2, batch_size=15, encoder="flatten", seed=0
    )
    assert len(cloned.validation_losses) == np.argmin(cloned.validation_losses) + 3 < 10
    assert cloned.training_losses[-1] < cloned.validation_losses[0] < cloned.validation_losses[-1]
    with pytest.raises(ConfigError, match="Expected numbers of shape"):
        tasks.clone(recorded("Pendulum-v1", None, 2), "CartPole-v1")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set_gives_the_same_steps(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    from canter.tasks.episodes import as_episodes

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = recorded("CartPole-v1", None, 2)
    buffers = [
        EpisodeBuffer(
            observations=np.concatenate([x.observation, x.successor[-1:]]),
            actions=x.action,
            rewards=x.reward,
            terminations=x.terminated,
            truncations=x.truncated,
        )
        for x in episodes
    ]
    minari.create_dataset_from_buffers("pole/random-v0", buffers, gymnasium.make("CartPole-v1"))
    for ours, read in zip(episodes, as_episodes("pole/random-v0"), strict=True):
        np.testing.assert_equal([read.observation, read.action], [ours.observation, ours.action])
    with pytest.raises(ConfigError, match="pole/other-v0"):
        as_episodes("pole/other-v0")


def test_episodes_of_format_1_open():
    episodes = tasks.load_episodes(ROOT / "tests/data/episodes_1.safetensors")
    assert [each.observation["observation"].tolist() for each in episodes] == [[14, 15]] * 2
