import itertools

import jax
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

import canter
from canter import PPO, SAC, TD3, ConfigError, Linear
from canter.storage.yaml_files import parse_yaml
from canter.training.plan import make_plan
from canter.tuning.options import StudySettings
from canter.tuning.space import Choices
from canter.tuning.study import Study
from tests.algorithms.small import SMALL, classic
from tests.probes import Bits, Target


def study(algorithm, env=Target, space=None, held=None, **settings):
    return Study(algorithm, env, None, {"steps": 10} | settings, held or {}, space, StudySettings())


def draws(space, count):
    source = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    return [space.suggest(source.ask(), first=False) for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [(name, classic(SMALL[name]), {}) for name in SMALL]
    + [
        ("dqn", Bits, {"replay": "hindsight"}),
        ("sac", Target, {"net_arch": {"pi": [], "qf": [8]}}),
    ],
)
def test_default_spaces_give_settings_that_work_in_few_shapes(name, env, settings):
    made, shapes = study(name, env, **settings), set()
    for changes in draws(made.space, 80):
        own = made.start.changed(changes)
        own.algorithm.check(made.plan.task, "env")
        shapes.add(str(jax.tree.structure(own.algorithm)))
    assert len(shapes) == (12 if env is Bits else {"a2c": 2, "ppo": 4}.get(name, 8))


def test_hindsight_and_action_noise_are_searched():
    plan = make_plan(TD3(), Target, {})
    made = study(plan.algorithm)
    noises = [made.start.changed(each).algorithm.action_noise for each in draws(made.space, 9)]
    assert {type(noise) for noise in noises} == {canter.NormalNoise, canter.OrnsteinUhlenbeckNoise}
    assert len({noise.sigma for noise in noises}) == 9
    made = study(canter.DQN(replay="hindsight"), Bits, held={"replay": "hindsight"})
    replays = {made.start.changed(each).algorithm.replay for each in draws(made.space, 40)}
    assert len(replays) == 6


def test_a_users_space_narrows_replaces_and_leaves_out():
    text = """
    learning_rate: {low: 1e-4, high: 2e-4, log: yes}
    n_epochs: {low: 2, high: 1e1}
    vf_coef: {low: 0, high: 1}
    net_arch: [[8], [8, 8]]
    activation_fn: relu
    gamma:
    env: {kwargs: {centre: [1, 2]}}
    """
    made = study(PPO(), space=parse_yaml(text, ""), held={"ent_coef": 0})
    assert {"clip_range", "env.kwargs.centre"} <= made.space.dimensions.keys()
    for changes in draws(made.space, 10):
        own = made.start.changed(changes)
        algorithm = own.algorithm
        assert 1e-4 <= algorithm.learning_rate <= 2e-4
        assert 0 < algorithm.vf_coef < 1
        assert (algorithm.gamma, algorithm.ent_coef, algorithm.activation_fn) == (0.99, 0, "relu")
        assert (type(changes["n_epochs"]), own.env.kwargs["centre"] in (1, 2)) == (int, True)
    only = study(PPO(), space={"defaults": False, "gamma": [0.5, "6e-1"]})
    assert only.space.to_dict() == {"gamma": [0.5, 0.6]}


def test_a_change_keeps_the_rest_of_a_setting():
    noise = canter.OrnsteinUhlenbeckNoise(Linear(0.5, 0.1), theta=0.3)
    start = study(SAC(learning_rate=Linear(1e-3, 1e-4, 50), action_noise=noise)).start
    changed = start.changed({"learning_rate": 1e-2, "action_noise.sigma": 1.0}).algorithm
    assert changed.learning_rate == Linear(1e-2, 1e-3, 50)
    assert changed.action_noise == canter.OrnsteinUhlenbeckNoise(Linear(1.0, 0.2), theta=0.3)
    other = start.changed({"action_noise.kind": "normal"}).algorithm.action_noise
    assert other == canter.NormalNoise(Linear(0.5, 0.1))


@given(st.lists(st.floats(-9, 9), min_size=1), st.floats(-9, 9))
def test_the_nearest_choice_is_nearest(choices, value):
    assert abs(Choices(choices).nearest(value) - value) == min(abs(x - value) for x in choices)


@given(st.integers(0, 2**40), st.integers(1, 10**7), st.integers(1, 50))
def test_fresh_seeds_are_never_a_trials_and_marks_rise_to_the_end(seed, steps, evaluations):
    options = StudySettings(seeds=20, evaluations=evaluations)
    assert not {*options.trial_seeds(seed)} & {*options.fresh_seeds(seed)}
    marks = options.marks(steps)
    assert marks[-1] == steps
    assert all(a < b for a, b in itertools.pairwise([0, *marks]))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"learing_rate": [1]}, "Did you mean 'learning_rate'"),
        ({"gamma": {"low": 0.9, "high": 1.5}}, "gamma=1.5: gamma cannot be 1.5"),
        ({"gamma": {"low": 0.9}}, "the range of gamma: high cannot be None"),
        ({"gamma": {"low": 0, "high": 1, "log": True}}, "low above 0"),
        ({"gamma": {"low": 0, "hihg": 1}}, "Did you mean 'high'"),
        ({"gamma": (0.9, 0.99)}, "Give a list of choices"),
        ({"gamma": []}, "has no choices"),
        ({"net_arch": [64, 64]}, "net_arch=64"),
        ({"steps": [1, 2]}, "cannot be searched"),
        ({"ent_coef": [0, 1]}, "ent_coef is also set"),
        ({"defaults": False}, "is empty"),
        ([1], "a space is a mapping"),
    ],
)
def test_a_bad_space_is_named_before_any_trial(space, message):
    with pytest.raises(ConfigError, match=message):
        study(PPO(), space=space, held={"ent_coef": 0})
