import sys

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.zoo_entries import FILES, load
from canter import ConfigError, Linear
from canter.cli import zoo
from canter.cli.settings import read_layers
from canter.envs.vector.make import make_vec
from canter.sb3 import expressions, zoo_config, zoo_wrappers
from tests.cli.test_commands import canter

SETTINGS = """
default: {n_timesteps: 64, policy: MlpPolicy, gamma: 0.5}
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper: {terminal_on_life_loss: False}
  frame_stack: 4
  policy: 'CnnPolicy'
  n_timesteps: !!float 1e7
CartPole-v1: &small
  n_timesteps: !!float 1.28e2
  policy: 'MlpPolicy'
  n_envs: 2
  n_steps: 16
  n_epochs: 1
  learning_rate: lin_1e-3
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  policy_kwargs: "dict(activation_fn=nn.ReLU,
                       net_arch=dict(pi=[8], vf=[4]),
                  )"
PendulumNoVel-v1:
  <<: *small
  frame_stack: 2
  env_wrapper:
    - rl_zoo3.wrappers.HistoryWrapper:
        horizon: 3
"""
LITERALS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ppo.yml").write_text(SETTINGS)
    return tmp_path


def layer(path, env):
    return next(read_layers(path, [], env, "ppo"))[1]


@given(LITERALS)
def test_any_literal_reads_back(value):
    assert expressions.parse(f"dict(x={value!r},)", "it") == {"x": value}


@pytest.mark.parametrize(
    "text",
    [
        "open('f', 'w')",
        "dict(a=print(1))",
        "dict(**{})",
        "[x for x in y]",
        "1) + (2",
        "(" * 999,
        "f().a",
    ],
)
def test_code_is_refused(text):
    with pytest.raises(ConfigError, match=r"^policy_kwargs (holds|is not)"):
        expressions.parse(text, "policy_kwargs")


def test_an_entry_lies_over_sb3s_defaults_and_no_preset(project):
    settings = layer(project / "ppo.yml", "CartPole-v1")
    assert Linear(**settings["learning_rate"]) == Linear(1e-3)
    assert settings["net_arch"] == {"pi": (8,), "vf": (4,)}
    wanted = {
        "steps": 128,
        "activation_fn": "relu",
        "gamma": 0.99,
        "clip_range": 0.2,
        "batch_size": 64,
    }
    assert {name: settings[name] for name in wanted} == wanted
    assert settings["normalize"] == {"observations": True, "rewards": False}
    assert layer(project / "ppo.yml", "Acrobot-v1")["gamma"] == 0.5
    (project / "ppo.yml").rename(project / "sac.yml")
    with pytest.raises(ConfigError, match=r"sac\.yml: these are settings for sac, not for ppo"):
        layer(project / "sac.yml", "CartPole-v1")


def test_the_atari_entry_sets_the_preprocessing(project):
    pytest.importorskip("ale_py")
    env = layer(project / "ppo.yml", "PongNoFrameskip-v4")["env"]
    assert (env["frame_stack"], env["kwargs"]["episodic_life"], env.get("wrappers")) == (
        4,
        False,
        None,
    )


def test_the_config_of_a_zoo_run_is_read_without_its_tags(tmp_path):
    tagged = "!!python/object/apply:collections.OrderedDict\n- - - n_timesteps\n    - 5.0\n"
    (tmp_path / "config.yml").write_text(tagged + "  - - n_steps\n    - 7\n")
    assert layer(tmp_path / "config.yml", "CartPole-v1")["n_steps"] == 7
    (tmp_path / "config.yml").write_text("!!python/object/apply:os.getcwd []")
    with pytest.raises(ConfigError, match="not valid YAML"):
        layer(tmp_path / "config.yml", "CartPole-v1")


