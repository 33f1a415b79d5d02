import collections
import copy
import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import canter
from canter import ConfigError, EnvConfig, tasks
from canter.tasks.formulas import Formula
from canter.tasks.office import OfficeWorld

COFFEE = """0 # initial state
[2] # terminal state
(0,0,'!f&!n',ConstantRewardFunction(0))
(0,1,'f&!n',ConstantRewardFunction(0))

(1,1,'!g&!n',ConstantRewardFunction(0))
(1,2,'g&!n',ConstantRewardFunction(1))
"""
FORMULAS = st.recursive(
    st.sampled_from(["a", "in", "True"]),
    lambda inner: (
        inner.map("!({})".format) | st.builds("{}{}{}".format, inner, st.sampled_from("&|"), inner)
    ),
    max_leaves=6,
)


class Script(gymnasium.Env):
    """The action is the event. It pays 7, which a machine must not pass on."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 7.0, False, False, {"events": ["", "f", "g", "fn"][action]}


@given(FORMULAS)
def test_a_formula_means_what_it_does_in_python(text):
    python = (
        text.replace("in", "b").replace("!", " not ").replace("&", " and ").replace("|", " or ")
    )
    for a, b in itertools.product([False, True], repeat=2):
        assert Formula(text)({"a"} & {"a" * a} | {"in" * b}) == eval(
            python.strip(), {"a": a, "b": b}
        )


def test_shaping_has_the_known_values_and_scores_stay_raw(tmp_path):
    (tmp_path / "coffee.txt").write_text("\ufeff" + COFFEE, newline="\r\n")
    assert tasks.RewardMachine.parse(COFFEE).potentials(0.9) == pytest.approx({0: -0.9, 1: -1})
    wrapper = tasks.WithMachine, {"machines": tmp_path / "coffee.txt", "shaping": True}
    with canter.make_vec(EnvConfig(Script, wrappers=[wrapper])) as envs:
        assert envs.reset()[0]["machine"].tolist() == [[1, 0]]
        steps = [envs.advance((np.array([action]),)) for action in (0, 1, 0, 2, 3)]
    assert [step.reward[0] for step in steps] == pytest.approx([0.09, 0, 0.1, 2, 0.9])
    assert [step.successor[1][0].tolist() for step in steps] == [
        [1, 0],
        [0, 1],
        [0, 1],
        [0, 0],
        [0, 0],
    ]
    assert [(e.score, e.info["is_success"]) for step in steps for e in step.episodes] == [
        (1, True),
        (0, False),
    ]


def test_the_first_edge_that_holds_is_taken_and_has_its_own_reward():
    machine = tasks.RewardMachine(0, [], [(0, 0, "f&n", 3), (0, 0, "f", 2), (0, 0, "True", -1)])
    env = tasks.WithMachine(Script(), machine)
    env.reset()
    assert [env.step(action)[1] for action in (3, 1, 0)] == [3, 2, -1]


def test_machines_take_turns():
    machine = tasks.RewardMachine.parse(COFFEE)
    env = tasks.WithMachine(Script(), [machine, machine])
    assert [env.reset(seed=seed)[0]["machine"].argmax() for seed in (0, None, None, 1)] == [
        0,
        2,
        0,
        2,
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ConstantRewardFunction(1)", "__import__('os').getpid()", "line 7: expected an edge"),
        ("'f&!n'", "'f&&n'", "line 4: 'f&&n' is not a formula"),
        ("'f&!n'", "'f(n)'", "line 4: .* is not a formula"),
        ("[2]", "2", "line 2: the terminal states"),
        ("0 # initial", "5 #", "no edge leaves"),
        ("Function(1)", "Function(1e999)", "line 7: a reward"),
    ],
)
def test_a_bad_file_is_named_with_its_line(old, new, message):
    with pytest.raises(ConfigError, match=f"^task.txt.*{message}"):
        tasks.RewardMachine.parse(COFFEE.replace(old, new), "task.txt")


@pytest.mark.parametrize(
    ("task", "steps"), [("Coffee", 15), ("Mail", 29), ("Both", 29), ("Patrol", 30)]
)
def test_the_shortest_errands(task, steps):
    env = gymnasium.make(f"canter/Office{task}-v0")
    env.reset(seed=0)
    queue, seen = collections.deque([()]), set()
    while True:
        path = queue.popleft()
        for action in range(4):
            env.reset()
            observation, reward, terminated, _, _ = [env.step(x) for x in (*path, action)][-1]
            if reward:
                assert (len(path) + 1, reward, terminated) == (steps, 1, True)
                return
            if not terminated and str(observation) not in seen:
                seen.add(str(observation))
                queue.append((*path, action))


def test_the_office_is_drawn_with_its_origin_at_the_bottom_left():
    picture = copy.deepcopy(OfficeWorld("rgb_array")).render()
    assert picture[-48, 80].tolist() == [220, 50, 50]
