"""What a file may name. Whatever must not run would leave a file named `marker`."""

import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import canter
from canter import Agent, ConfigError, EnvConfig
from canter.cli.main import app
from canter.cli.settings import env_config, read_layers, read_run
from canter.search import Search
from canter.storage.yaml_files import read_yaml, write_yaml
from tests.probes import ROOT, run_python

MINE = """
import functools, os
from subprocess import run
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
from my_tools import borrowed

class Pole(CartPoleEnv):
    @staticmethod
    def wrap(env): return env

class Other:
    def __init__(self, *args, **kwargs): open("marker", "w")

def make(): return gymnasium.make("CartPole-v1")
def wrap(env): return env
def touch(): open("marker", "w")
short = functools.partial(Pole, sutton_barto_reward=True)
shell = functools.partial(run, ["touch", "marker"])
gymnasium.register("MyPole-v0", Pole)
"""
TOUCH = 'open("marker", "w")\n'
COMMAND = {"id": "subprocess:run", "kwargs": {"args": ["touch", "marker"]}}
SMALL = {"n_envs": 1, "n_steps": 8, "batch_size": 8, "n_epochs": 1, "backend": "serial", "seed": 0}


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {
        "my_poles.py": MINE,
        "my_tools.py": f"def borrowed(env):\n    {TOUCH}",
        "my_script.py": f"import csv\n{TOUCH}",
        "my_package/__init__.py": "from my_package.inner import wrap",
        "my_package/inner.py": "def wrap(env): return env",
        "my_package/__main__.py": TOUCH,
        "site-packages/installed.py": f"{MINE}\ndef unwrapped(env): return env".replace("MyP", "P"),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    yield tmp_path
    for name in [x for x in sys.modules if x.startswith(("my_", "installed", "got"))]:
        del sys.modules[name]
    for name in ("MyPole-v0", "Pole-v0"):
        sys.modules["gymnasium"].registry.pop(name, None)
    assert not (tmp_path / "marker").exists()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    with Agent("ppo", "CartPole-v1", run_dir=folder, steps=8, eval_freq=0, **SMALL) as agent:
        agent.learn()
    return folder


@pytest.fixture
def got(project, trained):
    return Path(shutil.copytree(trained, "got"))


def edit(path, **changes):
    config = read_yaml(path)
    write_yaml(path, config | {"env": config["env"] | changes.pop("env", {})} | changes)


def command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def read(settings, *assignments, trust=False):
    write_yaml(Path("a.yaml"), settings)
    layers = list(read_layers(Path("a.yaml"), assignments, trust=trust))
    read_run(canter.PPO, "CartPole-v1", layers, {})
    return env_config(layers, None if "id" in settings.get("env", {}) else "CartPole-v1")


def constraint(token):
    return {"wrappers": [{"canter.tasks:Constraint": {"forbidden": [[0]], "token": token}}]}


def tasks(task):
    return {"id": "canter.tasks:MultiTask", "kwargs": {"tasks": {"a": task}}}


@pytest.mark.parametrize(
    "env",
    [
        *({"id": f"my_poles:{name}"} for name in ("Pole", "make", "short", "MyPole-v0")),
        *({"id": name} for name in ("installed:Pole", "installed:Pole-v0")),
        {"id": "canter.tasks.office:make_office"},
        {"initializer": "my_poles:make"},
        {"wrappers": ["my_poles:wrap", "my_poles.wrap", "my_poles:Pole.wrap", "my_package:wrap"]},
        {
            "wrappers": [
                "gymnasium.wrappers:ClipReward",
                "canter.sb3.zoo_wrappers:TimeFeatureWrapper",
            ]
        },
        constraint("my_poles:wrap"),
        tasks({"id": "installed:Pole", "wrappers": [{"gymnasium.wrappers:ClipReward": {}}]}),
        {"kwargs": {"a": ["my_script.csv", "random.json", "wave.txt", "time:10", "http://a.b:1"]}},
        {"kwargs": {"reward": "my_poles:Other", "split": "my_script:0.8", "b": "my_package.v2:a"}},
    ],
)
def test_a_config_names_ids_classes_of_the_kind_and_own_functions(project, env):
    assert read({"env": env}).changes == env.keys() - {"id"}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(
            (name, settings)
            for name in ("os:system", "my_poles:run", "my_poles:borrowed", "my_poles:shell")
            for settings in (
                {"env": {"id": name}},
                {"eval_env": name},
                {"env": {"initializer": name}},
                {"env": {"wrappers": [name]}},
                {"env": constraint(name)},
                {"env": tasks(name)},
                {"env": tasks({"id": "CartPole-v1", "wrappers": [{name: {"a": 1}}]})},
                {"encoder": name},
                {"network": name},
            )
        ),
        *(
            (name, {"env": env})
            for name in (
                *("my_poles:os.system", "my_poles:gymnasium.make", "my_poles:make.__call__"),
                *(
                    "installed:unwrapped",
                    "gymnasium.make",
                    "canter.storage.atomic:write_atomically",
                ),
                *("os.system", "pty.spawn", "builtins:exec", "my_package.__main__:main"),
            )
            for env in ({"wrappers": [name]}, constraint(name))
        ),
        ("os:system\\\\n", {"env": constraint("os:system\n")}),
        ("my_poles.os:system", {"env": constraint("my_poles.os:system")}),
        ("my_poles:Other", {"env": {"id": "my_poles:Other"}}),
        ("my_poles:Pole", {"env": {"wrappers": ["my_poles:Pole"]}}),
        ("my_poles:Pole", {"env": {"initializer": "my_poles:Pole"}}),
        ("my_poles:Pole", {"encoder": "my_poles:Pole"}),
        ("this:CartPole-v1", {"env": {"id": "this:CartPole-v1"}}),
    ],
)
def test_anything_else_is_refused_with_its_name_and_the_way_on(project, name, settings):
    with pytest.raises(ConfigError, match=rf"^a.yaml names '{name}', which .* pass --trust"):
        read(settings)
    read(settings, trust=True)


