import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import canter
from canter import DQN, Agent, ConfigError, EnvConfig, EnvError, Hindsight
from canter.envs.goals import Goals
from canter.replay.hindsight import relabel
from tests.compiled_envs import Reach
from tests.probes import Bits
from tests.replay.streams import PLACE, draw, filled, form, places, stream

LEARNER = DQN(
    replay=Hindsight(),
    learning_rate=2e-3,
    gamma=0.9,
    batch_size=64,
    buffer_size=10_000,
    target_update_interval=200,
)


def relabelled(strategy, ends, capacity=100, cycle=1, idles=False, n_steps=1):
    """The sample, and for its rows with new goals: where they start, and those goals."""
    replay, buffer = (
        Hindsight(strategy),
        form(capacity, len(ends[0]), by_episode=True, n_steps=n_steps),
    )
    contents = filled(replay, buffer, stream(ends, idles=idles), cycle)
    if not replay.ready(buffer, contents):
        return None
    sample = draw(replay, buffer, contents, 2500)
    assert (sample.observation[1] == sample.successor[1]).all()
    assert (sample.observation[1][2000:] == 255).all()
    return sample, sample.observation[0][:2000], sample.observation[1][:2000]


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("final", [{3}, {3}, {3}]),
        ("future", [{1, 2, 3}, {2, 3}, {3}]),
        ("episode", [{1, 2, 3}] * 3),
    ],
)
def test_goals_of_an_episode_that_achieves_0_1_2_3(strategy, expected):
    _, start, goal = relabelled(strategy, [[0], [0], [1], [0], [0], [1], [0]])
    for episode in (0, 1):
        found = [set(goal[(start == (0, episode, t)).all(axis=1), 2]) for t in range(3)]
        assert found == expected
    assert start[:, 1].max() == 1  # The third episode has not ended.


@pytest.mark.parametrize("strategy", ["final", "future", "episode"])
def test_a_one_step_episode_is_relabelled(strategy):
    assert places(relabelled(strategy, [[2]])[2]) == {(0, 0, 1)}


@pytest.mark.parametrize(
    ("strategy", "cycle", "idles"),
    [("final", 12, False), ("future", 1, True), ("episode", 3, False)],
)
@settings(max_examples=40)
@given(ends=arrays(int, (24, 3), elements=st.sampled_from([0, 0, 0, 1, 2]), fill=st.nothing()))
def test_goals_never_come_from_another_env_another_episode_or_a_lost_slot(
    strategy, cycle, idles, ends
):
    steps, result = stream(ends, idles=idles), relabelled(strategy, ends, 21, cycle, idles)
    real = np.ones(ends.shape, bool) if steps.valid is None else steps.valid
    kept = set().union(*(places(steps.successor[0][real[:, e], e][-7:]) for e in range(3)))
    if result is None:
        assert not (steps.terminated | steps.truncated)[-7:].any()
        return
    _, start, goal = result
    assert (goal[:, :2] == start[:, :2]).all()
    assert places(goal) | places(start + np.array([0, 0, 1])) <= kept
    if strategy != "episode":
        assert (goal[:, 2] > start[:, 2]).all()
    if strategy == "final":
        assert not places(goal + np.array([0, 0, 1])) & kept
    else:
        assert places(goal) == places(start + np.array([0, 0, 1]))


def test_reward_and_termination_are_recomputed_for_each_of_n_steps():
    sample, start, goal = relabelled("future", [[0], [0], [0], [2]], n_steps=2)

    def judge(achieved, desired):
        return desired[:, 2] - achieved[:, 2], (achieved == desired).all(axis=1)

    judged, counted = relabel(sample, judge), sample.counted[:, :2000]
    left = goal[:, 2] - start[:, 2] - [[1], [2]]
    assert (judged.reward[:, :2000] == left)[counted].all()
    assert (judged.terminated[:, :2000] == (left == 0))[counted].all()
    assert (judged.reward[:, 2000:] == sample.reward[:, 2000:]).all()
    assert (judged.terminated[:, 2000:] == sample.terminated[:, 2000:]).all()


