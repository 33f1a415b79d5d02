import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import canter
from canter import Agent, ConfigError, EnvConfig, EnvError, tasks
from tests.algorithms.small import SMALL

pytestmark = pytest.mark.usefixtures("quick_compilation")


class Pick(gymnasium.Env):
    """Every task observes the same. One action pays 1 at each of `length` steps."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, count=2, best=0, length=1, start=0, pay=1.0):
        self.action_space = Discrete(count, start=start)
        self.best, self.length, self.pay = best, length, pay

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        return (
            np.ones(1, np.float32),
            self.pay * (action == self.best),
            self.time == self.length,
            False,
            {},
        )


PICK = "tests.tasks.test_multitask:Pick"
TASKS = {
    "short": {"id": PICK, "kwargs": {"best": 1}, "reward_scale": 3},
    "long": {"id": PICK, "kwargs": {"count": 4, "start": 5, "best": 8, "length": 5}},
}


def several(**options):
    return EnvConfig("canter.tasks:MultiTask", kwargs={"tasks": TASKS, **options})


@pytest.mark.parametrize("name", ["ppo", "a2c"])
def test_one_agent_learns_tasks_with_different_action_counts(name, tmp_path):
    seen = []
    with Agent(SMALL[name], several(), heads="task", seed=0, backend="serial", steps=1500) as agent:
        agent.learn(1000, canter.EveryStep(lambda step: seen.append(step.infos[0]["task"])))
        agent.save(tmp_path)
        agent.learn()
    assert seen.count("long") == pytest.approx(len(seen) / 2, abs=5)
    with Agent.resume(tmp_path) as resumed:
        np.testing.assert_equal(resumed.learn().policy.weights, agent.policy.weights)
    policy = canter.load_policy(tmp_path / "policy.safetensors")
    assert {k: x.mean for k, x in tasks.evaluate_tasks(policy, TASKS, 2).items()} == {
        "short": 1,
        "long": 5,
    }
    assert [tasks.for_task(policy, TASKS, name)([1.0]) for name in TASKS] == [1, 8]
    canter.export_onnx(policy, tmp_path / "policy.onnx")


def test_a_head_learns_from_its_own_task_alone():
    with Agent(SMALL["ppo"], several(only="long"), heads="task", seed=0, backend="serial") as agent:
        before, after = agent.freeze().weights, agent.learn(64).freeze().weights
    for name in ("actor.2.weight", "critic.0.2.weight"):
        short, long = np.split(after[name] - before[name], 2, axis=1)
        assert (short.any(), long.all()) == (False, True)


def test_continuous_actions_are_cut_and_stretched_to_each_task():
    env = tasks.MultiTask({"a": "Pendulum-v1"})
    env.reset()
    env.step(np.float32([0.5]))
    assert env.unwrapped.envs[0].unwrapped.last_u == 1


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        ("CartPole-v1", ConfigError, "task 'other' observes"),
        ("CartPol-v1", ConfigError, "task 'other': unknown env"),
        (lambda: Pick(pay=np.nan), EnvError, "task 'other': .* the reward is nan"),
    ],
)
def test_every_task_is_validated(other, error, message):
    with pytest.raises(error, match=message):
        tasks.MultiTask({"first": Pick, "other": other})
