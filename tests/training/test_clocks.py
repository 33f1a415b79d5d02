"""Nothing that counts steps wraps at 2^31 or 2^32."""

import jax
import numpy as np
import pytest

import canter
from canter import DQN, Agent, Hindsight, Linear, Prioritized
from canter.algorithms.optimizer import Trained
from canter.replay import numbering
from canter.replay.uniform import Replay
from canter.training.cycles import Cycles
from tests.replay.streams import CLOCK, form, stream

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.mark.parametrize(("backend", "boundary"), [("compiled", 2**32), ("serial", 2**31)])
def test_schedules_and_exploration_go_on_past_32_bits(backend, boundary, tmp_path):
    options = {"train_freq": 1, "buffer_size": 100, "net_arch": [], "exploration_final_eps": 0}
    algorithm = DQN(learning_rate=Linear(1e-20), **options)
    greedy, reports = [], []
    with Agent(algorithm, "CartPole-v1", seed=0, backend=backend, steps=2 * boundary) as agent:
        agent.set_state({}, steps=boundary - 20)
        policy = agent.policy
        watch = canter.EveryStep(lambda x: greedy.append(policy(x.observations) == x.actions))
        agent.learn(40, watch).save(tmp_path)
    with Agent.resume(tmp_path, run_dir=None) as agent:
        agent.learn(20, reports.append)
    assert np.all(greedy)
    assert agent.steps == boundary + 40
    assert reports[-1].metrics["learning_rate"] / 1e-20 == pytest.approx(0.5)


def test_a_count_is_the_same_whenever_its_epoch_began():
    key_data, count = np.uint32([1, 2]), 3 * 2**32 + 5
    now = Cycles.of(count)
    late = now._replace(epoch=Cycles.of(count - 2**31).epoch)
    keys = [jax.random.key_data(x.key(key_data)).tolist() for x in (now, late, Cycles.of(5))]
    assert int(now) == int(late) == count
    assert now.as_float() == late.as_float() == np.float32(count)
    assert keys[0] == keys[1] != keys[2]


def test_delayed_updates_keep_their_rhythm_where_optax_stops_counting():
    trained, due = Trained.start(np.zeros(1, np.float32)), []
    trained = trained._replace(moments=trained.moments._replace(count=np.int32(2**31 - 3)))
    for _ in range(6):
        trained = trained.set_back(3).descend(np.ones(1, np.float32), 0.1)
        due.append(int(trained.moments.count) % 3 == 0)
    assert due == [(2**31 - 2 + step) % 3 == 0 for step in range(6)]


@pytest.mark.parametrize(
    ("replay", "depth"), [(Replay(), 0), (Prioritized(), 2), (Hindsight("episode"), 2)]
)
def test_replay_draws_the_same_when_its_numbers_are_set_back(replay, depth, monkeypatch):
    buffer, rng = form(24, 2, depth, n_steps=2, by_episode=True), np.random.default_rng(0)
    rollout = stream(rng.choice(3, (600, 2), p=[0.7, 0.15, 0.15]), depth, idles=True)
    bits = rng.integers(2**32, size=(2, 50), dtype=np.uint32)

    def samples():
        def cycle(contents, steps):
            contents = replay.add(buffer, replay.set_back(buffer, contents), steps)
            return contents, replay.draw(buffer, contents, bits, CLOCK)

        cycles = jax.tree.map(lambda x: x.reshape(-1, 3, *x.shape[1:]), rollout)
        return jax.lax.scan(cycle, replay.empty(buffer), cycles)

    plain, expected = samples()
    monkeypatch.setattr(numbering, "_LONGEST_PERIOD", 40)
    lowered, drawn = samples()
    for numbers in (lowered.written, lowered.rows.episode, *(lowered.frames or ())[1:]):
        assert numbers.max() < 70 < plain.rows.episode.max()
    jax.tree.map(np.testing.assert_array_equal, drawn, expected)
