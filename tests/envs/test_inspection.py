"""Simulators that belong to a process, and envs of which only one copy may exist."""

import collections
import functools
import os

import numpy as np
import pytest

import canter
from canter import ConfigError, EnvConfig, EnvError, sb3, search
from canter.envs import trial
from canter.envs.build import Recipe
from canter.envs.inspection import Inspector
from tests import habits
from tests.habits import Gambler, Plain, Rig, SharedClock
from tests.probes import run_python

SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "net_arch": [4], "seed": 0}


def tried(env, **options):
    with Inspector(Recipe(EnvConfig.of(env)), **options) as inspector:
        return inspector.inspect(2, thorough=True).trial


def scores_of(agent, steps):
    scores = []
    agent.learn(steps, lambda report: scores.extend(each.score for each in report.episodes))
    return scores


def zero(observation):
    return 0


@pytest.mark.parametrize(
    "env", [SharedClock, habits.SharedGoal, habits.ClosesForAll, habits.OnePerProcess]
)
def test_each_way_in_which_copies_disturb_each_other_is_seen(env):
    assert tried(env).proven


@pytest.mark.parametrize(
    "source", ["numpy", "python", "own", "own python", "space", "new generator", "constructor"]
)
def test_randomness_that_no_seed_reaches_is_not_taken_for_a_disturbance(source):
    assert tried(functools.partial(Gambler, source)).conflict is None


@pytest.mark.parametrize("env", ["CartPole-v1", "Taxi-v4", "Blackjack-v1", "LunarLander-v3"])
def test_the_envs_that_are_taken_on_trust_pass_the_trial(env):
    found = tried(env)
    assert (found.conflict, found.seen_unseeded, found.held, found.written) == (
        None,
        False,
        (),
        set(),
    )


def test_where_it_cannot_tell_each_copy_gets_a_process(caplog):
    with canter.make_vec(functools.partial(Gambler, "clock"), 3) as envs:
        assert len({os.getpid(), *envs.call("pid")}) == 4
    [line] = caplog.messages
    assert "cannot be compared, so each gets a process" in line


def test_a_trial_is_cut_short_if_a_second_copy_blocks(monkeypatch):
    monkeypatch.setattr(trial, "_LIMIT_SECONDS", 0.3)
    assert "took too long" in tried(habits.BlocksASecond).conflict


def test_training_and_its_evaluations_each_get_their_own_simulator(tmp_path, caplog):
    with canter.Agent(
        "ppo", SharedClock, n_envs=3, eval_freq=96, run_dir=tmp_path, **SMALL
    ) as agent:
        assert set(scores_of(agent, 3 * 128)) == {40}
    assert set(np.load(tmp_path / "evaluations.npz")["results"].ravel()) == {40}
    assert caplog.messages == [
        "SharedClock: its copies disturb each other within a process, so each gets a process."
    ]


def test_an_evaluation_leaves_the_simulator_of_an_open_agent_alone():
    with canter.Agent("ppo", SharedClock, n_envs=1, **SMALL) as agent:
        assert (scores_of(agent, 16), agent.backend) == ([], "serial")
        assert canter.evaluate(agent.policy, SharedClock, 2).returns.tolist() == [40, 40]
        assert scores_of(agent, 64) == [40, 40]


def test_evaluation_kwargs_do_not_reach_training_through_a_global(tmp_path):
    env = EnvConfig(habits.SetsGravity, eval_kwargs={"gravity": 2.0})
    with canter.Agent("ppo", env, n_envs=2, eval_freq=32, run_dir=tmp_path, **SMALL) as agent:
        assert set(scores_of(agent, 96)) == {4}
    assert set(np.load(tmp_path / "evaluations.npz")["results"].ravel()) == {8}


def test_evaluate_sampler_search_and_sb3_keep_simulators_apart():
    assert set(canter.evaluate(zero, SharedClock).returns) == {40}
    with canter.Sampler(SharedClock, n_envs=2, seed=0) as sampler:
        assert list(map(len, sampler.trajectories(3))) == [40] * 3
    with search.Objective(SharedClock, n_envs=2, normalize=False, episodes=2) as objective:
        assert objective(np.zeros(objective.dims)) == 40
    for envs in (sb3.make_vec_env(SharedClock, 2), sb3.SubprocVecEnv([SharedClock] * 3)):
        assert len(set(envs.env_method("pid"))) == envs.num_envs
        envs.close()


@pytest.mark.parametrize("options", [{"backend": "serial"}, {"n_processes": 2}])
def test_a_layout_that_would_be_wrong_is_refused(options):
    with pytest.raises(ConfigError, match=r"disturb each other.*one process for each env"):
        canter.make_vec(SharedClock, 4, **options)


def test_pybullets_default_client_scores_the_same_with_several_envs():
    pytest.importorskip("pybullet")
    alone = canter.evaluate(zero, habits.Ball, 1).mean
    with canter.Sampler(habits.Ball, n_envs=3) as sampler:
        assert [each.reward.sum() for each in sampler.trajectories(3)] == [pytest.approx(alone)] * 3


