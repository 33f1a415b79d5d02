import gymnasium
import numpy as np
import pytest

from canter import ConfigError, EnvConfig, evaluate, make_vec
from tests.probes import Constant, Counter, Target
from tests.test_policy import random_policy


def idle(observation):
    return np.zeros(1)


class ShortOrLong(Constant):
    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = int(self.np_random.choice([1, 50]))
        return result


def test_parallel_evaluation_does_not_favour_short_episodes():
    alone = evaluate(idle, ShortOrLong, 100, seed=0, n_envs=1)
    assert alone.mean == pytest.approx(25.5, abs=8)
    for n_envs, backend in [(7, "serial"), (100, "serial"), (16, "process")]:
        together = evaluate(idle, ShortOrLong, 100, seed=0, n_envs=n_envs, backend=backend)
        assert together.returns.tolist() == alone.returns.tolist() == alone.lengths.tolist()


def test_returns_are_raw_whatever_is_done_to_the_reward():
    clip = gymnasium.wrappers.ClipReward, {"max_reward": 0.5}
    result = evaluate(idle, EnvConfig(Constant, wrappers=[clip], reward_scale=100), 3)
    assert (result.mean, result.std, result.success_rate, result.capped) == (5, 0, None, 0)


def test_an_env_that_never_ends_meets_a_cap_that_is_reported(caplog):
    endless = EnvConfig(Constant, kwargs={"length": -1}, reward_scale=3)
    result = evaluate(idle, endless, 2)
    assert (result.returns.tolist(), result.capped) == ([10_000, 10_000], 2)
    assert "2 of 2 episodes had not ended after 10000 steps" in caplog.text
    assert "2 cut short" in str(result)
    assert evaluate(idle, endless, 2, max_steps=9).lengths.tolist() == [9, 9]


def test_a_long_time_limit_is_not_capped():
    config = EnvConfig(Constant, kwargs={"length": -1}, max_episode_steps=10_001)
    result = evaluate(idle, config, 1)
    assert (result.mean, result.capped) == (10_001, 0)


def test_evaluation_overrides_apply():
    config = EnvConfig(Constant, kwargs={"length": 2}, eval_kwargs={"length": 9})
    assert evaluate(idle, config, 1).mean == 9


def test_success_is_counted_by_episode():
    assert evaluate(lambda observation: observation, Target, 20).success_rate == 1
    result = evaluate(idle, Target, 200, seed=0)
    assert result.success_rate == (result.returns > -0.2).mean() == result.successes.mean()
    assert 0 < result.success_rate < 1


def test_evaluation_shares_no_episode_with_training():
    with make_vec(Target, 50, seed=0, backend="serial") as envs:
        goals = np.abs(envs.reset()[0][:, 0])
    assert not set(goals.round(6)) & set(
        np.float32(-evaluate(idle, Target, 50, seed=0).returns).round(6)
    )


def test_a_users_own_envs_are_left_open():
    with make_vec(Counter, 2, backend="serial") as envs:
        assert evaluate(idle, envs, 3).returns == pytest.approx([0.6] * 3)
        assert not envs.closed
    assert evaluate(idle, Counter(), 3).lengths.tolist() == [3, 3, 3]


def test_an_env_with_other_spaces_is_refused():
    with pytest.raises(ConfigError, match=r"the policy observes .* but CartPole-v1 gives"):
        evaluate(random_policy(), "CartPole-v1")
