import itertools
import json
import math
import zipfile

import gymnasium
import numpy as np
import pytest

import canter
from canter import ConfigError, sb3
from canter.sb3.arguments import translate
from tests.probes import ROOT, run_python

pytestmark = pytest.mark.usefixtures("quick_compilation")
SMALL = {"n_steps": 16, "batch_size": 32, "n_epochs": 1, "policy_kwargs": {"net_arch": [8]}}
SMALL_SAC = {"learning_starts": 8, "batch_size": 8, "buffer_size": 64, "net_arch": [8]}
CALLS = itertools.count()
SPACES = gymnasium.spaces.Box(-1, 1, (3,)), gymnasium.spaces.Box(-2, 2, (1,))


def pendulums(**options):
    return sb3.make_vec_env("Pendulum-v1", 2, vec_env_cls=sb3.DummyVecEnv, **options)


def ppo(env=None, **changes):
    return sb3.PPO("MlpPolicy", env or sb3.VecNormalize(pendulums()), seed=0, **SMALL | changes)


def assert_same(one, other):
    np.testing.assert_equal(one.get_parameters(), other.get_parameters())


class Recorder(sb3.BaseCallback):
    def __init__(self):
        super().__init__()
        self.events = []

    def _on_rollout_start(self):
        self.events.append(("start", self.model.num_timesteps))

    def _on_step(self):
        self.events.append((self.n_calls, self.num_timesteps))
        return True

    def _on_rollout_end(self):
        self.events.append(("end", self.num_timesteps))


def test_a_model_is_the_agent_with_those_settings_whatever_its_callbacks_are(tmp_path):
    settings = {"n_steps": 16, "batch_size": 32, "n_epochs": 1, "net_arch": [8]}
    algorithm = canter.PPO(**settings, log_std_init=-math.log(2), encoder="flatten")
    agent = canter.Agent(
        algorithm, "Pendulum-v1", n_envs=2, seed=0, normalize=True, backend="serial"
    )
    evaluation = sb3.EvalCallback(gymnasium.make("Pendulum-v1"), eval_freq=25, n_eval_episodes=1)
    model = ppo().learn(64, [evaluation, sb3.CheckpointCallback(20, tmp_path)])
    model.learn(32, Recorder(), reset_num_timesteps=False)
    np.testing.assert_equal(model.get_parameters(), agent.learn(96).get_state())
    assert (model.num_timesteps, evaluation.n_calls, evaluation.evaluations_timesteps) == (
        96,
        32,
        [50],
    )
    assert sb3.PPO.load(tmp_path / "rl_model_40_steps").num_timesteps == 40


def test_callbacks_are_called_as_in_sb3():
    real = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common import callbacks

    def events(library, holders):
        cls = type(
            "Recorder",
            (holders.BaseCallback,),
            {k: v for k, v in vars(Recorder).items() if k.startswith("_on")},
        )
        each, rare = cls(), cls()
        each.events, rare.events = [], []
        model = library.PPO("MlpPolicy", pendulums(), **SMALL)
        model.learn(40, [each, holders.EveryNTimesteps(15, rare)])
        model.learn(30, [each, holders.EveryNTimesteps(15, rare)], reset_num_timesteps=False)
        model.learn(20, holders.EveryNTimesteps(9, rare))
        return each.events, rare.events, model.num_timesteps

    assert events(sb3, sb3) == events(real, callbacks)


def test_locals_are_shared_with_children_and_tell_of_the_step():
    child, seen = Recorder(), []

    def watch(variables, _):
        assert variables["new_obs"] is child.locals["new_obs"]
        seen.append({key: variables[key] for key in ("new_obs", "dones", "infos", "rewards")})
        return True

    stop = sb3.StopTrainingOnMaxEpisodes(1)
    model = ppo().learn(10_000, sb3.CallbackList([sb3.EveryNTimesteps(1, child), watch, stop]))
    assert (model.num_timesteps, stop.n_calls, len(model.ep_info_buffer)) == (400, 200, 2)
    info = seen[-1]["infos"][1]
    assert seen[-1]["dones"].all()
    assert info["TimeLimit.truncated"]
    assert info["episode"]["r"] == pytest.approx(sum(each["rewards"][1] for each in seen), abs=0.01)
    assert not np.allclose(info["terminal_observation"], seen[-1]["new_obs"][1])
    with pytest.raises(KeyError, match="has no 'values'"):
        model.learn(10, lambda variables, _: variables["values"])


def test_evaluations_are_kept_and_can_stop_the_training(tmp_path):
    def steps(**children):
        env, folders = pendulums(seed=1), {"log_path": tmp_path, "best_model_save_path": tmp_path}
        callback = sb3.EvalCallback(env, eval_freq=8, n_eval_episodes=3, **folders, **children)
        return ppo().learn(1000, callback).num_timesteps, callback

    assert steps(callback_on_new_best=sb3.StopTrainingOnRewardThreshold(-2000))[0] == 16
    count, callback = steps(callback_after_eval=sb3.StopTrainingOnNoModelImprovement(1))
    saved = np.load(tmp_path / "evaluations.npz")
    means = saved["results"].mean(axis=1)
    assert saved["timesteps"].tolist() == list(range(16, count + 1, 16))
    assert saved["ep_lengths"].tolist() == [[200] * 3] * len(means)
    assert means.argmax() == len(means) - 3
    assert callback.best_mean_reward == means.max()
    assert sb3.PPO.load(tmp_path / "best_model").num_timesteps == count - 32


