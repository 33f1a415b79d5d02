"""The last thing saved is what resumes, and a folder keeps all that it ran under."""

import os

import gymnasium
import numpy as np
import pytest

import canter
from canter import Agent, EnvConfig, runs, search
from canter.cli import seeds
from canter.storage.yaml_files import read_yaml
from canter.training.plan import make_plan
from tests.habits import Plain
from tests.probes import Paying, Target, run_python

A2C = canter.A2C(n_steps=8, net_arch=[4])


def paying(pay):
    return EnvConfig(Paying, kwargs={"pay": pay})


def test_a_save_after_going_back_is_what_resumes(tmp_path):
    with Agent(A2C, Target, seed=0) as agent:
        for _ in range(4):
            agent.learn(80).save(tmp_path)
        agent.set_state({}, steps=64)
        agent.save(tmp_path)
        assert Agent.resume(tmp_path, run_dir=None).steps == 64
        assert len(list(tmp_path.glob("checkpoint/superseded/state-*"))) == 3
        agent.learn(8).save(tmp_path)
    assert Agent.resume(tmp_path).steps == 72


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_folder_keeps_the_settings_that_a_resume_changes(by_hand, tmp_path):
    with Agent(A2C, paying(1.0), steps=16, run_dir=tmp_path, gamma=0.5) as agent:
        agent.learn(8)
    if by_hand:
        config = tmp_path / "config.yaml"
        config.write_text(config.read_text().replace("gamma: 0.5", "gamma: 0.25"))
    with Agent.resume(tmp_path, **({} if by_hand else {"gamma": 0.25})) as agent:
        agent.learn()
    gammas = {path.name: read_yaml(path)["gamma"] for path in tmp_path.glob("config*")}
    assert gammas == {"config-until-8.yaml": 0.5, "config.yaml": 0.25}
    assert len(np.load(tmp_path / "evaluations.npz")["results"]) == 2


def test_a_resume_that_changes_nothing_adds_no_file(tmp_path):
    with Agent(A2C, paying(1.0), steps=16, run_dir=tmp_path) as agent:
        agent.learn(8)
    Agent.resume(tmp_path).learn().close()
    assert not list(tmp_path.glob("*until*"))


@pytest.mark.parametrize("pay", [1.0, 9.0])
def test_scores_on_another_env_start_afresh(pay, tmp_path):
    with Agent(A2C, paying(5.0), steps=16, run_dir=tmp_path) as agent:
        agent.learn(8)
    Agent.resume(tmp_path, paying(pay)).learn().close()
    for name, score in {"": pay, "-until-8": 5.0}.items():
        assert canter.load_policy(tmp_path / f"best{name}.safetensors").origin["score"] == score
        assert {*np.load(tmp_path / f"evaluations{name}.npz")["results"].ravel()} == {score}


def test_so_do_those_of_a_search(tmp_path):
    with search.Search("random", paying(5.0), budget=4, run_dir=tmp_path) as run:
        run.run()
    best = []
    with search.Search.resume(tmp_path, paying(1.0), budget=8) as run:
        run.run(lambda report: best.append(report.best))
    assert {*best, canter.load_policy(tmp_path / "best.safetensors").origin["score"]} == {1}


def test_seeds_that_a_kill_left_unmade_are_made_on_resuming(tmp_path, monkeypatch):
    def dies_at_the_third(path, data, write=seeds.write_yaml):
        if path.parent.name == "seed_2":
            raise KeyboardInterrupt
        write(path, data)

    monkeypatch.setattr(seeds, "write_yaml", dies_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        seeds.lay_out(tmp_path, make_plan(A2C, "CartPole-v1", {"seed": 0, "steps": 8}), 4)
    assert "over 4 seeds" in run_python("-m", "canter", "resume", tmp_path).stdout


@pytest.mark.parametrize(
    ("name", "kept"), [("progress.jsonl", -30), ("0.monitor.csv", -3), ("0.monitor.csv", 10)]
)
def test_a_log_that_was_cut_short_loses_only_its_last_row(name, kept, tmp_path, caplog):
    with Agent(A2C, paying(1.0), steps=32, log_freq=8, run_dir=tmp_path) as agent:
        agent.learn(16)
    os.truncate(tmp_path / name, kept % (tmp_path / name).stat().st_size)
    Agent.resume(tmp_path).learn().close()
    assert f"{name} was cut short" in caplog.text
    steps = [row[runs.STEPS] for row in runs.read_progress(tmp_path)]
    assert steps == ([8, 24, 32] if name == "progress.jsonl" else [8, 16, 24, 32])
    episodes = np.loadtxt(tmp_path / "0.monitor.csv", delimiter=",", skiprows=2)
    assert len(episodes) == {-30: 32, -3: 31, 10: 16}[kept]


class Counting(Plain):
    episodes = 0

    def reset(self, **arguments):
        self.episodes += 1
        return super().reset(**arguments)


@pytest.mark.parametrize(
    ("env", "named"),
    [
        (EnvConfig(Plain), None),
        (EnvConfig(Counting), "Counting.episodes"),
        (EnvConfig(Plain, wrappers=[gymnasium.wrappers.NormalizeReward]), "NormalizeReward."),
    ],
)
def test_a_resume_names_the_state_that_it_could_not_bring_back(env, named, tmp_path, caplog):
    Agent(canter.A2C(n_steps=7, net_arch=[4]), env, seed=0).learn(14).save(tmp_path)
    Agent.resume(tmp_path, env).close()
    said = [line for line in caplog.messages if "brought back" in line]
    assert [named in line for line in said] == [True] * bool(named)
