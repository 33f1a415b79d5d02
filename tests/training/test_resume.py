import dataclasses
import errno
import random
import shutil

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

import canter
from canter import Agent, CheckpointError, ConfigError, EnvConfig, EveryStep, Linear
from canter.runs import checkpoints
from canter.storage.yaml_files import read_yaml, write_yaml
from canter.training import checkpoint_file, journal
from tests.algorithms.small import SMALL
from tests.probes import ROOT, Bits, Constant, Doors, Faulty, Film, Target
from tests.training.same import contents, small_run

PPO = SMALL["ppo"]


def stop_at(steps):
    return EveryStep(lambda step: step.steps < steps)


def whole_state(agent):
    collector = agent._run.collector
    return [np.array(leaf) for leaf in jax.tree.leaves(collector.arrays()["run"])]


def assert_resumes_exactly(algorithm, env, folder, stop=102, steps=256, given=None, **options):
    """After a stop within a rollout, and in other envs than those that it began in."""
    options = {"seed": 0, "n_envs": 2, "steps": steps, "eval_freq": 0} | options
    with Agent(algorithm, env, **options) as agent:
        agent.learn(callbacks=stop_at(stop)).save(folder)
        assert agent.steps == stop
    with Agent.resume(folder, given) as resumed, Agent(algorithm, env, **options) as whole:
        watcher = EveryStep(bool) if whole.backend == "compiled" else None  # It changes last bits.
        np.testing.assert_equal(*(whole_state(x.learn(None, watcher)) for x in (resumed, whole)))


@pytest.mark.parametrize("backend", ["serial", "compiled"])
@pytest.mark.parametrize("name", SMALL)
def test_two_halves_equal_the_whole_and_no_setting_changes(
    name, backend, tmp_path, with_users_flags
):
    assert "could not be brought back" not in with_users_flags(two_halves, name, backend, tmp_path)


def two_halves(name, backend, tmp_path):
    """The rate falls throughout. `test_killed.py` crosses from one process to another."""
    options = {"backend": backend, "learning_rate": Linear(3e-3, 1e-4, steps=2000), "eval_freq": 0}
    with small_run(name, **options) as first:
        first.learn(1000).save(tmp_path)
    config = read_yaml(tmp_path / "config.yaml")
    with Agent.resume(tmp_path) as second, small_run(name, **options) as whole:
        assert (second.algorithm, second.steps) == (first.algorithm, first.steps)
        np.testing.assert_equal(whole_state(second.learn(1000)), whole_state(whole.learn(2000)))
    assert read_yaml(tmp_path / "config.yaml") == config


@pytest.mark.parametrize(
    ("algorithm", "env", "options"),
    [
        (PPO, "Pendulum-v1", {"backend": "compiled"}),
        (PPO, "Pendulum-v1", {"backend": "process", "normalize": True}),
        (PPO, "Pendulum-v1", {"backend": "serial", "lstm_hidden_size": 4, "use_sde": True}),
        (PPO, Doors, {}),
        (SMALL["dqn"], Bits, {"replay": "hindsight", "learning_starts": 20}),
        (SMALL["dqn"], Film, {"replay": "prioritized", "n_steps": 2}),
        (SMALL["td3"], Target, {"action_noise": "ornstein_uhlenbeck", "train_freq": 4}),
    ],
    ids=["compiled", "workers", "carries", "masks", "hindsight", "frames", "noise"],
)
@pytest.mark.usefixtures("quick_compilation")
def test_a_stop_within_a_rollout_resumes_exactly(algorithm, env, options, tmp_path):
    assert_resumes_exactly(algorithm, env, tmp_path, **options)


class Wandering(gymnasium.Env):
    """Its episodes hang on a counter and on three kinds of generator, or on the clock."""

    observation_space = action_space = Box(-1, 1, (1,))

    def __init__(self, clock=False):
        self.system = random.SystemRandom()
        self.clock, self.level = clock, {0: (0, np.zeros(1))}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.old, self.plain = np.random.RandomState(seed), random.Random(seed)
        self.level = {0: (self.level[0][0] + 1, self.level[0][1] + 0.1)}
        return np.float32(np.sin(self.level[0][0] + self.level[0][1])), {}

    def step(self, action):
        draw = self.np_random.random() * self.old.rand() * self.plain.random()
        draw = self.system.random() if self.clock else draw
        return action * np.float32(draw), draw * self.level[0][0], draw < 0.01, False, {}

    def get_lasting_state(self):
        return self.level

    def set_lasting_state(self, level):
        self.level = level


def test_generators_and_what_an_env_declares_are_restored(tmp_path):
    assert_resumes_exactly(PPO, Wandering, tmp_path, given=Wandering, backend="serial")


