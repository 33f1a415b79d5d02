import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import canter
from canter import Agent, EnvConfig, EnvError, tasks
from tests.algorithms.small import SMALL
from tests.tasks.test_machines import Script

TOKENS = st.lists(st.integers(0, 2), min_size=1, max_size=4)
REPEATS = [[0, 0, 0], [1, 1, 1]]


def costs(env, actions):
    env.reset()
    return [env.step(action)[4]["cost"] for action in actions]


@given(st.lists(TOKENS, min_size=1, max_size=3), st.lists(st.integers(0, 3), max_size=20))
def test_a_violation_is_the_end_of_any_pattern_also_where_they_overlap(patterns, actions):
    wanted = [any(actions[: n + 1][-len(x) :] == x for x in patterns) for n in range(len(actions))]
    assert costs(tasks.Constraint(Script(), patterns), actions) == wanted


def test_a_dense_cost_has_the_known_values_and_learns_distances():
    env = tasks.Constraint(Script(), [[0, 1]], dense=True, cost=2)
    assert costs(env, [0, 1]) == pytest.approx([-0.01, 0.98])
    assert env.distances == pytest.approx([40 - 0.025 * 38, 40 - 0.025 * 39, 0])


def test_a_penalty_reaches_the_reward_and_not_the_score():
    automaton = {"start": "ok", "transitions": {"ok": {"big": "bad"}}, "accepting": ["bad"]}
    env = tasks.Constraint(
        Script(), automaton, lambda _, action: "big" if action > 1 else "", cost=3, penalize=True
    )
    env.reset()
    observation, reward, terminated, _, _ = env.step(2)
    assert (observation["constraint"], reward, terminated) == (1, 4, False)
    assert canter.evaluate(lambda _: 2, env, 1, max_steps=2).mean == 14


def test_a_mask_that_leaves_nothing_ends_the_episode():
    env = tasks.Constraint(Script(), [[3], [0, 0], [0, 1], [0, 2]], mask=True)
    assert env.reset()[1]["action_mask"].tolist() == [1, 1, 1, 0]
    assert env.step(0)[2]
    with pytest.raises(EnvError, match="hard constraint"):
        canter.evaluate(lambda _: 3, env, 1)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
@pytest.mark.usefixtures("quick_compilation")
def test_a_hard_constraint_is_never_violated(name):
    env = EnvConfig(
        "CartPole-v1", wrappers=[(tasks.Constraint, {"forbidden": REPEATS, "mask": True})]
    )
    taken = []

    def note(step):
        taken.append(f"{step.actions[0]}{' ' * len(step.episodes)}")

    with Agent(SMALL[name], env, seed=0, backend="serial") as agent:
        agent.learn(500, canter.EveryStep(note))
    assert {"00", "11"} <= {"".join(taken)[n : n + 2] for n in range(500)}
    assert "000" not in "".join(taken)
    assert "111" not in "".join(taken)


@pytest.mark.usefixtures("quick_compilation")
def test_a_cost_lowers_violations_and_its_distances_are_resumed(tmp_path):
    def violations(**options):
        wrapper = tasks.Constraint, {"forbidden": REPEATS, "cost": 5, **options}
        env, seen = EnvConfig("CartPole-v1", wrappers=[wrapper]), []
        with Agent(SMALL["ppo"], env, seed=0, n_envs=4, backend="serial") as agent:
            agent.learn(4000, canter.EveryStep(lambda step: seen.extend(step.infos)))
            if options.get("dense"):
                agent.save(tmp_path)
                agent.learn(500)
        return sum(info["violation"] for info in seen[2000:]), agent.policy

    assert violations(penalize=True)[0] < violations()[0] / 2
    policy = violations(penalize=True, dense=True)[1]
    with Agent.resume(tmp_path) as resumed:
        np.testing.assert_equal(resumed.learn(500).policy.weights, policy.weights)


def test_an_automaton_with_a_misspelt_key_is_refused_by_name():
    automaton = {"start": 0, "transitions": {0: {1: 1}}, "accept": [1]}
    with pytest.raises(canter.ConfigError, match=r"transitions and accepting, not .*'accept'"):
        tasks.Constraint(Script(), automaton)
