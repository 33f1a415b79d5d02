import importlib.util
import sys

import msgspec
import pytest

from canter import ConfigError, EnvConfig
from canter.envs.build import Recipe
from canter.envs.vector.placement import AUTO
from canter.tuning.env_record import record_env
from canter.tuning.options import StudySettings
from canter.tuning.storage import find_folder
from canter.tuning.study import Study
from tests.probes import Paying
from tests.tuning.quick import PPO, files, tune

SOURCE = '''
import os
import numpy as np
from tests.probes import Constant

BONUS, TABLE = 5.0, {"costs": np.array([1.0, 2.0])}

def goal_reward():
    return BONUS

class Walk(Constant):
    def __init__(self, length=100):
        super().__init__(length)

    def step(self, action):
        """One step."""
        observation, _, *rest = super().step(action)
        reward = float(action[0]) * TABLE["costs"][0]  # The dense part.
        reward += goal_reward() * (self.t == self.length)
        return observation, reward, *rest
'''
SPARSE = {'float(action[0]) * TABLE["costs"][0]': "0.0", "self.t == self.length": "action[0] > 2"}
NOISY = {"float(action[0])": "os.urandom(1)[0]"}
GAMMA = {"space": {"defaults": False, "gamma": [0.9, 0.99]}, "seeds": 1, "trials": 1}


@pytest.fixture
def walk(tmp_path, monkeypatch):
    """Gives the env as it is after some edits of its file."""

    def load(*edits):
        text = SOURCE
        for old, new in (pair for edit in edits for pair in edit.items()):
            assert old in text
            text = text.replace(old, new)
        spec = importlib.util.spec_from_file_location("walk", tmp_path / "walk.py")
        monkeypatch.setitem(sys.modules, "walk", module := importlib.util.module_from_spec(spec))
        exec(text, vars(module))
        return module.Walk

    return load


def record(env, spared=False):
    return record_env(Recipe(EnvConfig.of(env), seed=0), AUTO, None, masks=True, spared=spared)


@pytest.mark.parametrize(
    ("edit", "change"),
    [
        ({"float(action[0])": "-float(action[0])"}, "rewards differ by step 1 "),
        ({"return BONUS": "return 2 * BONUS"}, "rewards differ by step 128 "),
        ({"= 5.0": "= 5.1"}, "rewards differ by step 128 "),
        ({"[1.0, 2.0]": "[1.5, 2.0]"}, "rewards differ by step 1 "),
        ({"length=100": "length=101"}, "endings differ by step 128 "),
        ({"return observation,": "return -observation,"}, "observations differ by step 1 "),
    ],
)
def test_an_edit_shows_in_both_the_play_and_the_code(edit, change, walk):
    before, now = record(walk()), record(walk(edit))
    assert change in before.change_in_play(now)
    assert before.has_other_code(now)


def test_comments_layout_rounding_and_a_shorter_play_are_no_change(walk):
    before = record(walk())
    assert before.trace[-1].last_step == 1024
    cosmetic = {"# The dense part.": "\n\n", '"""One step."""': "", "import os": "\nimport os"}
    assert record(walk(cosmetic)) == before
    assert not before.change_in_play(record(walk({"= 5.0": "= 5.0000001"})))
    assert not before.change_in_play(msgspec.structs.replace(before, trace=before.trace[:3]))


def test_an_env_that_never_repeats_has_no_trace_and_one_that_draws_globally_has(walk):
    assert record(walk(NOISY)).trace == []
    for draw in ("np.random.rand()", "np.random.default_rng(self.t).random()"):
        first, second = (record(walk({"float(action[0])": draw})) for _ in range(2))
        assert (first, len(first.trace)) == (second, 11)


def test_a_spared_env_is_never_built(walk):
    found = record(walk({"super().__init__(length)": "raise SystemExit"}), spared=True)
    assert found.trace == []


def test_recording_leaves_no_trace_in_the_program():
    steps = []

    class Telling(Paying):
        def step(self, action):
            steps.append(1)
            return super().step(action)

    assert (len(record(Telling).trace), steps) == (11, [])


@pytest.mark.parametrize("where", ["out", "storage"])
def test_a_study_on_a_changed_env_is_refused(where, walk, tmp_path, caplog):
    (folder := tmp_path / "study").mkdir()
    options = GAMMA | {where: folder if where == "out" else f"sqlite:///{folder}/a.db"}
    score = tune(walk(), **options).score
    assert caplog.messages == []
    assert tune(walk({"# The dense part.": ""}), **options).score == score
    assert "already had its 1 trials" in caplog.text
    before = files(folder)
    with pytest.raises(ConfigError, match=r"env has changed since .* rewards differ by step 128"):
        tune(walk({"= 5.0": "= 50.0"}), **options)
    assert files(folder) == before
    assert tune(walk({"return BONUS": "return BONUS + 0"}), **options).score == score
    assert "plays 1024 random steps as it did" in caplog.text


@pytest.mark.parametrize(("kind", "n_envs"), [(SPARSE, 2), (NOISY, 2), ({}, 1)])
def test_where_play_cannot_tell_the_code_does(kind, n_envs, walk, tmp_path, caplog):
    options = GAMMA | {"out": tmp_path / "study", "n_envs": n_envs}
    first = tune(walk(kind), **options).trials
    assert tune(walk(kind), **options).trials == first
    assert ("only its code was checked" in caplog.text) == (kind is not SPARSE)
    with pytest.raises(ConfigError, match=r"its code differs.* delete .*env_record.yaml"):
        tune(walk(kind, {"= 5.0": "= 50.0"}), **options)
    (tmp_path / "study/env_record.yaml").unlink()
    assert tune(walk(kind, {"= 5.0": "= 50.0"}), **options).trials == first
    assert "no record of the env" in caplog.text


def test_the_env_that_scores_is_checked_too(walk, tmp_path):
    tune(eval_env=walk(), out=tmp_path / "study", **GAMMA)
    with pytest.raises(ConfigError, match="the eval_env has changed"):
        tune(eval_env=walk({"= 5.0": "= 50.0"}), out=tmp_path / "study", **GAMMA)


def test_an_env_may_be_mended_before_any_trial_has_a_score(walk, tmp_path):
    with pytest.raises(Exception, match="ZeroDivisionError"):
        tune(walk({"return BONUS": "return 1 / 0"}), out=tmp_path / "study", n_envs=1, **GAMMA)
    assert tune(walk(), out=tmp_path / "study", n_envs=1, **GAMMA).trials[-1].outcome == "complete"


def test_a_command_finds_its_study_only_while_the_env_is_the_same(walk, tmp_path, caplog):
    def folder_of(env):
        settings = {"n_envs": 2, "steps": 128, "eval_episodes": 2}
        options = StudySettings(trials=1, seeds=1, finalists=0, jobs=1)
        study = Study(PPO, env, None, settings, settings, GAMMA["space"], options)
        folder = find_folder(tmp_path / "studies", "walk", study.definition)
        study.run(folder, None, None, lambda trial: None)
        return folder.name

    edits = [{}, {"= 5.0": "= 50.0"}, {"# The dense part.": ""}, {"= 5.0": "= 50.0"}]
    assert [folder_of(walk(edit)) for edit in edits] == ["walk_1", "walk_2", "walk_1", "walk_2"]
    assert caplog.text.count("so this is a new study") == 1