@pytest.mark.parametrize(
    ("module", "env"),
    [
        ("Box2D", "LunarLander-v3"),
        ("gymnasium", "Taxi-v4"),
        ("mujoco", "Hopper-v5"),
        ("gymnasium_robotics", "FetchPush-v4"),
        ("ale_py", "ALE/Breakout-v5"),
    ],
)
def test_real_envs_go_on_as_they_would_have(module, env, tmp_path):
    """One rollout is longer than the run, so nothing is compiled."""
    pytest.importorskip(module)

    def next_steps(agent):
        seen = []
        agent.learn(callbacks=[EveryStep(seen.append), stop_at(720)])
        return [(step.next_observations, step.rewards, step.terminated) for step in seen]

    algorithm = canter.PPO(n_steps=999, net_arch=[2], encoder="flatten")
    config = EnvConfig(env, resize=(8, 8) if module == "ale_py" else None)
    with Agent(algorithm, config, seed=0, steps=999, eval_freq=0) as agent:
        agent.learn(callbacks=stop_at(615)).save(tmp_path)
        with Agent.resume(tmp_path) as resumed:
            assert resumed.steps == 615
            np.testing.assert_equal(next_steps(resumed), next_steps(agent))


@pytest.mark.parametrize(
    "make",
    [
        lambda: EnvConfig(Wandering, kwargs={"clock": True}),
        lambda: gymnasium.vector.SyncVectorEnv([Wandering] * 2),
        lambda: EnvConfig(Constant, kwargs={"length": 10**9}),
    ],
    ids=["unrepeatable", "foreign", "endless"],
)
def test_where_envs_cannot_be_restored_episodes_restart_and_the_run_says_so(
    make, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(journal, "MAX_STEPS", 64)
    with Agent(PPO, make(), n_envs=2, seed=0, eval_freq=0) as agent:
        agent.learn(320).save(tmp_path)
        assert len(agent._run.collector._journal.actions()) <= 64
    with Agent.resume(tmp_path, make()) as resumed:
        assert "their episodes restart" in caplog.text
        np.testing.assert_equal(resumed.policy.weights, agent.policy.weights)
        assert resumed.learn(64).steps == 384


def test_after_an_env_fails_the_training_so_far_is_kept(tmp_path):
    class Breaking(Constant):
        steps = 0

        def step(self, action):
            self.steps += 1
            return Faulty("raise").step(action) if self.steps > 70 else super().step(action)

    options = {"n_envs": 2, "backend": "serial", "eval_freq": 0}
    with Agent(PPO, Breaking, run_dir=tmp_path, **options) as agent:
        with pytest.raises(canter.EnvError):
            agent.learn(1000)
    with pytest.raises(ConfigError, match=r"config.yaml: the env was given a Python object"):
        Agent.resume(tmp_path)
    with Agent.resume(tmp_path, Constant) as resumed:
        assert resumed.steps == 128
        np.testing.assert_equal(resumed.policy.weights, agent.policy.weights)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with small_run("sac", tmp_path_factory.mktemp("run"), checkpoint_freq=500) as agent:
        return agent.learn().run_dir


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_the_last_few_are_kept_and_an_older_one_leads_to_the_same_files(run, finished):
    kept = checkpoints(run)
    assert [path.stem for path in kept] == ["state-1000", "state-1500", "state-2000"]
    kept[2].unlink(), kept[1].unlink()
    with (run / "progress.jsonl").open("a") as log:
        log.write('{"cut sho')
    with Agent.resume(run) as agent:
        assert agent.steps == 1000
        agent.learn()
    np.testing.assert_equal(contents(run), contents(finished))


@pytest.mark.parametrize("where", [0.001, 0.5, 0.999])
@pytest.mark.parametrize("damage", ["cut", "changed"])
def test_a_damaged_checkpoint_is_named_and_nothing_is_lost(run, where, damage):
    data = bytearray(checkpoints(run)[-1].read_bytes())
    at = int(len(data) * where)
    data[at : at + 1 if damage == "changed" else None] = [data[at] ^ 1]
    checkpoints(run)[-1].write_bytes(data)
    before = {path: path.read_bytes() for path in run.rglob("*.*")}
    with pytest.raises(CheckpointError, match=r"state-2000.safetensors is damaged"):
        Agent.resume(run)
    assert {path: path.read_bytes() for path in run.rglob("*.*")} == before


def test_a_run_without_checkpoints_is_not_started_over(run):
    shutil.rmtree(run / "checkpoint")
    with pytest.raises(CheckpointError, match="no checkpoint to resume from"):
        Agent.resume(run)


@pytest.mark.parametrize(
    "change",
    [{"n_envs": 1}, {"seed": 1}, {"train_freq": 2}, {"activation_fn": "tanh"}, {"backend": "auto"}],
    ids=str,
)
def test_what_would_corrupt_the_run_cannot_change(run, change):
    with pytest.raises(CheckpointError, match=f"{next(iter(change))} cannot change"):
        Agent.resume(run, **change)


def test_a_branch_may_change_numbers_and_leaves_the_original_alone(run, finished, tmp_path):
    with Agent.resume(run, run_dir=tmp_path / "branch", tau=0.5, steps=2100) as agent:
        assert (agent.learn().steps, agent.algorithm.tau) == (2100, 0.5)
    assert [row["time/total_timesteps"] for row in contents(agent.run_dir)["json"]] == [2100]
    np.testing.assert_equal(contents(run), contents(finished))


def test_a_full_disk_leaves_the_last_checkpoint_whole(run, monkeypatch):
    def full(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in (run / "checkpoint").iterdir()}
    monkeypatch.setattr("safetensors.numpy.save_file", full)
    with Agent.resume(run, eval_freq=0) as agent, pytest.raises(OSError, match="No space"):
        agent.learn(2)
    assert {path: path.read_bytes() for path in (run / "checkpoint").iterdir()} == before


def test_diverged_weights_replace_no_checkpoint(run):
    with Agent.resume(run, learning_rate=1e30, checkpoint_freq=2, keep_checkpoints=1) as agent:
        with pytest.raises(canter.DivergedError):
            agent.learn(100)
        with pytest.raises(canter.DivergedError):
            agent.save(run.with_name("copy"))
    with Agent.resume(run) as agent:
        assert all(np.isfinite(leaf).all() for leaf in whole_state(agent)[:3])


def test_save_overwrites_only_what_this_agent_saved(run, tmp_path):
    with small_run("ppo") as agent, small_run("ppo") as other:
        for _ in range(2):
            agent.learn(64).save(tmp_path / "mine")
        for refused in (lambda: agent.save(run), lambda: other.save(tmp_path / "mine")):
            with pytest.raises(ConfigError, match="in use"):
                refused()
        with Agent.resume(tmp_path / "mine") as resumed:
            assert resumed.learn(64).steps == 192
        with pytest.raises(ConfigError, match="in use"):
            agent.save(tmp_path / "mine")


def test_short_calls_leave_their_checkpoint_to_close(tmp_path):
    with small_run("ppo", tmp_path, eval_freq=0, keep_checkpoints=99) as agent:
        for _ in range(30):
            agent.learn(64)
    assert checkpoints(tmp_path)[-1].stem == "state-1920"
    assert len(checkpoints(tmp_path)) < 30


def test_large_replay_is_saved_as_far_as_it_is_filled_and_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_file, "_CHUNK_BYTES", 2**11)
    assert_resumes_exactly(
        SMALL["sac"], "Pendulum-v1", tmp_path / "small", 800, 900, backend="serial"
    )
    monkeypatch.undo()
    with Agent(dataclasses.replace(SMALL["sac"], buffer_size=10**6), Target) as agent:
        agent.save(tmp_path / "large")
    assert checkpoints(tmp_path / "large")[0].stat().st_size < 100_000


