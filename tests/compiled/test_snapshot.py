import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import canter
from canter import A2C, Agent, EnvError
from canter.compiled.protocol import CompiledJudge, TracedEnv
from tests.compiled_envs import Reach

PAY = {"step": 1.0}


@dataclasses.dataclass(frozen=True)
class Flat(canter.CompiledEnv):
    observation_space, action_space, max_episode_steps = Box(-1, 1, (1,)), Discrete(2), 2

    def reset(self, key):
        return 0

    def step(self, state, action, key):
        return state + 0.25, PAY["step"], False

    def observe(self, state):
        return jnp.float32(state)[None]


@pytest.mark.usefixtures("quick_compilation")
def test_each_agent_trains_on_the_env_as_it_was_when_the_agent_was_made(monkeypatch):
    def mean_return(agent):
        reports = []
        with agent:
            agent.learn(4, reports.append)
        return reports[-1].mean_return

    def scores():
        with canter.search.Objective(Flat(), normalize=False) as objective:
            searched = objective(np.zeros(objective.dims))
        return searched, canter.evaluate(lambda _: 0, Flat(), 1).mean

    algorithm = A2C(net_arch=[], n_steps=2)
    early = Agent(algorithm, Flat())
    assert scores() == (2, 2)
    monkeypatch.setitem(PAY, "step", 3.0)
    late = Agent(algorithm, Flat())
    assert (mean_return(early), mean_return(late), *scores()) == (2, 6, 6, 6)


class Table(Flat):
    """Its rewards are in a large array, which an inner function reads."""

    def __init__(self, nested):
        vars(self).update(table=np.zeros(5000, np.float32), nested=nested)

    def step(self, state, action, key):
        def look_up(index):
            return jnp.asarray(self.table)[index]

        return state, (jax.jit(look_up) if self.nested else look_up)(action), False


@pytest.mark.parametrize("nested", [False, True])
def test_envs_share_programs_only_if_they_compute_the_same(nested):
    env, other = Table(nested), Table(nested)
    assert TracedEnv.of(env) == TracedEnv.of(other)
    other.table[2500] = 1e-30
    assert TracedEnv.of(env) != TracedEnv.of(other)


def test_an_array_that_is_changed_later_does_not_reach_a_trace():
    traced = TracedEnv.of(env := Table(nested=False))
    env.table[:] = 5
    assert traced.step(0, 0, jax.random.key(0, impl="philox4x32"))[1] == 0


def test_a_changed_goal_reward_is_traced_again(monkeypatch):
    before, goals = CompiledJudge.of(Reach()), np.eye(6, dtype=np.float32)[:2]
    monkeypatch.setattr(Reach, "compute_reward", lambda _, a, b, info: (a + b).sum(axis=-1))
    after = CompiledJudge.of(Reach())
    assert before != after
    assert [judge(goals, goals)[0].tolist() for judge in (before, after)] == [[0, 0], [2, 2]]


def test_a_state_that_starts_as_an_integer_is_not_rounded():
    env = Flat().to_gymnasium()
    env.reset()
    assert [env.step(0)[0].item() for _ in range(2)] == [0.25, 0.5]


def test_a_state_that_changes_its_shape_is_refused(monkeypatch):
    monkeypatch.setattr(Flat, "step", lambda *_: (jnp.zeros(2), 0.0, False))
    with pytest.raises(EnvError, match=r"reset gives the shapes \(\), and step gives \(2,\)"):
        TracedEnv.of(Flat())
