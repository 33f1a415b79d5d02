import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import canter
from canter import Agent, ConfigError, EnvConfig, tasks
from tests.algorithms.small import SMALL, settling, suited

UNREACHED = tasks.RewardMachine(0, [3], [(0, 0, "True", 0.1), (1, 2, "a", 1), (2, 3, "a", 2)])
DETOUR = tasks.RewardMachine(
    0,
    [3],
    [
        (0, 1, "l", 0),
        (0, 2, "r", 0),
        (1, 3, "r", 1),
        (2, 3, "l", 0.2),
        *((n, n, "True", 0) for n in range(3)),
    ],
)


class Ticking(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 0.0, False, False, {"events": "a"}


class Corridor(gymnasium.Env):
    """It starts at 2, with events at 0 and 3."""

    observation_space, action_space = Discrete(4), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 2
        return self.place, {}

    def step(self, action):
        self.place = min(3, max(0, self.place + 2 * int(action) - 1))
        return self.place, 0.0, False, False, {}

    def get_events(self):
        return {0: ["l"], 3: ["r"]}.get(self.place, [])


def ticking():
    return tasks.WithMachine(gymnasium.wrappers.TimeLimit(Ticking(), 5), UNREACHED)


@pytest.mark.parametrize(("name", "n_steps"), [("dqn", 1), ("dqn", 3), ("td3", 1), ("tqc", 2)])
@pytest.mark.usefixtures("quick_compilation")
def test_crm_learns_the_values_of_states_that_it_never_visits(name, n_steps):
    algorithm = settling(SMALL[name], replay="counterfactual", gamma=0.5, n_steps=n_steps)
    with Agent(algorithm, suited(algorithm, ticking), seed=0, backend="serial") as agent:
        values = agent.learn(800).value({"observation": np.ones((3, 1)), "machine": np.eye(3)})
    assert values == pytest.approx([0.2, 2, 2], abs=0.06)


def test_hrm_takes_the_longer_way_that_pays_more_and_resumes(tmp_path):
    env = EnvConfig(
        Corridor, max_episode_steps=20, wrappers=[(tasks.WithMachine, {"machines": DETOUR})]
    )
    settings = {
        k: v for k, v in vars(settling(SMALL["dqn"])).items() if k not in ("replay", "n_steps")
    }
    algorithm = tasks.HRM(**settings | {"gamma": 0.9, "exploration_final_eps": 0.3})
    with Agent(algorithm, env, seed=0, steps=3000, n_envs=2, backend="serial") as agent:
        agent.learn(1000).save(tmp_path)
        value = agent.learn().value({"observation": 2, "machine": [1, 0, 0]})
    assert len(agent.algorithm.options) == 4
    assert 0.4 < value <= 0.9**4 + 0.02
    with Agent.resume(tmp_path, env) as resumed:
        np.testing.assert_equal(resumed.learn().policy.weights, agent.policy.weights)
    policy = canter.load_policy(tmp_path / "policy.safetensors")
    result = canter.evaluate(policy, env, 1)
    assert (result.mean, result.lengths[0]) == (1, 5)
    canter.export_onnx(policy, tmp_path / "policy.onnx")


def test_they_refuse_an_env_that_they_would_learn_wrongly_from():
    crm = dataclasses.replace(SMALL["td3"], replay=tasks.Counterfactual())
    for algorithm, env, message in [
        ("hrm", EnvConfig(Corridor), "WithMachine"),
        (crm, EnvConfig(ticking, frame_stack=2), "neither stacked"),
        (crm, EnvConfig(ticking, reward_scale=2), "reward_scale"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Agent(algorithm, env)
