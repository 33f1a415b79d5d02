"""With the presets, neither units nor declared bounds decide whether an agent learns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import canter
from canter import EnvConfig, sb3, search, tasks
from canter.moments import Extent, RobustMoments
from tests.habits import Board, Sign

TIMESTAMPS = {"offset": 1.7e9, "scale": 10.0}


def share_right(policy, env):
    return canter.evaluate(policy, env, 200, seed=1).mean / env.kwargs.get("pay", 1)


def trained(algorithm, env, steps, **settings):
    with canter.Agent(algorithm, env, seed=0, backend="serial", **settings) as agent:
        return agent.learn(steps)


@pytest.mark.parametrize(
    "units",
    [
        {"scale": 1e-25, "pay": 1e-25},
        {"scale": 1e25, "pay": 1e25},
        TIMESTAMPS | {"pay": 3e7},
        {"offset": 48.137, "scale": 1e-7},
        {"sentinel": 3e38, "gaps": 0.03},
        {"sentinel": -1e308, "gaps": 0.03},
        {"sentinel": -9999.0, "gaps": 0.03},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("algorithm", "steps"), [("ppo", 5000), ("a2c", 8000), ("dqn", 2500), ("sac", 2500)]
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_units_do_not_matter(algorithm, steps, units):
    env = EnvConfig(Sign, kwargs=units | {"box": algorithm == "sac"})
    assert share_right(trained(algorithm, env, steps).policy, env) > 0.93


@pytest.mark.parametrize(
    ("board", "settings", "preset"),
    [
        ({"side": 8, "piece": 255}, {}, "vectors"),
        ({"side": 40}, {}, "vectors"),
        ({"side": 16, "piece": 40}, {}, "images"),
        ({"side": 16, "piece": 101, "empty": 100}, {"image_axes": None}, "vectors"),
    ],
    ids=["small", "large with codes", "dim picture", "stretched for a CNN"],
)
def test_bytes_are_learned_saved_and_exported_in_any_range(board, settings, preset, tmp_path):
    env = EnvConfig(Board, kwargs=board)
    agent = trained("ppo", env, 8000, **settings)
    assert agent.preset == preset
    agent.policy.save(tmp_path / "policy")
    policy = canter.load_policy(tmp_path / "policy")
    assert share_right(policy, env) > 0.93
    canter.export_onnx(policy, tmp_path / "policy.onnx")


def test_sb3_reads_a_board_as_plain_numbers():
    model = sb3.A2C("MlpPolicy", Board(), seed=0).learn(4000)
    assert sb3.evaluate_policy(model, Board(), 100)[0] > 0.93


def test_an_offset_goes_wherever_what_is_learned_goes(tmp_path):
    env, observation = EnvConfig(Sign, kwargs=TIMESTAMPS), [1.7e9 + 5, 0]
    with canter.Agent("ppo", env, seed=0, steps=8192) as agent:
        agent.learn(4096).save(tmp_path / "run")
        frozen, state = agent.freeze(), agent.get_state()
        assert frozen.value(observation) == pytest.approx(agent.value(observation), abs=1e-5)
        expected = agent.learn().policy.distribution(observation).probabilities
    with canter.Agent.resume(tmp_path / "run") as resumed:
        assert (resumed.learn().policy.distribution(observation).probabilities == expected).all()
    other = canter.Agent("ppo", env, seed=1)
    other.set_state(state)
    saved = canter.load_policy(tmp_path / "run/policy.safetensors")
    for policy in (saved, other.learn(1).policy, trained("ppo", env, 1, start_from=frozen).policy):
        assert share_right(policy, env) > 0.93
    canter.export_onnx(saved, tmp_path / "policy.onnx")


def test_search_and_cloning_work_in_odd_units():
    env = EnvConfig(Sign, kwargs=TIMESTAMPS | {"pay": 1e-9})
    with search.Search("ars", env, budget=320, episodes=8, seed=0) as run:
        expert = run.run().policy
    assert share_right(expert, env) > 0.8
    with canter.Sampler(env, lambda x: int(x[0] > 1.7e9), n_envs=4, seed=0) as sampler:
        clone = tasks.clone(sampler.trajectories(200), env, epochs=3, seed=0).policy
    assert share_right(clone, env) > 0.93


@given(st.integers(0, 2**16), st.integers(-28, 28), st.integers(1, 40))
def test_robust_moments_are_the_mean_and_spread_at_any_size(seed, exponent, rows):
    data = np.float32((3 + np.random.default_rng(seed).normal(size=(120, 2))) * 10.0**exponent)
    moments = RobustMoments.empty(2)
    for start in range(0, len(data), rows):
        moments = moments.absorb(data[start : start + rows])
    assert moments.mean == pytest.approx(data.mean(0, dtype=float), rel=1e-4, abs=0)
    assert moments.std == pytest.approx(data.std(0, dtype=float), rel=1e-4, abs=0)


def test_sentinels_are_left_out_and_flags_are_not():
    rows = np.float32([[1, 0, 3e38], [3, 1, 3e38], [-9999, 0, 3e38], [np.inf, 1, 3e38]])
    moments = RobustMoments.empty(3).absorb(rows)
    assert (moments.mean.tolist(), moments.scale.tolist()) == ([2, 0.5, 0], [1, 2, 1])


@pytest.mark.parametrize(
    ("values", "expected"), [([0, 1], (0, 255)), ([100, 110], (100, 25)), ([9, 240], (0, 1))]
)
def test_an_image_is_stretched_by_a_whole_factor(values, expected):
    extent = Extent.empty().absorb(np.uint8(values))
    assert (extent.mean[0], extent.scale[0]) == expected


def test_tiny_returns_are_not_shown_as_zero(tmp_path):
    env = EnvConfig(Sign, kwargs={"pay": 2.5e-9})
    assert str(canter.evaluate(lambda x: int(x[0] > 0), env, 1)) == "2.5e-09 ± 0 over 1 episode"
    with canter.make_vec(env, monitor_dir=tmp_path) as envs:
        envs.step(envs.reset()[0][:, 0] > 0)
    assert "\n2.5e-09,1," in (tmp_path / "0.monitor.csv").read_text()