def test_evaluating_on_the_training_env_starts_new_episodes():
    env, lengths = gymnasium.make("Pendulum-v1"), []

    def watch(variables, _):
        lengths.extend(info["episode"]["l"] for info in variables["infos"] if "episode" in info)
        return True

    model = ppo(env, n_steps=32)
    model.learn(460, [watch, sb3.EvalCallback(env, eval_freq=250, n_eval_episodes=1)])
    assert (model.num_timesteps, lengths) == (480, [200, 200])


def test_a_saved_model_has_its_statistics_and_goes_on(tmp_path):
    model = ppo(learning_rate=lambda left: 1e-3 * left).learn(64)
    model.save(tmp_path / "a" / "model")
    model.get_env().save(tmp_path / "vec.pkl")
    observations = pendulums(seed=0).reset()
    alone = sb3.PPO.load(tmp_path / "a" / "model.zip")
    assert np.array_equal(*(x.predict(observations, deterministic=True)[0] for x in (model, alone)))
    assert (alone.learning_rate, alone.num_timesteps) == (canter.Linear(1e-3), 64)

    env = sb3.VecNormalize.load(tmp_path / "vec.pkl", pendulums())
    loaded = sb3.PPO.load(tmp_path / "a" / "model", env, custom_objects={"learning_rate": 0.0})
    assert_same(model, loaded)
    assert loaded.learn(32, reset_num_timesteps=False).num_timesteps == 96
    vector = "learned.weights.vector"
    assert np.array_equal(loaded.get_parameters()[vector], model.get_parameters()[vector])
    loaded.learning_rate = 1e-3
    assert loaded.learn(32).num_timesteps == 32
    assert not np.array_equal(loaded.get_parameters()[vector], model.get_parameters()[vector])

    with pytest.raises(ConfigError, match="model of PPO, not of SAC"):
        sb3.SAC.load(tmp_path / "a" / "model")
    with pytest.raises(ConfigError, match="network cannot change"):
        sb3.PPO.load(tmp_path / "a" / "model", policy_kwargs={"activation_fn": sb3.nn.ReLU})
    with pytest.raises(ConfigError, match="has no env"):
        alone.learn(1)
    with pytest.raises(AttributeError, match="raw observations"):
        env.obs_rms.mean  # noqa: B018


def test_each_call_of_learn_has_new_episodes_and_its_own_schedule():
    model, starts, rates = ppo(learning_rate=lambda left: 1e-3 * left), [], []

    def watch(variables, _):
        if variables["self"].num_timesteps == 2:
            starts.append(variables["new_obs"])
        if variables["self"].num_timesteps == 34:
            rates.append(variables["self"].logger.name_to_value["train/learning_rate"])
        return True

    for _ in range(2):
        model.learn(128, [watch, Recorder()])
    assert rates == pytest.approx([7.5e-4, 7.5e-4])
    assert not np.allclose(*starts, atol=0.01)


def test_what_a_model_does_otherwise_than_it_was_asked_it_says(caplog):
    model = ppo(device="cuda")
    assert model.agent.device.platform == "gpu" or "learns on the CPU" in caplog.text
    model.get_env().norm_reward = False
    model.learn(0)
    assert "goes on normalising as it began" in caplog.text
    model.get_env().training = False
    with pytest.raises(ConfigError, match="cannot be frozen"):
        model.learn(1)


def test_replay_is_saved_apart_and_survives_a_new_env(tmp_path):
    noise = sb3.NormalActionNoise(np.zeros(1), 0.1 * np.ones(1))
    model = sb3.SAC("MlpPolicy", pendulums(), action_noise=noise, seed=0, **SMALL_SAC).learn(20)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    loaded = sb3.SAC.load(tmp_path / "model", pendulums())
    assert not loaded.agent.get_state(replay=True)["learned.stored.contents.written"].any()
    loaded.load_replay_buffer(tmp_path / "replay")
    loaded.set_env(pendulums())
    np.testing.assert_equal(*(x.agent.get_state(replay=True) for x in (model, loaded)))
    loaded.learn(10, reset_num_timesteps=False)
    assert loaded.agent.get_state(replay=True)["learned.stored.contents.written"].tolist() == [
        15,
        15,
    ]


def test_a_model_of_format_1_opens():
    folder = ROOT / "tests/data/sb3_1"
    model = sb3.PPO.load(
        folder / "model.zip", sb3.VecNormalize.load(folder / "vec.pkl", pendulums())
    )
    action = model.predict([1.0, 0.0, 0.5], deterministic=True)[0]
    assert action == pytest.approx(json.loads((folder / "action.json").read_text()), abs=1e-6)
    assert model.learn(32, reset_num_timesteps=False).num_timesteps == 96


