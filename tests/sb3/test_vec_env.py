import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from canter import ConfigError, sb3


class Counting(gymnasium.Env):
    """Observes its step. It terminates at `length`, or is truncated there if that is odd."""

    action_space = Discrete(2)

    def __init__(self, length=2, space=None):
        self.length, self.observation_space = length, space or Box(0, 9, (1,))

    def observe(self):
        def full(box):
            return np.full(box.shape, self.time, box.dtype)

        space = self.observation_space
        return {k: full(x) for k, x in space.items()} if isinstance(space, Dict) else full(space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 1
        return self.observe(), {"seed": seed}

    def step(self, action):
        self.time += 1
        over, odd = self.time > self.length, self.length % 2 == 1
        info = {"time": self.time} if odd else {}
        return self.observe(), 0.5, over and not odd, over and odd, info

    def lengthen(self, by):
        self.length += by
        return self.length


@pytest.mark.parametrize("cls", [sb3.DummyVecEnv, sb3.SubprocVecEnv])
def test_steps_and_attributes_are_as_in_sb3(cls):
    envs = cls([lambda: Counting(2), lambda: Counting(3)])
    assert envs.seed(5) == [5, 6]
    assert envs.reset().tolist() == [[1], [1]]
    assert envs.reset_infos == [{"seed": 5}, {"seed": 6}]
    assert envs.step([0, 0])[3] == [
        {"TimeLimit.truncated": False},
        {"time": 2, "TimeLimit.truncated": False},
    ]
    observations, rewards, dones, infos = envs.step([0, 0])
    assert (observations.tolist(), rewards.tolist(), dones.tolist()) == (
        [[1], [3]],
        [0.5, 0.5],
        [True, False],
    )
    assert infos[0]["terminal_observation"] == 3
    assert not infos[0]["TimeLimit.truncated"]
    assert (infos[0]["episode"]["r"], infos[0]["episode"]["l"]) == (1, 2)
    last = envs.step([0, 0])[3][1]
    assert (last["time"], last["terminal_observation"], last["TimeLimit.truncated"]) == (4, 4, True)

    assert envs.env_method("lengthen", 2, indices=1) == [5]
    envs.set_attr("length", 8, indices=[0])
    assert envs.get_attr("length", [1, 0]) == [5, 8]
    assert envs.has_attr("length")
    assert not envs.has_attr("width")
    envs.close()


@pytest.mark.parametrize(
    "space",
    [
        Box(0, 9, (2,)),
        Box(0, 255, (6, 6, 3), np.uint8),
        Dict(a=Box(0, 255, (1, 6, 6), np.uint8), b=Box(0, 9, (2, 3))),
    ],
)
def test_frames_are_stacked_as_sb3_stacks_them(space):
    theirs = pytest.importorskip("stable_baselines3.common.vec_env")
    makers = [lambda: Counting(2, space), lambda: Counting(5, space)]
    one, other = (x.VecFrameStack(x.DummyVecEnv(makers), 3) for x in (sb3, theirs))
    assert one.observation_space == other.observation_space
    np.testing.assert_equal({"x": one.reset()}, {"x": other.reset()})
    for _ in range(7):
        (seen, _, _, infos), (wanted, _, _, their_infos) = (x.step([0, 0]) for x in (one, other))
        np.testing.assert_equal(seen, wanted)
        for info, their_info in zip(infos, their_infos, strict=True):
            np.testing.assert_equal(*(x.get("terminal_observation") for x in (info, their_info)))


def test_the_real_sb3_trains_on_it_and_reads_its_files(tmp_path):
    real = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import load_results
    from stable_baselines3.common.vec_env import VecNormalize

    def weights(envs):
        model = real.PPO("MlpPolicy", VecNormalize(envs), n_steps=210, batch_size=420, seed=0)
        return model.learn(420), model.policy.parameters_to_vector()

    ours = sb3.make_vec_env("Pendulum-v1", 2, monitor_dir=tmp_path)
    model, trained = weights(ours)
    assert np.array_equal(trained, weights(real.common.env_util.make_vec_env("Pendulum-v1", 2))[1])
    assert load_results(tmp_path)["l"].tolist() == [200, 200]
    assert {path.name for path in tmp_path.iterdir()} == {"0.monitor.csv", "1.monitor.csv"}
    assert evaluate_policy(model, ours, 2, return_episode_rewards=True)[1] == [200, 200]
    with pytest.raises(ValueError, match="VecNormalize"):  # It would not normalise for SB3.
        real.PPO("MlpPolicy", sb3.VecNormalize(ours))
    with pytest.raises(ConfigError, match=r"from canter\.sb3"):
        sb3.evaluate_policy(model, VecNormalize(ours))
    ours.close()


def test_a_monitor_scores_the_rewards_that_it_sees(tmp_path):
    monitor = sb3.Monitor(Counting(3), tmp_path, info_keywords=("time",))
    envs = sb3.DummyVecEnv([lambda: gymnasium.wrappers.TransformReward(monitor, lambda r: 10 * r)])

    class Idle:
        def predict(self, observation, **_):
            return [0], None

    assert sb3.evaluate_policy(Idle(), envs, 2, return_episode_rewards=True) == ([1.5, 1.5], [3, 3])
    assert envs.vector.advance((np.zeros(1, int),)).reward == 5
    assert envs.vector.scores_so_far() == (0.5,)
    envs.close()
    assert monitor.get_episode_rewards() == [1.5, 1.5]
    rows = [line.split(",") for line in (tmp_path / "monitor.csv").read_text().splitlines()[1:]]
    assert [[r, n, time] for r, n, _, time in rows] == [
        ["r", "l", "time"],
        *[["1.5", "3", "4"]] * 2,
    ]


def test_envs_are_drawn_side_by_side(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    envs = sb3.make_vec_env("CartPole-v1", 3, vec_env_cls=sb3.DummyVecEnv)
    envs.reset()
    assert envs.render().shape == (800, 1200, 3)
    assert envs.render("human") is None
    envs.close()


def test_atari_frames_stack_as_those_of_canter_do():
    pytest.importorskip("ale_py")
    from canter import make_vec

    envs = sb3.VecFrameStack(sb3.make_atari_env("PongNoFrameskip-v4", seed=3), 4)
    with make_vec("PongNoFrameskip-v4") as own:
        assert np.array_equal(envs.reset(), own.reset(seed=3)[0])
        for _ in range(5):
            assert np.array_equal(envs.step([2])[0], own.step([2])[0])
    assert envs.vector.traits.frame_stack == 4
    envs.close()


def test_check_env_raises_on_a_problem_and_warns_of_the_rest():
    with pytest.warns(UserWarning, match="the reward never varied"):
        sb3.check_env(Counting())
    with pytest.raises(AssertionError, match="outside its space"):
        sb3.check_env(Counting(12))
