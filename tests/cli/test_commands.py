import json
import os
import pty
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from canter import load_policy
from canter.storage.yaml_files import read_yaml
from tests.probes import ROOT, run_python

OWN_ENV = """
import gymnasium, numpy as np
print("imported")

class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, broken=False):
        self.broken = broken

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action) / (not self.broken), True, False, {}
"""


def canter(folder, command, check=True):
    return run_python("-P", "-m", "canter", *command.split(), cwd=folder, check=check)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    return folder, canter(folder, "train ppo CartPole-v1 --seed 0")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "walk.py").write_text(OWN_ENV)
    return tmp_path


def test_the_main_job_shows_progress_solves_the_task_and_leaves_a_folder(trained):
    folder, done = trained
    assert "compiled copy of CartPole-v1" in done.stderr
    assert done.stdout.count("steps/s") == done.stdout.count(" left\n") == 12
    assert "\x1b" not in done.stdout
    names = {
        path.name.split(".tfevents")[0] for path in (folder / "runs/ppo/CartPole-v1_1").iterdir()
    }
    assert names == {
        *("config.yaml", "policy.safetensors", "best.safetensors", "checkpoint", "progress.csv"),
        *("0.monitor.csv", "evaluations.npz", "events.out", "progress.jsonl", ".lock"),
    }
    result = json.loads(
        canter(folder, "eval runs/ppo/CartPole-v1_1 --episodes 1e2 --seed 1 --json").stdout
    )
    assert result["mean"] == np.mean(result["returns"]) >= 475
    assert (len(result["returns"]), result["std"]) == (100, np.std(result["returns"]))


def test_a_saved_config_repeats_the_run_in_a_new_folder(trained):
    folder, _ = trained
    canter(folder, "train ppo CartPole-v1 --config runs/ppo/CartPole-v1_1/config.yaml")
    first, second = folder / "runs/ppo/CartPole-v1_1", folder / "runs/ppo/CartPole-v1_2"
    assert read_yaml(first / "config.yaml") == read_yaml(second / "config.yaml")
    np.testing.assert_equal(
        *(load_policy(run / "policy.safetensors").weights for run in (first, second))
    )


def test_seeds_stop_and_resume_together_and_give_an_interval(project):
    stopping = "\n        if os.path.exists('group/seed_4/.lock'): open('group/seed_4/stop', 'w')"
    env = OWN_ENV.replace("super().reset(seed=seed)", f"super().reset(seed=seed){stopping}")
    (project / "walk.py").write_text(f"import os{env}")
    command = "train ppo walk:Walk --steps 3e3 --seed 3 --seeds 3 --set n_steps=16 --out group"
    assert "To go on: canter resume group" in canter(project, command).stdout
    assert not (project / "group/seed_5/policy.safetensors").exists()
    (project / "walk.py").write_text(OWN_ENV)
    (project / "group/seed_4/stop").unlink(missing_ok=True)
    output = canter(project, "resume group").stdout
    assert "seed_3 is complete" in output
    assert "over 3 seeds: mean 1.00, 95% interval 1.00 to 1.00" in output
    policies = [load_policy(project / f"group/seed_{seed}/policy.safetensors") for seed in (4, 5)]
    assert [policy.origin["steps"] for policy in policies] == [3072, 3072]
    assert (policies[0].weights["actor.0.weight"] != policies[1].weights["actor.0.weight"]).all()


def test_a_config_of_format_1_still_trains(tmp_path):
    old = ROOT / "tests/data/format_1/config.yaml"
    canter(tmp_path, f"train ppo CartPole-v1 --config {old} --steps 256 --out run")
    saved, expected = read_yaml(tmp_path / "run/config.yaml"), read_yaml(old) | {"steps": 256}
    del expected["versions"]
    assert {name: saved[name] for name in expected} == expected