def test_a_damaged_or_newer_file_is_named(tmp_path):
    data = (ROOT / "tests/data/sb3_1/model.zip").read_bytes()
    (tmp_path / "short.zip").write_bytes(data[:-100])
    with pytest.raises(canter.PolicyFileError, match=r"short\.zip"):
        sb3.PPO.load(tmp_path / "short")
    with zipfile.ZipFile(tmp_path / "new.zip", "w") as archive:
        archive.writestr("canter.json", '{"format": 2}')
    with pytest.raises(canter.PolicyFileError, match="Upgrade"):
        sb3.PPO.load(tmp_path / "new")


@pytest.mark.parametrize(
    ("variant", "arguments", "expected"),
    [
        ("ppo", {"policy_kwargs": {"log_std_init": -1}}, {"log_std_init": -1 - math.log(2)}),
        (
            "ppo",
            {"clip_range": lambda left: 0.1 + 0.1 * left},
            {"clip_range": canter.Linear(0.2, 0.1)},
        ),
        ("ppo", {"learning_rate": lambda _: 0.5}, {"learning_rate": 0.5}),
        (
            "ppo",
            {"policy_kwargs": {"net_arch": [{"pi": [4]}]}},
            {"net_arch": {"pi": (4,), "vf": ()}},
        ),
        ("ppo", {"policy_kwargs": {"activation_fn": sb3.nn.GELU}}, {"activation_fn": "gelu"}),
        ("ppo_lstm", {}, {"lstm_hidden_size": 256, "n_steps": 128}),
        ("qrdqn", {"batch_size": 100}, {"n_quantiles": 200, "adam_eps": 1e-4}),
        (
            "a2c",
            {
                "policy_kwargs": {
                    "optimizer_class": sb3.RMSpropTFLike,
                    "optimizer_kwargs": {"eps": 0.1},
                }
            },
            {"rms_prop_like_tf": True, "rms_prop_eps": 0.1},
        ),
        (
            "tqc",
            {
                "replay_buffer_class": sb3.HerReplayBuffer,
                "replay_buffer_kwargs": {"n_sampled_goal": 2},
            },
            {"replay": canter.Hindsight(n_sampled_goal=2)},
        ),
        (
            "td3",
            {"action_noise": sb3.OrnsteinUhlenbeckActionNoise(np.zeros(2), np.array([0.1, 0.2]))},
            {"action_noise": canter.OrnsteinUhlenbeckNoise((0.1, 0.2))},
        ),
    ],
)
def test_arguments_become_settings(variant, arguments, expected):
    settings = translate(variant, "MlpPolicy", arguments, SPACES)
    assert {name: settings[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy_kwargs": {"features_extractor_class": object}}, "encoder=MyModule"),
        ({"policy_kwargs": {"activation_fn": type("ReLU", (), {})}}, "network=MyModule"),
        ({"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1}}}, "has Adam"),
        ({"policy_kwargs": {"squash_output": True}}, "squash_output=True does not carry over"),
        ({"replay_buffer_class": dict}, "Prioritized"),
        ({"learing_rate": 1}, "Did you mean 'learning_rate'"),
        ({"tau": 1}, "unknown argument 'tau' for PPO"),
        ({"learning_rate": lambda _: next(CALLS)}, "it changes"),
    ],
)
def test_what_cannot_carry_over_is_an_error(arguments, message):
    with pytest.raises(ConfigError, match=message):
        translate("ppo", "MlpPolicy", arguments, SPACES)


def test_any_function_is_a_schedule():
    model = ppo(learning_rate=lambda left: 1e-3 * left**2).learn(64)
    assert model.logger.name_to_value["train/learning_rate"] == 0
    model.learn(64, reset_num_timesteps=False, callback=lambda v, _: v["self"].num_timesteps < 100)
    assert model.logger.name_to_value["train/learning_rate"] == pytest.approx(1e-3 / 16)


SCRIPT = """
import sys
sys.modules["torch"] = sys.modules["stable_baselines3"] = None
from canter.sb3 import PPO, EvalCallback, evaluate_policy, make_vec_env

env = make_vec_env("CartPole-v1", n_envs=8, seed=0)
model = PPO("MlpPolicy", env, lambda left: 1e-3 * left, n_steps=32, batch_size=256, n_epochs=20,
            gamma=0.98, gae_lambda=0.8, clip_range=lambda left: 0.2 * left, seed=0, verbose=1,
            tensorboard_log="board")
model.learn(1e5, EvalCallback(make_vec_env("CartPole-v1"), eval_freq=5000), log_interval=50)
model.save("pole")
print(evaluate_policy(PPO.load("pole"), model.get_env())[0])
"""


def test_a_script_learns_without_torch(tmp_path):
    output = run_python("-c", SCRIPT, cwd=tmp_path).stdout
    assert float(output.splitlines()[-1]) >= 475
    assert output.count("|    ep_rew_mean ") == 7
    assert "Evaluation at 40,000 steps" in output
    assert "eval/mean_reward" in (tmp_path / "board/PPO_1/progress.csv").read_text()
