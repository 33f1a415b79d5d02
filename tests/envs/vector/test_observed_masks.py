"""No forbidden action reaches an env, here one whose mask is in its observation."""

import gymnasium
import numpy as np
import pytest

import canter
from canter import EnvConfig, sb3, search, tasks
from canter.envs.build import Recipe
from canter.envs.check import findings, speeds
from tests.habits import Hand

PPO = canter.PPO(n_steps=8, batch_size=16, n_epochs=1, net_arch=[4])


@pytest.fixture(autouse=True)
def nothing_forbidden(tmp_path, monkeypatch):
    monkeypatch.setenv("FORBIDDEN_FILE", str(tmp_path / "forbidden"))
    yield
    assert not (tmp_path / "forbidden").exists()


@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [
        (PPO, {}),
        (canter.DQN(learning_starts=16, buffer_size=64, net_arch=[4]), {}),
        (PPO, {"flatten": True}),
        (PPO, {"filter_keys": ["observation"]}),
        (PPO, {"frame_stack": 2}),
    ],
)
def test_training_and_evaluation_keep_to_it(algorithm, changes):
    env = EnvConfig(Hand, **changes)
    with canter.Agent(algorithm, env, n_envs=2, seed=0) as agent:
        result = canter.evaluate(agent.learn(64).policy, env, 7, n_envs=3, deterministic=False)
    assert result.lengths.tolist() == [5] * 7


@pytest.mark.parametrize("frames", [None, 2])
def test_a_saved_and_an_exported_policy_read_it_from_the_observation(frames, tmp_path):
    env = EnvConfig(Hand, frame_stack=frames)
    canter.Agent(PPO, env, seed=0).policy.save(tmp_path / "policy")
    policy = canter.load_policy(tmp_path / "policy")
    observation = canter.make_vec(env, 6).reset()[0]
    observation["action_mask"].reshape(6, -1, 6)[:, -1] = np.eye(6)
    assert policy(observation).tolist() == list(range(6))
    assert len(canter.export_onnx(policy, tmp_path / "policy.onnx").inputs) == 2


def test_a_vector_env_that_cannot_rest_is_masked_after_its_last_episode_too():
    envs = gymnasium.vector.SyncVectorEnv([Hand] * 2)
    with canter.Agent(PPO, envs, seed=0) as agent:
        assert canter.evaluate(agent.learn(32).policy, envs, 3).lengths.tolist() == [5] * 3


def test_random_actions_search_and_several_tasks_keep_to_it():
    with canter.Sampler(Hand, n_envs=2) as sampler:
        assert [len(each) for each in sampler.trajectories(5)] == [5] * 5
        assert sampler.segment(20).action_mask.shape == (20, 2, 6)
    with search.Objective(Hand) as objective:
        assert 10 <= objective(np.zeros(objective.dims)) <= 15
    with canter.Sampler(lambda: tasks.MultiTask({"a": Hand, "b": Hand})) as sampler:
        assert len(sampler.trajectories(2)) == 2


def test_check_keeps_to_it():
    checked = findings.check(recipe := Recipe(EnvConfig(Hand)))
    assert (checked.findings, checked.masked) == ([], True)
    assert next(speeds.measure_speeds(recipe, checked)).steps_per_second > 0
    sb3.check_env(Hand())


def test_a_resume_does_not_replay_actions_into_another_episode(tmp_path, caplog):
    class Other(Hand):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.hand = 1 - self.hand
            return self.observe(), {}

    canter.Agent(PPO, Hand, n_envs=2, seed=0).learn(16).save(tmp_path / "run")
    canter.Agent.resume(tmp_path / "run", Other).learn(16).close()
    assert "could not be brought back" in caplog.text


def test_a_mask_that_only_steps_give_is_an_error():
    class Late(Hand):
        observation_space = gymnasium.spaces.Discrete(1)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, 0.0, True, False, {"action_mask": np.ones(6)}

    with pytest.raises(canter.EnvError, match="on every reset and step"):
        canter.Agent(PPO, Late, n_envs=1).learn(8)
