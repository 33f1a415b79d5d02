import json
import shutil

import numpy as np
import pytest

from canter import CheckpointError, ConfigError, evaluate, load_policy, runs
from canter.cli.settings import read_layers
from canter.sb3 import zoo_config
from canter.search import ARS, Search
from canter.search.plan import METHODS, split_settings
from tests.cli.test_commands import canter
from tests.probes import ROOT
from tests.search.test_objective import Line

pytest.importorskip("neat")
SMALL = {"lamcts": {"ninits": 10}, "neat": {"population": 10}}
QUICK = {"backend": "serial", "seed": 0, "episodes": 1, "eval_episodes": 2, "finalists": 2}


@pytest.mark.parametrize("method", ["lamcts", "ars", "cma", "neat"])
def test_it_solves_cartpole(method):
    with Search(method, "CartPole-v1", budget=400, seed=0, eval_episodes=3) as search:
        assert evaluate(search.run().policy, "CartPole-v1", 10, seed=1).mean >= 475
    assert search.candidates == 400


@pytest.mark.parametrize("method", METHODS)
def test_a_stopped_search_resumes_to_the_same_end(method, tmp_path):
    env = {"env": "Pendulum-v1", "budget": 75, **QUICK, **SMALL.get(method, {})}
    with Search(method, run_dir=tmp_path / "whole", **env) as whole:
        whole.run()
    with Search(method, run_dir=tmp_path / "parts", **env) as first:
        assert not first.run(lambda report: report.candidates < 30).complete
    with Search.resume(tmp_path / "parts") as second:
        assert second.run().candidates == 75
    np.testing.assert_equal(second.policy.weights, whole.policy.weights)
    np.testing.assert_equal(
        load_policy(tmp_path / "parts" / runs.POLICY).weights, whole.policy.weights
    )
    logs = [
        [
            {k: v for k, v in row.items() if k not in ("time/fps", "time/time_elapsed")}
            for row in runs.read_progress(tmp_path / name)
        ]
        for name in ("whole", "parts")
    ]
    assert logs[0] == logs[1]
    assert logs[0][-1]["time/total_timesteps"] == 75 * 200
    with Search.resume(tmp_path / "parts", budget=90) as third:
        assert third.run().candidates == 90
    with pytest.raises(CheckpointError, match="episodes cannot change"):
        Search.resume(tmp_path / "parts", episodes=2)


def test_the_winner_is_chosen_on_fresh_episodes():
    class Lottery(Line):
        """A positive action pays 1. A negative one pays 5 once in ten, and otherwise -5."""

        def step(self, action):
            lucky = self.np_random.random() < 0.1
            return np.float32([1, 2]), 1.0 if action[0] > 0 else 10.0 * lucky - 5, True, False, {}

    options = {"population": 1, "budget": 100, "finalists": 20, "eval_episodes": 30}
    with Search("random", Lottery, normalize=False, **QUICK | options) as search:
        reports = []
        search.run(reports.append)
    assert (reports[-1].best, search.evaluation.mean) == (5, 1)


def test_the_command_leaves_a_folder_that_the_others_take(tmp_path):
    (tmp_path / "ars.yml").write_text(
        "CartPole-v1: {n_timesteps: !!float 2e3, policy: MlpPolicy, n_delta: 2,\n"
        "  zero_policy: False, policy_kwargs: 'dict(net_arch=[4])',\n"
        "  normalize: 'dict(norm_obs=True, norm_reward=False)'}"
    )
    said = canter(
        tmp_path, "search ars CartPole-v1 --config ars.yml --backend serial --seed 0"
    ).stdout
    assert "2,000 steps, serial backend" in said
    folder = "runs/ars/CartPole-v1_1"
    assert "from candidate" in canter(tmp_path, f"resume {folder} --steps 4000").stdout
    assert json.loads(canter(tmp_path, f"eval {folder} --json --episodes 2").stdout)["mean"] > 8
    assert load_policy(tmp_path / folder / runs.BEST).actor.architecture.hidden == (4,)
    assert (tmp_path / folder / "0.monitor.csv").read_text().count("\n") > 10


def test_every_entry_of_the_zoos_file_loads():
    pytest.importorskip("rl_zoo3")
    path = zoo_config.shipped_file("ars")
    for name in zoo_config.read_file(path):
        [(_, settings)] = read_layers(path, [], name, "ars")
        del settings["env"]
        method, search, objective = split_settings(ARS, settings)
        assert (search.steps > 0, objective.episodes) == (True, 1)
        if name == "Hopper-v4":
            assert (method.alive_bonus_offset, objective.net_arch, objective.normalize) == (
                -1,
                (),
                True,
            )


def test_bad_settings_leave_no_folder(tmp_path):
    for method, settings, message in [
        ("arz", {}, "Did you mean 'ars'"),
        ("cma", {"sigam": 1}, "Did you mean 'sigma'"),
        ("ars", {"n_top": 9}, "n_delta is only 8"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Search(method, Line, run_dir=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_search_of_format_1_resumes(tmp_path):
    shutil.copytree(ROOT / "tests/data/search_1", tmp_path / "run")
    with Search.resume(tmp_path / "run") as search:
        assert (search.candidates, search.run().candidates) == (12, 20)