def test_the_evaluation_env_is_part_of_the_run(tmp_path):
    harder = EnvConfig("Pendulum-v1", max_episode_steps=7)
    small_run("ppo", tmp_path, eval_env=harder).close()
    with Agent.resume(tmp_path) as agent:
        agent.learn(64)
    assert np.load(tmp_path / "evaluations.npz")["ep_lengths"].tolist() == [[7]]


@pytest.mark.parametrize("name", sorted(p.name for p in ROOT.glob("tests/data/checkpoint_1/*")))
def test_checkpoints_of_format_1_still_resume(name, caplog):
    folder = ROOT / "tests/data/checkpoint_1" / name
    with Agent.resume(folder, run_dir=None) as agent:
        saved = canter.load_policy(folder / "policy.safetensors")
        np.testing.assert_equal(agent.policy.weights, saved.weights)
        assert agent.steps == saved.origin["steps"] > 0
    assert "could not be brought back" not in caplog.text


def test_the_versions_that_began_a_run_stay_on_record(run):
    began = read_yaml(run / "config.yaml") | {"versions": {"git": "abc"}}
    write_yaml(run / "config.yaml", began)
    for _ in range(2):
        with Agent.resume(run, eval_freq=0) as agent:
            agent.learn(2)
    versions = read_yaml(run / "config.yaml")["versions"]
    assert (versions["canter"], versions["before"]) == (canter.__version__, {"git": "abc"})


def test_an_agent_that_is_dropped_frees_its_folder(tmp_path):
    small_run("ppo", tmp_path).learn(64)
    with Agent.resume(tmp_path) as agent:
        assert agent.steps == 64


def test_the_users_own_logs_in_the_folder_are_left_alone(tmp_path):
    with small_run("ppo", tmp_path) as agent:
        (tmp_path / "events.out.tfevents.1.mine").write_text("mine")
        canter.make_vec(Target, monitor_dir=tmp_path).close()
        agent.learn(64)
    (tmp_path / "events.out.tfevents.1.mine").write_text("mine, and more")
    with Agent.resume(tmp_path) as agent:
        agent.learn(64)
    assert (tmp_path / "events.out.tfevents.1.mine").read_text() == "mine, and more"
    assert "Target" in (tmp_path / "1.monitor.csv").read_text()