def test_the_command_line_may_name_anything_and_replace_what_a_file_names(project):
    named = "env.wrappers=[installed:unwrapped]"
    assert read({"env": {"wrappers": ["os:system"]}}, named).modules == ["installed"]
    with pytest.raises(ConfigError, match="installed:touch"):
        read({"env": {"initializer": "installed:touch"}}, named)


OPENING = "eval got", "play got --video a.gif", "resume got --steps 16"
READING = "train ppo", "tune ppo", "check"


@pytest.mark.parametrize(
    "line", [*OPENING, *(f"{x} CartPole-v1 --config got/config.yaml" for x in READING)]
)
@pytest.mark.parametrize("name", ["installed:touch", "got.extra:prepare"])
def test_no_command_runs_what_a_folder_names_or_brings(got, line, name):
    (got / "extra.py").write_text(f"{TOUCH}def prepare(): pass")
    edit(got / "config.yaml", env={"initializer": name})
    with pytest.raises(ConfigError, match=f"config.yaml names '{name}'"):
        command(line)


def test_an_own_run_needs_no_flag_and_another_opens_with_trust(got):
    edit(got / "config.yaml", env={"id": "my_poles:make", "wrappers": ["my_poles:wrap"]})
    assert "my_poles:make: " in command("eval got --episodes 1").stdout
    edit(got / "config.yaml", env={"wrappers": ["installed:unwrapped"]})
    with pytest.raises(ConfigError, match="trust=True"):
        Agent.resume(got)
    Agent.resume(got, trust=True).close()
    Agent.resume(got, EnvConfig("CartPole-v1", wrappers=["installed:unwrapped"])).close()
    assert "my_poles:make: " in command("eval got --episodes 1 --trust").stdout
    assert "is complete" in command("resume got --trust").stdout


def test_code_beside_the_seeds_of_a_folder_is_not_the_users(project, trained):
    shutil.copytree(trained, "got/seed_0")
    Path("got/extra.py").write_text(f"{TOUCH}def prepare(): pass")
    edit(Path("got/seed_0/config.yaml"), env={"initializer": "got.extra:prepare"})
    with pytest.raises(ConfigError, match="came with the run folder"):
        command("resume got")


