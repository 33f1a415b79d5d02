import csv

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import canter
from canter.storage.yaml_files import read_yaml
from tests.algorithms.small import SMALL
from tests.probes import Target

ENV = canter.EnvConfig(Target, kwargs={"centre": 1000.0}, reward_scale=3)


@pytest.fixture(scope="module", params=["ppo", "td3", "sac"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    options = {"normalize": True, "eval_freq": 300, "log_freq": 500, "eval_episodes": 4}
    with canter.Agent(
        SMALL[request.param], ENV, n_envs=2, seed=5, run_dir=folder, **options
    ) as agent:
        agent.learn(1024)
    return folder


def test_each_checkpoint_scores_what_it_scored_in_training(folder):
    history = np.load(folder / "evaluations.npz")
    assert history["timesteps"].tolist() in ([320, 640, 960, 1024], [300, 600, 900, 1024])
    assert (
        history["results"].shape
        == history["ep_lengths"].shape
        == history["successes"].shape
        == (4, 4)
    )
    means = set()
    for steps, returns in zip(history["timesteps"], history["results"], strict=True):
        policy = canter.load_policy(folder / "checkpoint" / f"{steps}.safetensors")
        assert canter.evaluate(policy, ENV, 4, seed=5).returns == pytest.approx(returns, abs=1e-6)
        means.add(policy.weights["normalizer.0.mean"].item())
    assert len(means) == 4
    best = history["timesteps"][history["results"].mean(axis=1).argmax()]
    assert canter.load_policy(folder / "best.safetensors").origin["steps"] == best
    assert canter.load_policy(folder / "policy.safetensors").origin["steps"] == 1024


def test_the_monitor_holds_the_training_episodes_alone_with_raw_returns(folder):
    [monitor] = folder.glob("*.monitor.csv")
    returns = [float(row["r"]) for row in csv.DictReader(monitor.read_text().splitlines()[1:])]
    assert len(returns) == 1024
    assert -1.7 <= min(returns) < max(returns) <= 0


def test_tensorboard_reads_what_progress_csv_holds(folder):
    with (folder / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    steps = [int(row["time/total_timesteps"]) for row in rows]
    assert steps in ([320, 512, 640, 960, 1024], [300, 500, 600, 900, 1000, 1024])
    events = EventAccumulator(str(folder)).Reload()
    for key in (
        "rollout/ep_rew_mean",
        "rollout/success_rate",
        "eval/mean_reward",
        "train/learning_rate",
    ):
        expected = {
            step: float(row[key]) for step, row in zip(steps, rows, strict=True) if row[key]
        }
        assert len(expected) >= 4
        assert {event.step: event.value for event in events.Scalars(key)} == pytest.approx(expected)


def test_the_config_holds_every_setting(folder):
    config = read_yaml(folder / "config.yaml")
    algorithm = SMALL[config["algorithm"]]
    assert type(algorithm)(**{name: config[name] for name in algorithm.names()}) == algorithm
    assert (config["format"], config["steps"], config["seed"]) == (1, 1024, 5)
    assert config["env"]["id"] == "tests.probes:Target"
    assert config["versions"]["canter"] == canter.__version__


def test_a_used_folder_is_refused(folder):
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    with pytest.raises(canter.ConfigError, match="in use"):
        canter.Agent("ppo", ENV, run_dir=folder)
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before
