"""Each family on its real package. A test is skipped where its extra is not installed."""

import csv

import numpy as np
import pytest

import canter
from canter import ConfigError, EnvConfig, EnvError, make_vec
from canter.envs.retro import StickyFrameSkip
from tests.probes import Counter

pytestmark = pytest.mark.usefixtures("quick_compilation")

FAMILIES = [
    ("Box2D", "LunarLander-v3"),
    ("mujoco", "Hopper-v5"),
    ("gymnasium_robotics", "FetchReach-v4"),
    ("gymnasium_robotics", "HandReach-v3"),
    ("pybullet_envs_gymnasium", "HopperBulletEnv-v0"),
    ("gym_electric_motor", "Cont-CC-PMSM-v0"),
    ("ale_py", "ALE/Pong-v5"),
    ("ale_py", "BreakoutNoFrameskip-v4"),
]
AIRSTRIKER = "retro/Airstriker-Genesis-v0"


def play(envs, steps):
    envs.reset()
    return [envs.step(envs.action_space.sample()) for _ in range(steps)]


def monitored(folder):
    return list(csv.DictReader((folder / "0.monitor.csv").read_text().splitlines()[1:]))


@pytest.mark.parametrize(("package", "env"), FAMILIES)
def test_serial_and_process_agree(package, env):
    pytest.importorskip(package)
    runs = []
    for backend in ("serial", "process"):
        with make_vec(EnvConfig(env, max_episode_steps=20), 2, seed=0, backend=backend) as envs:
            runs.append([step[:4] for step in play(envs, 45)])
    np.testing.assert_equal(*runs)
    assert sum((step[2] | step[3]).sum() for step in runs[0]) >= 4


@pytest.mark.parametrize(("package", "env"), [*FAMILIES[1:7], ("stable_retro", AIRSTRIKER)])
def test_it_trains_and_its_saved_policy_plays(package, env, tmp_path):
    pytest.importorskip(package)
    small = {"resize": (32, 32), "grayscale": True} if env == AIRSTRIKER else {}
    config = EnvConfig(env, max_episode_steps=20, **small)
    algorithm = canter.PPO(n_steps=16, n_epochs=1, net_arch=[8])
    with canter.Agent(
        algorithm, config, n_envs=2, normalize=True, run_dir=tmp_path, eval_episodes=2, seed=0
    ) as agent:
        agent.learn(64)
    result = canter.evaluate(canter.load_policy(tmp_path / "policy.safetensors"), config, 2, seed=0)
    assert result.returns == pytest.approx(np.load(tmp_path / "evaluations.npz")["results"][-1])
    has_goals = package == "gymnasium_robotics"
    assert (result.success_rate is not None) == has_goals
    assert ("is_success" in monitored(tmp_path)[0]) == has_goals


def test_fetch_observation_and_goal_give_13_values():
    pytest.importorskip("gymnasium_robotics")
    config = EnvConfig("FetchReach-v4", filter_keys=["observation", "desired_goal"], flatten=True)
    with make_vec(config) as envs:
        assert envs.reset()[0].shape == (1, 13)


def test_motors_give_state_and_reference():
    pytest.importorskip("gym_electric_motor")
    with make_vec("Cont-CC-PMSM-v0", 3, backend="serial") as envs:
        state, reference = envs.reset()[0]
    assert (state.shape, reference.shape) == ((3, 14), (3, 2))


def test_atari_trains_on_lives_and_signs_but_scores_whole_games(tmp_path):
    pytest.importorskip("ale_py")
    env = "SpaceInvadersNoFrameskip-v4"
    with make_vec(env, seed=0, monitor_dir=tmp_path) as envs:
        steps = play(envs, 1200)
    raw = {"episodic_life": False, "reward_clipping": False}
    with make_vec(env, seed=0, env_kwargs=raw) as envs:
        raw_steps = play(envs, 1200)
    length = 1 + [step[2][0] for step in raw_steps].index(True)
    score = sum(step[1][0] for step in raw_steps[:length])
    assert steps[0][0].shape == (1, 4, 84, 84)
    assert {step[1][0] for step in steps} == {0, 1}
    assert sum(step[2][0] for step in steps[:length]) == 3
    assert score > 2 * sum(step[1][0] for step in steps[:length])
    game = monitored(tmp_path)[0]
    assert (float(game["r"]), int(game["l"])) == (
        score,
        [*np.flatnonzero([x[2][0] for x in steps])][2] + 1,
    )


