"""One reset per episode, in everything that plays whole episodes."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import canter
from canter import ConfigError, sb3, search
from tests.habits import Days, DaysFromAnIterator, Plain

FIRST_TEN = list(range(10))


def zero(observation):
    return 0


@pytest.mark.parametrize(
    "env",
    [Days, DaysFromAnIterator, functools.partial(Days, alike=True)],
    ids=["counter", "iterator", "too long for a trial to see"],
)
@pytest.mark.parametrize("n_envs", [None, 1, 3])
def test_ten_episodes_are_the_first_ten_items(env, n_envs):
    assert canter.evaluate(zero, env, n_envs=n_envs).returns.tolist() == FIRST_TEN


def test_a_ready_made_env_goes_on_where_it_was():
    env = Days()
    returns = [canter.evaluate(zero, env, 5).returns.tolist() for _ in range(2)]
    assert returns == [FIRST_TEN[:5], FIRST_TEN[5:]]


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_vector_env_made_elsewhere_skips_no_item(mode):
    envs = SyncVectorEnv([Days] * 2, autoreset_mode=mode)
    assert canter.evaluate(zero, envs, 6).returns.tolist() == [0, 0, 1, 1, 2, 2]


def test_a_capped_episode_takes_one_item_too():
    result = canter.evaluate(zero, Days, 6, max_steps=2)
    assert (result.returns.tolist(), result.capped) == ([0, 1, 0, 3, 4, 0], 2)


def test_every_evaluation_of_a_run_is_on_the_same_items(tmp_path):
    algorithm, scores = canter.A2C(n_steps=6, net_arch=[4]), []
    with canter.Agent(algorithm, Days, n_envs=2, eval_freq=12, run_dir=tmp_path) as agent:
        agent.learn(36, lambda report: scores.extend(x.score for x in report.episodes if x.env))
    assert np.load(tmp_path / "evaluations.npz")["results"].tolist() == [FIRST_TEN] * 3
    assert scores == FIRST_TEN[:9]


def test_the_sampler_skips_no_item():
    with canter.Sampler(Days) as sampler:
        episodes = sampler.trajectories(4) + sampler.trajectories(6)
    assert [each.reward.sum() for each in episodes] == FIRST_TEN


def test_every_candidate_of_a_round_meets_the_same_items():
    with search.Objective(Days, episodes=2) as objective:
        batch = np.zeros((40, objective.dims))
        assert [set(objective(batch, round)) for round in range(2)] == [{0.5}, {2.5}]


@pytest.mark.parametrize("callback", [None, lambda variables, _: None])
def test_sb3s_evaluation_skips_no_item_and_leaves_its_env_usable(callback):
    model, envs = sb3.A2C("MlpPolicy", Days()), sb3.DummyVecEnv([Days])
    returns, _ = sb3.evaluate_policy(model, envs, callback=callback, return_episode_rewards=True)
    assert returns == FIRST_TEN
    assert [envs.step(np.zeros(1, int))[1][0] for _ in range(2)] == [0, 10]


@pytest.mark.parametrize("options", [{"n_envs": 1}, {"n_envs": 2, "backend": "process"}])
def test_options_are_for_all_episodes_or_one_for_each(options):
    class Chosen(Plain):
        def reset(self, *, seed=None, options=None):
            self.reward = (options or {}).get("pay", 1)
            return super().reset(seed=seed)

        def pay(self):
            return self.reward

    def returns(given):
        return canter.evaluate(zero, Chosen, 3, options=given, **options).returns.tolist()

    assert returns({"pay": 2}) == [8] * 3
    assert returns([{"pay": 5}, None, {"pay": 3}]) == [20, 4, 12]


def test_an_env_that_needs_its_options_is_evaluated():
    class Demanding(Days):
        def next_day(self):
            raise KeyError("day")

    days = [{"day": day} for day in (7, 2)]
    assert canter.evaluate(zero, Demanding, 2, options=days).returns.tolist() == [7, 2]


@pytest.mark.parametrize(
    ("options", "message"), [([{}] * 3, "3 entries for 10 episodes"), ("day", "cannot be 'day'")]
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        canter.evaluate(zero, Days, options=options)


class EndsEarly(gymnasium.Wrapper):
    """Ends each episode after one step. With `lives`, the game then goes on."""

    def __init__(self, env, lives):
        super().__init__(env)
        self.lives, self.goes_on = lives, False

    def step(self, action):
        self.observation, reward, terminated, truncated, info = self.env.step(action)
        self.goes_on = self.lives and not terminated
        return self.observation, reward, True, truncated, info

    def reset(self, **arguments):
        return (self.observation, {}) if self.goes_on else self.env.reset(**arguments)


@pytest.mark.parametrize(("lives", "expected"), [(True, [0, 1, 2, 3]), (False, [0, 0, 0, 3])])
def test_an_ending_that_a_wrapper_makes_takes_no_further_item(lives, expected):
    env = canter.EnvConfig(Days, wrappers=[(EndsEarly, {"lives": lives})])
    assert canter.evaluate(zero, env, 4).returns.tolist() == expected
