"""Loose forms that have one reading are taken, and values outside a space are not."""

import dataclasses
import functools

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import canter
from canter import ConfigError, EnvConfig, EnvError
from tests.habits import Loose, Wanders
from tests.probes import run_python

ROW = Box(0, 9, (3,))
FORMS = {
    "number": (Box(0, 9, (1,)), float),
    "row of a table": (ROW, lambda t: np.full((1, 3), t)),
    "column": (ROW, lambda t: np.full((3, 1), t)),
    "mixed dtypes": (ROW, lambda t: np.array([t, float(t), np.int8(t)], object)),
    "array for a Discrete": (Discrete(6), lambda t: np.array([t])),
    "in a Dict": (Dict(a=Box(0, 9, (1,)), b=ROW), lambda t: {"a": t, "b": [[t] * 3]}),
}


@pytest.mark.parametrize("name", FORMS)
def test_training_and_its_policy_take_the_same_forms(name):
    space, form = FORMS[name]
    env = functools.partial(Loose, space, form)
    with canter.make_vec(env, 2) as envs:
        envs.reset()
        seen = envs.observation_layout.split(envs.step([0, 0])[0])
    assert all((leaf == 1).all() for leaf in seen)
    with canter.Agent(canter.A2C(net_arch=[4]), env, seed=0) as agent:
        exact = agent.policy.actor.preprocessor.layout.join([leaf[0] for leaf in seen])
        given, expected = (agent.policy.distribution(x).probabilities for x in (form(1), exact))
        assert np.ravel(given).tolist() == expected.tolist()


def test_loose_forms_pass_through_canters_own_wrappers():
    config = EnvConfig(Loose, max_episode_steps=4, frame_stack=2, time_feature=True)
    with canter.make_vec(config) as envs:
        envs.reset()
        assert envs.step([0])[0]["observation"].tolist() == [[[0], [1]]]


@pytest.mark.parametrize(
    "wrap", [lambda x: np.array([x]), lambda x: [x], lambda x: np.array([[x]])]
)
def test_one_number_in_any_container_is_that_number(wrap):
    result = canter.evaluate(lambda _: 0, functools.partial(Loose, reward=wrap, flag=wrap), 2)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([6, 6], [3, 3])


def test_options_for_a_reset_that_takes_none_are_refused():
    with pytest.raises(ConfigError, match=r"Loose.reset takes no options.*'day'"):
        canter.evaluate(lambda _: 0, Loose, options={"day": 1})


def test_a_reset_without_a_seed_argument_is_still_seeded():
    class Bare(Loose):
        def reset(self):
            self.t = 0
            return self.np_random.random(), {}

    first, second = (canter.make_vec(Bare, seed=0).reset()[0] for _ in range(2))
    assert first == second


OUTSIDE = {
    r"observation is 2, which is outside its space, Discrete\(2\)": (Discrete(2), int),
    r"observation is 0, .* Discrete\(5, start=1\)": (Discrete(5, start=1), lambda t: 2 - t),
    r"observation\['cell'\]\[1\] is 2, .* MultiDiscrete\(\[9 2\]\)": (
        Dict(cell=MultiDiscrete([9, 2])),
        lambda t: {"cell": np.array([t, t])},
    ),
}


@pytest.mark.parametrize("message", OUTSIDE)
def test_a_discrete_value_outside_its_space_is_named(message):
    space, form = OUTSIDE[message]
    with pytest.raises(EnvError, match=message):
        canter.evaluate(lambda _: 0, functools.partial(Loose, space, form))
    with canter.Agent(canter.A2C(), functools.partial(Loose, space, form)) as agent:
        with pytest.raises(ConfigError, match=message):
            [agent.policy(form(t)) for t in range(3)]


def test_so_is_one_from_a_vector_env_made_elsewhere():
    class Counts(Loose):
        def reset(self, **_):
            return super().reset()

    envs = gymnasium.vector.SyncVectorEnv([functools.partial(Counts, Discrete(2), int)])
    with pytest.raises(EnvError, match="observation is 2, which is outside"):
        canter.evaluate(lambda _: 0, envs)


@dataclasses.dataclass(frozen=True)
class CountsTooFar(canter.CompiledEnv):
    observation_space = action_space = Discrete(3)

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        return state + 1, jnp.float32(0), jnp.bool(False)

    def observe(self, state):
        return state


def test_so_is_one_from_a_compiled_env():
    with pytest.raises(EnvError, match=r"step 3: the observation holds 3, .* Discrete\(3\)"):
        canter.Agent(canter.A2C(net_arch=[]), CountsTooFar()).learn(5)


@pytest.mark.parametrize("given", [lambda cls: cls, lambda cls: cls(), lambda cls: lambda: cls()])
def test_a_pettingzoo_env_is_recognised(given):
    pettingzoo = pytest.importorskip("pettingzoo")
    for base in (pettingzoo.AECEnv, pettingzoo.ParallelEnv):
        with pytest.raises(ConfigError, match="is a PettingZoo env"):
            canter.Agent("ppo", given(type("Game", (base,), {})))


def test_files_stay_where_they_were_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sim").mkdir()
    env, saving = EnvConfig(Wanders, kwargs={"to": str(tmp_path / "sim")}), canter.SaveEvery(5, "s")
    with canter.Agent(canter.A2C(net_arch=[4]), env, run_dir="run") as agent:
        agent.learn(5, saving)
    monkeypatch.chdir(tmp_path)
    canter.Agent.resume("run").learn(5).close()
    monkeypatch.chdir(tmp_path)
    canter.make_vec(env, monitor_dir="monitor").close()
    assert {path.name for path in tmp_path.iterdir()} == {"sim", "run", "s", "monitor"}
    assert (tmp_path / "run/checkpoint/state-10.safetensors").exists()
    assert not list((tmp_path / "sim").iterdir())


def test_copies_that_change_to_a_relative_folder_each_start_where_the_command_did(tmp_path):
    (tmp_path / "sim").mkdir()
    line = "-m canter train a2c tests.habits:Wanders --set env.kwargs.to=sim --n-envs 2 --steps 40"
    done = run_python(*line.split(), cwd=tmp_path)
    assert "The run is in runs/a2c/" in done.stdout
    assert len(list(tmp_path.glob("runs/a2c/*/best.safetensors"))) == 1
    assert not list((tmp_path / "sim").iterdir())


def test_a_frame_stack_past_the_limit_is_refused():
    with pytest.raises(canter.ConfigError, match=r"frame_stack cannot be .* 10000"):
        canter.EnvConfig("CartPole-v1", frame_stack=10**9)