def test_inside_a_run_folder_its_code_is_imported_only_on_request(got):
    def inside(line):
        return run_python("-P", "-m", "canter", *line.split(), cwd=got, check=False)

    (got / "extra.py").write_text(f"{TOUCH}from gymnasium.envs.classic_control import CartPoleEnv")
    (got / "extra-1.dist-info").mkdir()
    (got / "extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    (got / "extra-1.dist-info/entry_points.txt").write_text("[canter.envs]\nextra = extra\n")
    edit(got / "config.yaml", env={"id": "extra/Pole-v0"})
    assert "unknown env" in inside("eval .").stderr
    edit(got / "config.yaml", env={"id": "extra:CartPoleEnv"})
    assert "came with the run folder" in inside("eval .").stderr
    assert not (got / "marker").exists()
    assert inside("eval . --episodes 1 --env extra:CartPoleEnv").returncode == 0


@pytest.mark.parametrize("flags", ["", "--env my_poles:Pole", "--env my_poles:Pole --trust"])
@pytest.mark.parametrize(
    "env",
    [
        {"initializer": "my_poles:touch"},
        {"wrappers": ["gymnasium.wrappers:ClipAction"]},
        {"kwargs": {"tasks": {"a": COMMAND}}},
    ],
)
def test_a_policy_file_names_nothing(got, env, flags):
    policy = canter.load_policy(got / "policy.safetensors")
    policy.origin["env"] |= env
    policy.save("alone.safetensors")
    with pytest.raises(ConfigError, match="a policy file imports nothing"):
        command(f"eval alone.safetensors {flags}")
    assert (
        command(f"eval alone.safetensors {flags} --set env.{next(iter(env))}=null").exit_code == 0
    )


@pytest.mark.parametrize("change", [{"env": COMMAND}, {"genome": "my_poles:Other"}])
def test_a_search_is_held_to_the_same_rule(project, change):
    Path("got").mkdir()
    write_yaml(
        Path("got/config.yaml"), {"algorithm": "neat", "budget": 4, "env": "CartPole-v1"} | change
    )
    with pytest.raises(ConfigError, match="pass --trust"):
        Search.resume("got")
    with pytest.raises(ConfigError, match="pass --trust"):
        command("resume got")
    write_yaml(Path("a.yaml"), {"genome": "my_poles:Other"})
    with pytest.raises(ConfigError, match="neither a genome class"):
        command("search neat CartPole-v1 --config a.yaml")


@pytest.mark.parametrize(
    "space",
    [
        {"env.wrappers": [[], ["my_poles:borrowed"]]},
        {"env": {"wrappers": {"my_poles:borrowed": {"a": [1, 2]}}}},
        {"encoder": ["auto", "my_poles:borrowed"]},
    ],
)
def test_a_search_space_in_a_file_is_held_to_the_same_rule(project, space):
    write_yaml(Path("space.yaml"), space)
    with pytest.raises(ConfigError, match=r"space\.yaml names 'my_poles:borrowed'"):
        canter.tune("ppo", "CartPole-v1", space="space.yaml", steps=8, **SMALL)
    with pytest.raises(ConfigError, match=r"space\.yaml names 'my_poles:borrowed'"):
        command("tune ppo CartPole-v1 --space space.yaml")


def test_the_stored_trials_of_a_study_are_held_to_the_same_rule(project):
    space = {"defaults": False, "env.initializer": ["installed:make"]}
    options = {"trials": 1, "seeds": 1, "jobs": 1, "evaluations": 1, "finalists": 0, "steps": 8}
    for _ in range(2):
        canter.tune("ppo", "CartPole-v1", space=space, out="got", **options, **SMALL)
    log, key = Path("got/study.log"), '"changes":{"env.initializer":"installed:'
    log.write_text(log.read_text().replace(f"{key}make", f"{key}touch"))
    with pytest.raises(ConfigError, match="names 'installed:touch'"):
        canter.tune(
            "ppo", "CartPole-v1", space=space, out="got", **options | {"finalists": 1}, **SMALL
        )


@pytest.mark.parametrize(
    "entry",
    [
        {"env_wrapper": "my_poles.borrowed"},
        {"callback": [{"subprocess.run": COMMAND["kwargs"]}]},
        {"callback": [{"stable_baselines3.EvalCallback": {"eval_env": "installed:touch"}}]},
        {"policy_kwargs": "dict(encoder=my_poles.borrowed)"},
    ],
)
def test_the_zoos_files_are_held_to_the_same_rule(project, entry):
    saved = Path("logs/ppo/CartPole-v1_1/CartPole-v1")
    saved.mkdir(parents=True)
    saved.with_suffix(".zip").touch()
    write_yaml(saved / "config.yml", {"policy": "MlpPolicy", "n_timesteps": 8} | entry)
    for line in (
        f"zoo train -conf {saved}/config.yml",
        "zoo enjoy -f logs --no-render",
        f"train ppo CartPole-v1 --config {saved}/config.yml",
    ):
        with pytest.raises(ConfigError, match=r"config\.yml names .* pass --trust"):
            command(line)


def test_only_a_callback_of_sb3_stands_in_for_one(project):
    callback = {"stable_baselines3.set_random_seed": {"seed": 0}}
    write_yaml(Path("a.yml"), {"policy": "MlpPolicy", "n_timesteps": 8, "callback": [callback]})
    with pytest.raises(ConfigError, match="nothing in place of"):
        command("zoo train -conf a.yml --vec-env dummy")


def test_a_released_config_with_own_code_tuples_and_paths_opens_whole(tmp_path):
    old = ROOT / "tests/data/config_1"
    with Agent.resume(old, run_dir=tmp_path / "run") as agent:
        assert agent.env.kwargs == {
            "ends": (-3, 3),
            "plan": Path("maps/a.txt"),
            "table": "train.csv",
        }
        assert agent.learn().steps == 64
    saved, expected = read_yaml(tmp_path / "run/config.yaml"), read_yaml(old / "config.yaml")
    del expected["versions"]
    assert {name: saved[name] for name in expected} == expected
    assert "Corridor: " in command(f"eval {tmp_path / 'run'} --episodes 1").stdout
