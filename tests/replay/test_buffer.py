import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from canter import DQN, SAC, Agent, EnvConfig, Hindsight, Prioritized
from canter.replay.uniform import Replay
from canter.training import compiled, learner
from canter.training.memory import replay_bytes
from canter.training.plan import make_plan
from tests.probes import Counter, Film
from tests.replay.streams import draw, filled, form, observe, places, stream


def drawn_from(agent):
    collector = agent._run.collector
    contents = collector.state.learned.stored.contents
    return draw(Replay(), agent.algorithm.buffer(collector.task), contents)


@pytest.mark.parametrize(("n_envs", "train_freq"), [(1, 1), (2, 11)])
def test_past_wrap_around_every_successor_is_the_observation_plus_one(n_envs, train_freq):
    env = EnvConfig(Counter, kwargs={"truncate": True})
    algorithm = SAC(buffer_size=8, train_freq=train_freq, net_arch=[])
    with Agent(algorithm, env, n_envs=n_envs, backend="serial") as agent:
        rows = drawn_from(agent.learn(30))
    assert rows.successor[0] - rows.observation[0] == pytest.approx(1)
    assert set(np.asarray(rows.successor[0], int).ravel()) == {1, 2, 3}
    assert not rows.terminated.any()


def test_only_filled_slots_are_sampled_and_each_as_often():
    buffer, ends = form(100, 2), np.zeros((5, 2))
    ends[0, 1] = 1  # So the second env has a row fewer.
    rows = draw(Replay(), buffer, filled(Replay(), buffer, stream(ends, idles=True)), 9000)
    counts = np.unique(rows.observation[0], axis=0, return_counts=True)[1]
    assert counts == pytest.approx([1000] * 9, rel=0.12)


@pytest.mark.parametrize(
    ("replay", "depth", "cycle", "idles"),
    [
        (Replay(), 0, 1, True),
        (Replay(), 1, 4, False),
        (Replay(), 3, 24, True),
        (Prioritized(), 3, 2, False),
        (Prioritized(), 0, 12, True),
    ],
)
@settings(max_examples=25)
@given(ends=arrays(int, (24, 2), elements=st.sampled_from([0, 0, 0, 1, 2]), fill=st.nothing()))
def test_samples_are_the_newest_steps_as_they_happened(replay, depth, cycle, idles, ends):
    buffer, steps = form(20, 2, depth, n_steps=3), stream(ends, depth, idles)
    rows = draw(replay, buffer, filled(replay, buffer, steps, cycle), 600)
    start, end, length = rows.observation[0], rows.successor[0], rows.counted.sum(axis=0)
    np.testing.assert_equal(rows.observation, observe(start, depth))
    np.testing.assert_equal(rows.successor, observe(end, depth))
    assert (end - start == length[:, None] * [0, 0, 1]).all()
    assert (rows.action == start[:, 2:]).all()
    assert (rows.reward == start[:, 2] + [[1], [2], [3]])[rows.counted].all()

    real = np.ones(ends.shape, bool) if steps.valid is None else steps.valid
    terminal, happened = (
        places(steps.successor[0][steps.terminated]),
        places(steps.successor[0][real]),
    )
    for place, count, ended in zip(end.tolist(), length, rows.terminated.T, strict=True):
        assert ended[count - 1] == (tuple(place) in terminal)
        assert count == 3 or (*place[:2], place[2] + 1) not in happened
    for env in range(2):
        room, kept = 10 + depth, set()  # The oldest row needs the frames before it.
        for t in np.flatnonzero(real[:, env])[::-1]:
            if (room := room - 1) >= depth:
                kept |= places([steps.observation[0][t, env]])
            room -= depth * steps.first[t, env]
        assert places(start[start[:, 0] == env]) == kept


def test_the_frames_of_a_real_stack_come_back_whole():
    env = EnvConfig(Film, frame_stack=3)
    algorithm = DQN(buffer_size=40, net_arch=[], encoder="flatten", learning_starts=999)
    with Agent(algorithm, env, n_envs=2, backend="serial") as agent:
        rows = drawn_from(agent.learn(200))
        assert agent._run.collector.state.learned.stored.contents.frames.rings[0].shape == (
            23,
            2,
            4,
        )
    before, after = rows.observation[0][:, :, 0, 0], rows.successor[0][:, :, 0, 0]
    assert places(before) == {(0, 0, 0), (0, 0, 1), (0, 1, 2), (1, 2, 3), (2, 3, 4)}
    assert (after == np.c_[before[:, 1:], before[:, 2] + 1]).all()


def test_a_stack_that_a_wrapper_may_have_changed_is_not_taken_apart():
    from gymnasium.wrappers import FrameStackObservation, TransformObservation

    def reversed_stack(env):
        env = FrameStackObservation(env, 3)
        return TransformObservation(env, lambda x: x[::-1], env.observation_space)

    for wrapper, depth in ((reversed_stack, 1), ((FrameStackObservation, {"stack_size": 3}), 3)):
        assert make_plan("dqn", EnvConfig(Film, wrappers=[wrapper]), {}).task.frame_stack == depth


def test_a_million_atari_steps_take_7_gb():
    pytest.importorskip("ale_py")
    plan = make_plan("dqn", "ALE/Pong-v5", {"buffer_size": 10**6})
    assert replay_bytes(plan) == pytest.approx(7.07e9, rel=0.01)


class Measured(Exception):
    pass


@pytest.mark.parametrize(
    ("backend", "env", "options"),
    [
        ("serial", "CartPole-v1", {}),
        ("compiled", "CartPole-v1", {"replay": Prioritized(), "n_steps": 2}),
        ("serial", EnvConfig(Film, frame_stack=2), {"replay": Prioritized()}),
        ("compiled", "tests.compiled_envs:Reach", {"replay": Hindsight()}),
    ],
)
def test_a_million_rows_are_updated_in_place(backend, env, options, monkeypatch):
    module, name = (learner, "learn_compiled") if backend == "serial" else (compiled, "_run")
    program = getattr(module, name)

    def measure(*arguments):
        memory = program.lower(*arguments).compile().memory_analysis()
        raise Measured(
            memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
        )

    monkeypatch.setattr(module, name, measure)
    algorithm = DQN(net_arch=[8], batch_size=8, **options)
    with Agent(algorithm, env, backend=backend) as agent, pytest.raises(Measured) as scratch:
        agent.learn(1)
    assert scratch.value.args[0] < 1_000_000  # The smallest column of the replay is this large.
