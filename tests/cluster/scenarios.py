"""Tests on a real cluster. `test_isolated.py` runs them, in order: the last kills a node.

The nodes start in a folder of their own, so they cannot import the tests or the user's modules.
"""

import os
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

import canter
from canter import EnvConfig
from canter.runs import checkpoints
from tests.algorithms.small import SMALL
from tests.cli.test_commands import OWN_ENV
from tests.cli.test_commands import canter as command
from tests.probes import ROOT, Faulty, Paying, Sampled, every_action, every_observation, run_python


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]
    assert (Path.home() / "ray_bootstrap_config.yaml").exists()
    os.chdir(tmp_path_factory.mktemp("node"))
    quickly = {"health_check_period_ms": 500, "health_check_failure_threshold": 4}
    node = {"num_cpus": 1, "object_store_memory": 10**8}
    made = Cluster(
        True, head_node_args=node | {"include_dashboard": False, "_system_config": quickly}
    )
    made.second = made.add_node(**node)
    yield made
    ray.shutdown()
    made.shutdown()


def test_the_ray_backend_steps_as_the_serial_one_does(cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    env = EnvConfig(
        Sampled, kwargs={"observation_space": every_observation(), "action_space": every_action()}
    )
    with canter.make_vec(env, 5, seed=0, backend="ray") as there:
        with canter.make_vec(env, 5, seed=0, backend="serial") as here:
            np.testing.assert_equal(there.reset(), here.reset())
            for action in (here.action_space.sample() for _ in range(30)):
                mine, theirs = here.step(action), there.step(action)
                for result in (mine, theirs):
                    result[4]["final_obs"] = list(result[4].get("final_obs", []))
                np.testing.assert_equal(theirs, mine)
        assert len(there._remotes) == 2
    with canter.make_vec(EnvConfig(Faulty, kwargs={"fault": "kill"}), 1, backend="ray") as envs:
        envs.reset()
        with pytest.raises(canter.EnvError, match="envs 0 to 0 died"):
            for _ in range(3):
                envs.step(np.zeros((1, 1)))


def test_an_agent_learns_the_same_on_it(cluster):
    def weights(backend):
        options = {"n_envs": 2, "seed": 0, "eval_freq": 64, "eval_episodes": 1}
        with canter.Agent(SMALL["ppo"], "Pendulum-v1", backend=backend, **options) as agent:
            return agent.learn(64).policy.weights

    np.testing.assert_equal(weights("ray"), weights("serial"))


def test_seeds_train_on_the_cluster_and_their_folders_come_back(cluster, tmp_path):
    (tmp_path / "walk.py").write_text(OWN_ENV)
    line = f"train ppo walk:Walk --steps 3e3 --seeds 2 --set n_steps=16 --ray {cluster.address}"
    assert "over 2 seeds: mean 1.00" in command(tmp_path, f"{line} --out group").stdout
    assert checkpoints(tmp_path / "group/seed_1")[-1].stem == "state-3072"


def test_the_ray_tune_example(cluster, tmp_path):
    done = run_python(ROOT / "examples/ray_tune.py", cluster.address, tmp_path, cwd=tmp_path)
    assert "best: {'learning_rate': 0.005}" in done.stdout


def test_a_lost_node_costs_only_its_running_trial(cluster):
    def kill_a_node(trial):
        both_work = trial.number > len(ended) or len(ended) == 40
        ended.append(trial)
        if both_work and cluster.second:
            cluster.remove_node(cluster.second, allow_graceful=False)
            cluster.second = None

    ended, space = [], {"defaults": False, "env.kwargs.pay": {"low": 0.0, "high": 1.0}}
    options = {"n_envs": 2, "steps": 2048, "seeds": 2, "trials": 45, "pruner": "none"}
    result = canter.tune(
        SMALL["ppo"], Paying, space=space, ray=cluster.address, on_trial=kill_a_node, **options
    )
    complete = [trial for trial in result.trials if trial.outcome == "complete"]
    [lost] = [trial for trial in result.trials if trial.outcome == "failed"]
    assert len(complete) == 45
    assert lost.changes in [trial.changes for trial in complete]
    assert result.score == pytest.approx(max(trial.changes["env.kwargs.pay"] for trial in complete))