def test_an_episode_that_never_ends_is_drawn_from_once_it_outgrows_the_buffer():
    assert relabelled("future", [[0]] * 5, capacity=5) is None
    assert places(relabelled("final", [[0]] * 6, capacity=5)[2]) == {(0, 0, 6)}


def test_updates_wait_for_a_finished_episode():
    env, losses = EnvConfig(Bits, kwargs={"size": 40, "limit": 50}), {}
    with Agent(LEARNER, env, n_envs=4, seed=0, backend="serial", train_freq=1, log_freq=4) as agent:
        agent.learn(204, lambda report: losses.update({report.steps: report.metrics["loss"]}))
    assert [steps for steps, loss in losses.items() if np.isfinite(loss)] == [200, 204]


@pytest.mark.parametrize(("env", "backend"), [(Bits, "serial"), (Reach, "compiled")])
def test_it_solves_bit_flipping_where_plain_replay_does_not(env, backend):
    rates = []
    for replay in ("hindsight", "uniform") if env is Bits else ("hindsight",):
        options = {"n_envs": 2, "seed": 0, "backend": backend, "exploration_fraction": 0.3}
        with Agent(LEARNER, env, replay=replay, **options) as agent:
            result = canter.evaluate(agent.learn(12_000).policy, env, 100, seed=0)
        rates.append(np.mean(result.returns > -result.lengths))
    assert rates[0] > 0.9
    assert all(rate < 0.5 for rate in rates[1:])


@pytest.mark.parametrize("ready_made", [False, True])
def test_the_envs_own_functions_are_used_whether_or_not_they_take_batches(ready_made):
    config = EnvConfig(Bits, reward_scale=3)
    if ready_made:
        config = EnvConfig(gymnasium.vector.SyncVectorEnv([Bits] * 2))
    with canter.make_vec(config) as envs:
        goals = Goals(envs, config)
        for _ in range(2):
            reward, terminated = goals(np.eye(8)[[0, 1, 2]], np.eye(8)[[0, 0, 2]])
            assert reward.tolist() == [0, -1 if ready_made else -3, 0]
            assert terminated.tolist() == [1, 0, 1]


class NeedsInfo(Bits):
    def compute_reward(self, achieved, desired, info):
        return info["bonus"]


class NoFunction(gymnasium.Env):
    observation_space, action_space = Bits().observation_space, Bits().action_space

    def reset(self, *, seed=None, options=None):
        return Bits().reset()


@pytest.mark.parametrize(
    ("env", "error", "reason"),
    [
        ("CartPole-v1", ConfigError, "needs a Dict observation with 'achieved_goal'"),
        (NoFunction, ConfigError, "needs NoFunction to have the method compute_reward"),
        (NeedsInfo, EnvError, "compute_reward raised KeyError: 'bonus'.*empty info"),
        (
            EnvConfig(
                Bits, wrappers=[(gymnasium.wrappers.TransformReward, {"func": lambda r: r + 1})]
            ),
            ConfigError,
            "paid 0 for a step, but its compute_reward gives -1",
        ),
    ],
)
def test_an_env_that_cannot_be_relabelled_is_refused(env, error, reason):
    with pytest.raises(error, match=reason):
        Agent(LEARNER, env).learn(8)


def test_new_goals_are_not_clipped_where_the_real_goal_never_changes():
    class Line(gymnasium.Env):
        observation_space = gymnasium.spaces.Dict(achieved_goal=PLACE, desired_goal=PLACE)
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, **kwargs):
            return self.step(0)[0], {}

        def step(self, action):
            return (
                {"achieved_goal": np.zeros(3), "desired_goal": np.full(3, 4.0)},
                0,
                True,
                False,
                {},
            )

        def compute_reward(self, achieved, desired, info):
            return 0

    with Agent(LEARNER, Line, normalize=True, net_arch=[], learning_starts=99) as agent:
        assert agent.learn(8).policy.weights["normalizer.1.scale"] == pytest.approx([0.5] * 3)