def test_canter_train_takes_a_zoo_file(project):
    canter(project, "train ppo PendulumNoVel-v1 --config ppo.yml --out run --set eval_episodes=1")
    assert "PendulumNoVel-v1: -" in canter(project, "eval run --episodes 1").stdout
    load_results = pytest.importorskip("stable_baselines3.common.monitor").load_results
    assert list(load_results(project / "run").columns) == ["index", "r", "l", "t"]


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("variant", FILES)
def test_every_shipped_entry_loads_or_names_what_is_missing(variant):
    for package in ("rl_zoo3", "ale_py", "mujoco", "pybullet"):
        pytest.importorskip(package)
    for name in zoo_config.read_file(zoo_config.shipped_file(variant)):
        try:
            assert load(variant, name).run.steps
        except ConfigError as error:
            gone = (
                name.endswith(("-v2", "-v1", "Racing-v0")) and name not in zoo_wrappers.VELOCITIES
            )
            outside = name.startswith(("MiniGrid", "donkey", "parking", "A1", "Rocket", "Minitaur"))
            assert ((gone or outside) and name in str(error)) or "'ae.wrapper'" in str(error)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("FrameSkip", {"skip": 3}),
        ("HistoryWrapper", {"horizon": 3}),
        ("ActionSmoothingWrapper", {"smoothing_coef": 0.5}),
        ("DelayedRewardWrapper", {"delay": 3}),
        ("TruncatedOnSuccessWrapper", {"reward_offset": 2}),
        ("MaskVelocityWrapper", {}),
        ("TimeFeatureWrapper", {}),
    ],
)
def test_wrappers_do_what_the_zoos_do(name, arguments):
    theirs = pytest.importorskip("rl_zoo3.wrappers")
    envs = [
        make_vec(
            getattr(module, name)(gymnasium.make("Pendulum-v1", max_episode_steps=7), **arguments),
            seed=0,
        )
        for module in (zoo_wrappers, theirs)
    ]
    np.testing.assert_allclose(*(each.reset()[0] for each in envs))
    for _ in range(20):
        action = envs[0].action_space.sample()
        for one, other in zip(*(each.step(action)[:4] for each in envs), strict=True):
            np.testing.assert_allclose(one, other, atol=1e-5)


@pytest.mark.usefixtures("quick_compilation")
def test_train_and_enjoy_use_the_zoos_flags_and_folders(project, capsys, monkeypatch):
    line = "-conf ppo.yml -params gamma:0.9 --eval-freq 500 --eval-episodes 2 --save-freq 2000"
    line += " --seed 1 --vec-env dummy"
    zoo.run(
        "train",
        f"{line} -n 3e3 --verbose 0 --env-kwargs sutton_barto_reward:False".split(),
    )
    folder = project / "logs/ppo/CartPole-v1_1"
    assert {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.*")} == {
        *("CartPole-v1.zip", "best_model.zip", "rl_model_2000_steps.zip", "evaluations.npz"),
        *("0.monitor.csv", "1.monitor.csv"),
        *(f"CartPole-v1/{name}" for name in ("config.yml", "args.yml", "command.txt")),
    }
    assert np.load(folder / "evaluations.npz")["timesteps"].tolist() == list(range(500, 3001, 500))
    assert zoo_config.read_file(folder / "CartPole-v1/config.yml")["gamma"] == 0.9
    capsys.readouterr()
    zoo.run("enjoy", ["-f", "logs", "--no-render", "--load-last-checkpoint", "-n", "600"])
    said = capsys.readouterr().out
    assert "rl_model_2000_steps.zip" in said
    assert "Mean reward: " in said

    pytest.importorskip("seaborn")
    pytest.importorskip("rl_zoo3")
    monkeypatch.setenv("MPLBACKEND", "agg")
    from matplotlib import pyplot
    from rl_zoo3.plots.all_plots import all_plots
    from rl_zoo3.plots.plot_train import plot_train

    for command, flags in [(plot_train, "-w 5"), (all_plots, "--no-display -l run -min 0")]:
        monkeypatch.setattr(sys, "argv", f"plot -a ppo -e CartPole -f logs {flags}".split())
        command()
        assert len(pyplot.gca().lines[0].get_xdata()) > 4
        pyplot.close("all")

    zoo.run("train", f"{line} -n 32 -i {folder}/best_model.zip".split())
    assert (project / "logs/ppo/CartPole-v1_2/CartPole-v1.zip").exists()


@pytest.mark.parametrize(
    ("command", "line", "message"),
    [
        ("train", "--track", "--track does not carry over"),
        ("train", "--algo trpo", "invalid choice"),
        ("train", "-conf ppo.yml -params gama:0.9", "Did you mean 'gamma'"),
        ("train", "-conf ppo.yml -params policy_kwargs:64", "policy_kwargs cannot be 64"),
        ("train", "--env-kwargs g:print(1)", "evaluates no code"),
        ("train", "-c mine.py", "runs no settings file"),
        ("train", "-conf ppo.yml --env CartPole-v7", "Did you mean 'CartPole-v"),
        ("enjoy", "--algo a2c", "has no run CartPole-v1_N"),
    ],
)
def test_bad_flags_are_named_and_leave_no_folder(project, command, line, message):
    with pytest.raises(ConfigError, match=message):
        zoo.run(command, line.split())
    assert not (project / "logs").exists()