def test_a_well_behaved_light_env_stays_in_this_process_without_a_word(caplog):
    with canter.Agent("ppo", functools.partial(Gambler, "own"), steps=1000, seed=0) as agent:
        assert agent.envs.call("pid") == (os.getpid(),) * 16
    assert caplog.messages == []


def test_envs_that_wait_get_a_process_each(monkeypatch):
    monkeypatch.setattr("canter.envs.vector.placement.usable_cores", lambda: 2)
    with canter.make_vec(habits.Waits, 4) as waiting:
        assert len(set(waiting.call("pid"))) == 4
    with canter.make_vec(functools.partial(Plain, seconds=0.002), 4) as computing:
        assert len(set(computing.call("pid"))) == 2


@pytest.fixture
def rig(tmp_path):
    return EnvConfig(Rig, kwargs={"folder": str(tmp_path)})


def events(rig):
    with open(f"{rig.kwargs['folder']}/log") as log:  # noqa: PTH123
        return collections.Counter(log.read().split())


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
@pytest.mark.parametrize("ready_made", [False, True])
def test_one_env_is_built_once_and_only_stepped_to_learn(algorithm, ready_made, rig, tmp_path):
    env = Rig(tmp_path) if ready_made else rig
    with canter.Agent(algorithm, env, n_envs=1, seed=0, run_dir=tmp_path / "run") as agent:
        assert events(rig)["step"] == 0
        steps = agent.learn(32).steps
    assert events(rig) == {"build": 1, "step": steps, "reset": steps // 4 + 1}


def test_evaluate_play_sample_and_search_make_do_with_one_copy(rig, tmp_path):
    assert canter.evaluate(zero, rig, 3, n_envs=1).mean == 4
    assert events(rig) == {"build": 1, "reset": 3, "step": 12}
    with canter.Sampler(rig) as sampler:
        sampler.trajectories(2)
    assert events(rig) == {"build": 2, "reset": 5, "step": 20}
    with search.Search("random", rig, n_envs=1, budget=2, eval_episodes=1) as run:
        policy = run.run().policy
    assert events(rig)["build"] == 3
    assert events(rig)["step"] == 4 * events(rig)["reset"]
    canter.play(policy, rig, video=tmp_path / "rig.gif")
    assert events(rig)["build"] == 4


def test_evaluate_goes_on_with_one_copy_if_a_second_fails(rig):
    assert canter.evaluate(zero, rig).mean == 4
    assert events(rig) == {"build": 2, "reset": 10, "step": 40}


def test_tuning_scores_a_single_copy_on_itself(rig):
    settings = SMALL | {"n_envs": 1, "steps": 32, "evaluations": 1, "finalists": 0}
    assert canter.tune("ppo", rig, trials=1, **settings).score == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_envs": 2}, "one of 2 copies of Rig.*set n_envs=1"),
        ({"n_envs": 1, "eval_freq": 100}, "further copy of Rig, for evaluation.*and eval_freq=0"),
    ],
)
def test_a_further_copy_that_fails_is_named_with_the_way_out(settings, message, rig, tmp_path):
    with pytest.raises(EnvError, match=f"(?s)FileExistsError.*{message}"):
        canter.Agent("ppo", rig, **settings)
    assert events(rig)["step"] == 0
    assert not (tmp_path / "lock").exists()


def test_a_callback_that_needs_evaluations_still_gets_them_with_one_env(tmp_path):
    with canter.Agent("ppo", Plain, n_envs=1, run_dir=tmp_path, **SMALL) as agent:
        agent.learn(32, canter.StopOnScore(9))
    assert (tmp_path / "best.safetensors").exists()


def test_with_a_timeout_no_copy_is_built_in_this_process():
    def make(parent=os.getpid()):  # noqa: B008
        assert os.getpid() != parent
        return Plain()

    with canter.Agent("ppo", make, n_envs=2, timeout=30, **SMALL) as agent:
        assert set(scores_of(agent, 32)) == {4}


def test_a_simulator_that_the_program_has_set_up_is_not_replaced_by_fresh_ones(monkeypatch):
    monkeypatch.setitem(habits.simulator(), "pay", 2.0)
    with pytest.raises(ConfigError, match=r"differently in a fresh process.*initializer"):
        canter.make_vec(habits.Tuned, 2)


C_LIBRARY = """
import ctypes.util, canter, gymnasium
library = ctypes.CDLL(ctypes.util.find_library("c"))
library.drand48.restype, library.srand48.argtypes = ctypes.c_double, [ctypes.c_long]

class Draws(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        library.srand48(0)
        return 0, {}
    def step(self, action):
        return 0, library.drand48(), False, False, {}

envs = canter.make_vec(Draws, 2)
envs.reset()
print(envs.step([0, 0])[1].round(4))
"""


def test_a_c_library_that_a_script_loads_is_loaded_again_for_each_copy():
    assert run_python("-c", C_LIBRARY).stdout == "[0.1708 0.1708]\n"
