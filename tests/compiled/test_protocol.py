import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import canter
from canter import Agent, EnvConfig, EnvError
from tests.algorithms.small import SMALL, settling


@dataclasses.dataclass(frozen=True)
class Drift(canter.CompiledEnv):
    """Starts in state 0 or 1, is paid that number, and moves to state 1."""

    terminates: bool = False
    nan_at: int = -1
    observation_space = Dict(state=Discrete(2), noise=Box(0, 1, (1,)))
    action_space = Box(-1, 1, (1,))
    max_episode_steps = 2

    def reset(self, key):
        return {"state": jax.random.randint(key, (), 0, 2), "noise": 0.5, "t": 0}

    def step(self, state, action, key):
        after = {"state": 1, "noise": jax.random.uniform(key), "t": state["t"] + 1}
        return after, jnp.where(after["t"] == self.nan_at, jnp.nan, state["state"]), self.terminates

    def observe(self, state):
        return {"state": state["state"], "noise": jnp.array([state["noise"]])}


class Choosing(Drift):
    action_space = Discrete(2)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize(("terminates", "expected"), [(False, [1, 2]), (True, [0, 1])])
def test_values_bootstrap_through_the_time_limit_alone(name, terminates, expected):
    algorithm, episodes = settling(SMALL[name], gamma=0.5), []
    env = (Choosing if name == "dqn" else Drift)(terminates)
    with Agent(algorithm, env, n_envs=2, seed=0) as agent:
        agent.learn(6400, lambda report: episodes.extend(report.episodes))
    assert agent.backend == "compiled"
    assert agent.value({"state": [0, 1], "noise": [[0.5], [0.5]]}) == pytest.approx(
        expected, abs=0.05
    )
    length = 1 if terminates else 2
    assert {(episode.score, episode.length) for episode in episodes} == {
        (length - 1, length),
        (length, length),
    }
    assert len(episodes) == 6400 / length


def test_python_can_step_it_too():
    result = canter.evaluate(lambda observation: np.zeros(1), Drift, 40, seed=0)
    assert set(result.returns) == {1, 2}
    with Agent(SMALL["ppo"], EnvConfig(Drift, frame_stack=2)) as agent:
        assert agent.backend == "serial"


def test_a_nan_names_its_env_and_step():
    env = EnvConfig("tests.compiled.test_protocol:Drift", kwargs={"nan_at": 2})
    with (
        Agent(SMALL["ppo"], env, n_envs=2) as agent,
        pytest.raises(EnvError, match="env 0 failed at step 2"),
    ):
        assert agent.backend == "compiled"
        agent.learn(64)