def test_settings_come_from_the_preset_then_the_file_then_set(project):
    (project / "mine.yaml").write_text("gamma: 0.5\nn_epochs: 2\nenv:\n  kwargs: {broken: no}\n")
    command = "train ppo walk:Walk --steps 4e3 --config mine.yaml --set n_epochs=3"
    canter(project, f"{command} --set env.frame_stack=2 --out run")
    config = read_yaml(project / "run/config.yaml")
    assert (config["n_envs"], config["gamma"], config["n_epochs"], config["steps"]) == (
        16,
        0.5,
        3,
        4000,
    )
    assert (config["env"]["kwargs"], config["env"]["frame_stack"]) == ({"broken": False}, 2)

    done = canter(project, "eval run --best --json")
    assert "Importing walk" in done.stderr
    assert json.loads(done.stdout)["mean"] == 1

    shutil.copy(project / "run/policy.safetensors", project)
    refused = canter(project, "eval policy.safetensors", check=False)
    assert "a policy file imports nothing" in refused.stderr
    assert "imported" not in refused.stdout + refused.stderr
    assert "1.00 ± 0.00" in canter(project, "eval policy.safetensors --env walk:Walk").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train ppo CartPol-v1", "unknown env 'CartPol-v1'. Did you mean 'CartPole-v1'?"),
        ("train pppo CartPole-v1", "unknown algorithm 'pppo'. Did you mean 'ppo'?"),
        (
            "train ppo CartPole-v1 --config typo.yaml",
            "typo.yaml: unknown setting 'learing_rate' for ppo.",
        ),
        ("train ppo CartPole-v1 --config missing.yaml", "missing.yaml: No such file"),
        ("train sac Pendulum-v1 --config ppo.yaml", "holds settings for ppo"),
        ("train ppo CartPole-v1 --set gamma=2", "--set: gamma cannot be 2"),
        ("train ppo CartPole-v1 --set gamma", "--set takes KEY=VALUE"),
        ("train ppo CartPole-v1 --steps many", "steps cannot be 'many'"),
        ("train ppo CartPole-v1 --step 5", "No such option"),
        ("train sac CartPole-v1", "SAC needs continuous actions, but CartPole-v1 has Discrete(2)."),
        ("train ppo CartPole-v1 --out .", "is in use"),
        ("train ppo [red]x", "unknown env '[red]x'"),
        ("eval typo.yaml", "typo.yaml is damaged or not a policy file"),
        ("eval .", "cannot open the policy"),
        ("resume .", "is not a run folder"),
        ("plot .", "holds no run"),
        ("plot . --out typo.yaml", "must end in .png"),
        ("play . --video typo.yaml", "typo.yaml exists"),
        ("export . typo.yaml", "must end in .onnx"),
        ("check Nothing-v0", "unknown env"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(tmp_path, command, message):
    files = {"typo.yaml": "learing_rate: 1e-3\n", "ppo.yaml": "algorithm: ppo\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = canter(tmp_path, command, check=False)
    [line] = done.stderr.splitlines()
    assert message in line
    assert done.returncode == 2
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_an_error_in_the_env_shows_the_users_traceback(project):
    done = canter(project, "train ppo walk:Walk --set env.kwargs.broken=true", check=False)
    assert done.returncode == 1
    assert 'walk.py", line 17, in step' in done.stderr
    assert "ZeroDivisionError" in done.stderr
    assert "src/canter" not in done.stderr


def test_on_a_terminal_there_is_a_bar_and_ctrl_c_keeps_the_policy(tmp_path):
    screen, terminal = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "canter",
        "train",
        "ppo",
        "CartPole-v1",
        "--steps",
        "1e9",
        "--out",
        "run",
    ]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=terminal, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        while b" left" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        while b"The run so far" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert process.returncode == 130
    assert "━" in shown.decode()
    assert load_policy(tmp_path / "run/policy.safetensors").origin["steps"] > 0


def test_check_reports_spaces_speeds_and_advice(project):
    output = canter(project, "check Pendulum-v1").stdout
    for text in (
        "no problems",
        "Box(-2.0, 2.0, (1,), float32)",
        "200 steps",
        "serial",
        "process",
        "compiled",
        "Use --n-envs",
    ):
        assert text in output
    failed = canter(project, "check walk:Walk --set env.kwargs.broken=true", check=False)
    assert failed.returncode == 1
    assert "ZeroDivisionError" in failed.stdout
