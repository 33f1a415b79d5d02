import dataclasses

import gymnasium
import jax
import numpy as np
import pytest

from canter.compiled.classic_control import BUILT_IN, twin_of


def push_with_the_motion(env_id, observation, space):
    """Reaches the goals and walls that random actions never do."""
    speed = observation[{"Acrobot-v1": 5, "Pendulum-v1": 2}.get(env_id, 1)]
    return np.float32([3 * np.sign(speed)]) if space.shape else (space.n - 1) * int(speed > 0)


@pytest.mark.parametrize("env_id", BUILT_IN)
def test_step_for_step_against_gymnasium(env_id):
    ours, theirs = twin_of(env_id), gymnasium.make(env_id)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    step, observe = jax.jit(ours.step), jax.jit(ours.observe)
    theirs.action_space.seed(0)
    observation, _ = theirs.reset(seed=0)
    terminations = 0
    for t in range(4000):
        action = theirs.action_space.sample()
        if t > 1500:
            action = push_with_the_motion(env_id, observation, theirs.action_space)
        state, reward, terminated = step(np.float32(theirs.unwrapped.state), action, None)
        observation, *expected, truncated, _ = theirs.step(action)
        assert np.asarray(observe(state)) == pytest.approx(observation, rel=1e-4, abs=5e-5)
        assert [float(reward), bool(terminated)] == pytest.approx(expected, abs=5e-5)
        terminations += expected[1]
        if expected[1] or truncated:
            observation, _ = theirs.reset()
    assert (terminations > 0) == (env_id != "Pendulum-v1")


@pytest.mark.parametrize("env_id", BUILT_IN)
def test_first_states_are_spread_as_gymnasiums_are(env_id):
    ours = np.asarray(jax.vmap(twin_of(env_id).reset)(jax.random.split(jax.random.key(0), 3000)))
    env = gymnasium.make(env_id).unwrapped
    theirs = np.array([(env.reset(seed=seed), env.state)[1] for seed in range(3000)])
    quantiles = [np.quantile(states, [0, 0.25, 0.5, 0.75, 1], axis=0) for states in (ours, theirs)]
    assert (np.abs(quantiles[0] - quantiles[1]) <= 0.05 * np.ptp(theirs, axis=0)).all()


@pytest.mark.parametrize(
    "change", [{"max_episode_steps": 99}, {"kwargs": {"g": 1.0}}, {"entry_point": "mine:Pendulum"}]
)
def test_an_id_that_was_registered_again_has_no_twin(change, monkeypatch):
    spec = dataclasses.replace(gymnasium.spec("Pendulum-v1"), **change)
    monkeypatch.setitem(gymnasium.registry, "Pendulum-v1", spec)
    assert twin_of("Pendulum-v1") is None


@pytest.mark.parametrize(
    ("name", "value"), [("LINK_MASS_2", 2.0), ("_terminal", lambda env: False)]
)
def test_a_patched_class_has_no_twin(name, value, monkeypatch):
    monkeypatch.setattr(f"gymnasium.envs.classic_control.acrobot.AcrobotEnv.{name}", value)
    assert twin_of("Acrobot-v1") is None
