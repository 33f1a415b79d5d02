import numpy as np
import pytest

from canter.algorithms import ALGORITHMS
from canter.errors import MissingExtraError
from canter.presets import read_presets
from canter.training.plan import make_plan
from canter.training.run_settings import split_settings
from tests.probes import Doors, Target


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_preset_is_valid_and_is_found_for_its_env(algorithm):
    for name, settings in read_presets(algorithm).items():
        assert split_settings(ALGORITHMS[algorithm], settings)[1].steps
        if name not in ("vectors", "images"):
            try:
                plan = make_plan(algorithm, "ALE/Pong-v5" if name == "atari" else name, {})
            except MissingExtraError:
                continue
            assert plan.preset == name


@pytest.mark.parametrize("n_envs", [1, 2, 3, 16, 64])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_preset_keeps_its_rollout_and_its_updates_a_step_at_any_n_envs(algorithm, n_envs):
    def sizes(plan):
        steps = plan.run.n_envs * plan.algorithm.rollout_length
        return steps, np.prod(plan.algorithm.minibatches(plan.task)) / steps

    env = Doors if algorithm == "dqn" else Target
    steps, rows = sizes(make_plan(algorithm, env, {}))
    plan = (
        make_plan(algorithm, env(), {})
        if n_envs == 1
        else make_plan(algorithm, env, {"n_envs": n_envs})
    )
    assert plan.run.n_envs == n_envs
    assert sizes(plan)[0] == pytest.approx(steps, abs=n_envs)
    assert sizes(plan)[1] == pytest.approx(rows, rel=0.05)


@pytest.mark.parametrize(
    ("algorithm", "given", "expected"),
    [
        ("ppo", {"n_steps": 10}, {"n_steps": 10}),
        ("sac", {"gradient_steps": 3}, {"train_freq": 4, "gradient_steps": 3}),
        ("sac", {"train_freq": 1}, {"train_freq": 1, "gradient_steps": 2}),
    ],
)
def test_what_the_user_sets_is_not_rescaled(algorithm, given, expected):
    chosen = make_plan(algorithm, Target, given | {"n_envs": 2}).algorithm
    assert {name: getattr(chosen, name) for name in expected} == expected
