"""Envs that draw from `numpy.random` or `random`."""

import functools
import random

import numpy as np
import pytest

import canter
from tests.habits import Gambler, RareGambler

SOURCES = ["numpy", "python", "python in reset", "constructor"]


def run(env, seed, steps=48, **options):
    with canter.make_vec(env, 4, seed=seed, **options) as envs:
        envs.reset()
        rewards = []
        for _ in range(steps):
            random.random(), np.random.random()
            rewards.append(envs.step([0] * 4)[1])
    return np.array(rewards)


@pytest.mark.parametrize("source", SOURCES)
def test_a_seed_fixes_each_copys_own_stream_on_every_backend(source):
    env = functools.partial(Gambler, source)
    serial = run(env, 0, backend="serial")
    assert (serial == run(env, 0, backend="process")).all()
    assert len({*serial[-1], *run(env, 1, backend="serial")[-1]}) == 8


def test_a_draw_that_comes_late_is_found_in_the_code():
    env = functools.partial(RareGambler, length=200)
    first, second = (run(env, 0, 100, backend="serial")[-1] for _ in range(2))
    assert first.all()
    assert (first == second).all()


@pytest.mark.parametrize("source", SOURCES)
def test_the_programs_own_draws_are_left_alone(source):
    random.seed(1), np.random.seed(1)
    expected = random.random(), np.random.random()
    random.seed(1), np.random.seed(1)
    canter.evaluate(lambda _: 0, functools.partial(Gambler, source), seed=0)
    assert (random.random(), np.random.random()) == expected


@pytest.mark.parametrize("source", SOURCES)
def test_a_seeded_evaluation_repeats_at_any_width(source):
    def returns(**options):
        env = functools.partial(Gambler, source)
        return canter.evaluate(lambda _: 0, env, 40, **options).returns.tolist()

    assert returns(seed=0) == returns(seed=0, n_envs=1) != returns(seed=1)


def weights(agent):
    return np.concatenate([array.ravel() for array in agent.policy.weights.values()]).tolist()


@pytest.mark.parametrize("source", ["numpy", "python"])
def test_a_run_is_the_same_with_evaluations_and_across_a_resume(source, tmp_path):
    env = canter.EnvConfig(Gambler, kwargs={"source": source})
    algorithm, settings = canter.A2C(n_steps=7, net_arch=[4]), {"n_envs": 2, "seed": 0}
    with canter.Agent(algorithm, env, **settings) as agent:
        expected = weights(agent.learn(140))
    with canter.Agent(algorithm, env, eval_freq=14, run_dir=tmp_path, **settings) as agent:
        agent.learn(70)
    with canter.Agent.resume(tmp_path) as agent:
        assert weights(agent.learn(70)) == expected