def test_atari_fires_after_a_lost_life_in_training_and_in_evaluation():
    """Breakout waits for FIRE, which this player never presses."""
    pytest.importorskip("ale_py")
    env = "BreakoutNoFrameskip-v4"
    assert canter.evaluate(lambda frames: 0, env, 3, seed=0).lengths.max() < 300
    with canter.Sampler(env, lambda frames: 0, seed=0) as sampler:
        segment = sampler.segment(300).of_env(0)
    ends = np.flatnonzero(segment.terminated)
    assert len(ends) >= 5
    first_of_a_life = segment.observation[ends[0] + 1]
    assert [frame.any() for frame in first_of_a_life] == [False, False, False, True]


@pytest.mark.parametrize(
    ("game", "options"),
    [
        ("Pong", {}),
        ("Breakout", {"grayscale": False, "stack_num": 2}),
        ("Seaquest", {"img_height": 50, "img_width": 33, "maxpool": False, "frameskip": 3}),
    ],
)
def test_atari_frames_are_those_of_the_vector_env_of_ale_py(game, options):
    vector_env = pytest.importorskip("ale_py.vector_env")
    options = options | {"noop_max": 0, "episodic_life": False, "reward_clipping": False}
    reference = vector_env.AtariVectorEnv(game.lower(), 1, **options)
    with make_vec(f"{game}NoFrameskip-v4", seed=0, env_kwargs=options) as envs:
        ours, theirs = envs.reset(), reference.reset(seed=0)
        for _ in range(100):
            assert np.abs(ours[0].astype(int) - theirs[0]).max() <= 1
            action = envs.action_space.sample()
            ours, theirs = envs.step(action), reference.step(action)
            np.testing.assert_equal(ours[1:4], theirs[1:4])


def test_atari_evaluation_is_whole_games_unclipped():
    pytest.importorskip("ale_py")
    result = canter.evaluate(lambda frames: 1, "ALE/SpaceInvaders-v5", 1, seed=0)
    assert result.mean == 285
    assert result.capped == 0


def test_atari_does_its_own_stacking_and_refuses_unknown_actions_and_options():
    pytest.importorskip("ale_py")
    with make_vec(EnvConfig("ALE/Pong-v5", frame_stack=2, resize=(40, 50))) as envs:
        assert envs.reset()[0].shape == (1, 2, 40, 50)
        with pytest.raises(EnvError, match="is not in Discrete"):
            envs.step([77])
    with pytest.raises(ConfigError, match="Did you mean 'noop_max'"):
        make_vec("ALE/Pong-v5", env_kwargs={"noopmax": 1})


def test_retro_gets_a_process_for_each_emulator():
    pytest.importorskip("stable_retro")
    runs = []
    for _ in range(2):
        with make_vec(AIRSTRIKER, 3, seed=0) as envs:
            runs.append(play(envs, 30)[-1][0])
    assert runs[0].shape == (3, 224, 320, 3)
    assert (runs[0] == runs[1]).all()
    assert (runs[0][0] != runs[0][1]).any()
    with pytest.raises(ConfigError, match="one process for each env"):
        make_vec(AIRSTRIKER, 2, backend="serial")


@pytest.mark.parametrize(("probability", "expected"), [(0, "aaabbbc"), (1, "aaaabbb")])
def test_sticky_frame_skip_delays_an_action_by_one_frame(probability, expected):
    taken = []

    class Recording(Counter):
        def step(self, action):
            taken.append(action)
            return super().step(action)

    env = StickyFrameSkip(Recording(length=7, reward=1), 3, probability)
    env.reset(seed=0)
    assert [env.step(action)[1:3] for action in "abc"] == [(3, False), (3, False), (1, True)]
    assert "".join(taken) == expected
