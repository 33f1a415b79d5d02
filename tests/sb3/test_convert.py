import base64
import collections
import io
import json
import pickle
import zipfile

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import canter
from canter import ConfigError, PolicyFileError, sb3
from canter.sb3.zoo_folder import import_policy
from tests.cli.test_commands import canter as command

real = pytest.importorskip("stable_baselines3")
contrib = pytest.importorskip("sb3_contrib")
torch = pytest.importorskip("torch")
vec_env = pytest.importorskip("stable_baselines3.common.vec_env")

VECTOR, ACTIONS = Box(990, 1010, (3,)), Box(np.float32([-2, 0]), np.float32([2, 3]))
PLAIN, LAST, FIRST = (
    Box(-3, 3, (2, 2)),
    Box(0, 255, (36, 44, 3), np.uint8),
    Box(0, 255, (2, 44, 36), np.uint8),
)
MIXED = Dict([("z", Box(-50, 50, (2,))), ("eye", LAST), ("n", Discrete(3)), ("a", VECTOR)])
GOALS = Dict({"observation": PLAIN, "achieved_goal": VECTOR, "desired_goal": VECTOR})
SDE = {"use_sde": True}
HER = {"replay_buffer_class": real.HerReplayBuffer}


class Optimizer(torch.optim.SGD):
    pass


def network(**policy_kwargs):
    return {"policy_kwargs": policy_kwargs}


CASES = {
    "ppo": ("PPO", PLAIN, ACTIONS, {"policy_kwargs": {"activation_fn": torch.nn.GELU}}, None),
    "ppo normalised": ("PPO", VECTOR, Discrete(3), {}, {"clip_obs": 1.0}),
    "ppo sde": (
        "PPO",
        PLAIN,
        ACTIONS,
        SDE | {"policy_kwargs": {"full_std": False, "use_expln": True}},
        None,
    ),
    "ppo squashed": ("PPO", PLAIN, ACTIONS, SDE | {"policy_kwargs": {"squash_output": True}}, None),
    "ppo bits": ("PPO", MultiDiscrete([2, 3]), MultiBinary(3), {}, None),
    "ppo cnn": ("PPO", LAST, MultiDiscrete([3, 2]), {}, None),
    "ppo dict": ("PPO", MIXED, ACTIONS, {}, {"norm_obs_keys": ["a"]}),
    "ppo lstm": ("RecurrentPPO", PLAIN, ACTIONS, {"policy_kwargs": {"lstm_hidden_size": 8}}, None),
    "a2c pixels": ("A2C", Box(0, 255, (5, 4, 3), np.uint8), ACTIONS, {}, None),
    "dqn": ("DQN", Discrete(5), Discrete(3), {}, None),
    "dqn cnn": (
        "DQN",
        FIRST,
        Discrete(4),
        {"policy_kwargs": {"features_extractor_kwargs": {"features_dim": 32}}},
        None,
    ),
    "qrdqn": ("QRDQN", PLAIN, Discrete(3), {"policy_kwargs": {"n_quantiles": 5}}, None),
    "ddpg": ("DDPG", VECTOR, ACTIONS, {}, {}),
    "td3 cnn": ("TD3", FIRST, ACTIONS, {}, None),
    "sac dict": ("SAC", MIXED, ACTIONS, {}, None),
    "tqc sde": ("TQC", PLAIN, ACTIONS, SDE | {"policy_kwargs": {"clip_mean": 0.05}}, None),
    "sac fixed entropy": ("SAC", PLAIN, ACTIONS, {"ent_coef": 0.1}, None),
    "tqc fixed entropy": ("TQC", PLAIN, ACTIONS, {"ent_coef": 0.1} | network(n_critics=3), None),
    "sac hindsight": ("SAC", GOALS, ACTIONS, HER | {"ent_coef": "auto_0.5"}, {}),
    "dqn hindsight": ("DQN", GOALS, Discrete(3), HER, None),
    "ppo own optimiser": (
        "PPO",
        PLAIN,
        ACTIONS,
        network(optimizer_class=Optimizer, log_std_init=np.float64(-1))
        | {"learning_rate": lambda left: 1e-3 * left, "clip_range_vf": 0.1},
        None,
    ),
    "ppo linear": ("PPO", PLAIN, Discrete(2), network(net_arch=[]), {"norm_obs": False}),
    "a2c two widths": ("A2C", PLAIN, ACTIONS, network(net_arch={"pi": [4], "vf": [8, 8]}), None),
    "ppo shared lstm": (
        "RecurrentPPO",
        PLAIN,
        Discrete(3),
        network(lstm_hidden_size=8, shared_lstm=True, enable_critic_lstm=False),
        None,
    ),
    "sac shared cnn": ("SAC", FIRST, ACTIONS, network(share_features_extractor=True), None),
    "td3 noise": (
        "TD3",
        PLAIN,
        ACTIONS,
        network(net_arch={"pi": [4], "qf": [8]}, activation_fn=torch.nn.LeakyReLU)
        | {"action_noise": real.common.noise.NormalActionNoise(np.zeros(2), np.ones(2))}
        | {"n_steps": 2, "train_freq": (1, "episode")},
        None,
    ),
}


class Noise(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed or 0)
        self.steps = 0
        return self.observation_space.sample(), {"anything": collections.deque([self.step])}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), float(np.sum(action)), False, self.steps == 5, {}

    def compute_reward(self, achieved, desired, info):
        return -np.linalg.norm(achieved - desired, axis=-1)


def trained(folder, name, observations, actions, arguments, normalize):
    env = vec_env.DummyVecEnv([lambda: Noise(observations, actions)])
    env = env if normalize is None else vec_env.VecNormalize(env, **normalize)
    kind = (
        "MultiInput"
        if isinstance(observations, Dict)
        else "Cnn"
        if observations in (LAST, FIRST)
        else "Mlp"
    )
    sizes = (
        {"n_steps": 8}
        if "PPO" in name or name == "A2C"
        else {"learning_starts": 12, "buffer_size": 16}
    )
    sizes |= {} if name == "A2C" else {"batch_size": 8}
    cls = getattr(real, name, None) or getattr(contrib, name)
    model = cls(f"{kind}{'Lstm' * name.startswith('Rec')}Policy", env, seed=0, **sizes, **arguments)
    model.learn(16).save(folder / "model")
    if normalize is not None:
        env.save(folder / "vecnormalize.pkl")
    return model, env


def value(model, observation):
    seen = model.policy.obs_to_tensor(observation)[0]
    if hasattr(model, "critic"):
        values = model.critic(seen, model.policy._predict(seen, deterministic=True))
        return (min(values) if isinstance(values, tuple) else values.mean()).item()
    if hasattr(model, "quantile_net"):
        return model.quantile_net(seen).mean(dim=1).max().item()
    return getattr(model, "q_net", getattr(model.policy, "predict_values", None))(seen).max().item()


@pytest.mark.parametrize("case", CASES)
def test_an_imported_agent_gives_the_same_actions(case, tmp_path):
    model, env = trained(tmp_path, *CASES[case])
    import_policy(tmp_path / "model").save(tmp_path / "policy.safetensors")
    policy, space = canter.load_policy(tmp_path / "policy.safetensors"), CASES[case][1]
    state = memory = None
    for _ in range(20):
        observation = space.sample()
        seen = env.normalize_obs(observation) if CASES[case][-1] is not None else observation
        wanted, state = model.predict(seen, state, deterministic=True)
        action, memory = policy.step(observation, memory)
        np.testing.assert_allclose(action, wanted, atol=1e-5, rtol=0)
    if case in ("ppo", "ppo sde"):
        tensor = model.policy.obs_to_tensor(observation)[0]
        spread = model.policy.get_distribution(tensor).distribution.stddev[0].detach()
        np.testing.assert_allclose(
            policy.distribution(observation).std * [2, 1.5], spread, rtol=1e-4
        )
    if CASES[case][-1] is None and not policy.recurrent:
        loaded = getattr(sb3, CASES[case][0]).load(tmp_path / "model")
        assert loaded.policy.value(observation) == pytest.approx(
            value(model, observation), abs=1e-4
        )
    if not policy.recurrent:
        assert canter.evaluate(policy, Noise(*CASES[case][1:3]), 1, max_steps=2).capped == 1


def rewritten(folder, member, change, compression=zipfile.ZIP_STORED):
    with (
        zipfile.ZipFile(folder / "model.zip") as old,
        zipfile.ZipFile(folder / "new.zip", "w", compression) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))
    return folder / "new.zip"


def test_no_code_in_a_file_runs(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    def with_touch(data):
        pickled = {":serialized:": base64.b64encode(pickle.dumps(Touch())).decode()}
        return json.dumps(json.loads(data) | {"action_space": pickled})

    trained(tmp_path, *CASES["ppo normalised"])
    (tmp_path / "other.pkl").write_bytes(pickle.dumps(Touch()))
    for model, normalizer in [
        (lambda: rewritten(tmp_path, "data", with_touch), None),
        (lambda: rewritten(tmp_path, "policy.pth", lambda _: pickle.dumps(Touch())), None),
        (lambda: tmp_path / "model", tmp_path / "other.pkl"),
    ]:
        with pytest.raises(PolicyFileError, match=r"io\.open, which is not on canter's list"):
            import_policy(model(), normalizer)
    assert not (tmp_path / "touched").exists()


def test_the_older_torch_format_opens_and_a_cut_file_is_named(tmp_path):
    model, _ = trained(tmp_path, *CASES["ppo"])
    torch.save(model.policy.state_dict(), tmp_path / "old", _use_new_zipfile_serialization=False)
    old = (tmp_path / "old").read_bytes()
    policies = map(
        import_policy, [tmp_path / "model", rewritten(tmp_path, "policy.pth", lambda _: old)]
    )
    np.testing.assert_equal(*(policy.weights for policy in policies))
    for length in (0, 100, len(old) - 4):
        with pytest.raises(PolicyFileError, match=r"new\.zip"):
            import_policy(rewritten(tmp_path, "policy.pth", lambda _, n=length: old[:n]))


@pytest.mark.parametrize("case", ["sac fixed entropy", "tqc fixed entropy"])
def test_a_fixed_ent_coef_opens_as_sb3_1_saved_it(case, tmp_path):
    trained(tmp_path, *CASES[case])
    variables = io.BytesIO()
    torch.save({"log_ent_coef": None, "ent_coef_tensor": torch.tensor(0.1)}, variables)
    old = rewritten(tmp_path, "pytorch_variables.pth", lambda _: variables.getvalue())
    np.testing.assert_equal(import_policy(old).weights, import_policy(tmp_path / "model").weights)
    assert getattr(sb3, CASES[case][0]).load(old).ent_coef == 0.1


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_statistics_of_goals_open_as_sb3_1_saved_them(protocol, tmp_path):
    """It kept the keys as a set, which Python 3.7's pickles hold as a call of `builtins.set`."""
    _, env = trained(tmp_path, *CASES["sac hindsight"])
    env.obs_keys = set(GOALS.keys())
    (tmp_path / "old.pkl").write_bytes(pickle.dumps(env, protocol))
    policies = (import_policy(tmp_path / "model", x) for x in (None, tmp_path / "old.pkl"))
    np.testing.assert_equal(*(policy.weights for policy in policies))


def test_a_model_that_was_zipped_again_with_compression_opens(tmp_path):
    trained(tmp_path, *CASES["ppo cnn"])
    packed = rewritten(tmp_path, None, None, zipfile.ZIP_DEFLATED)
    np.testing.assert_equal(*(import_policy(x).weights for x in (packed, tmp_path / "model")))


def test_an_extractor_of_the_users_own_is_refused(tmp_path):
    class Doubling(real.common.torch_layers.FlattenExtractor):
        def forward(self, observations):
            return 2 * super().forward(observations)

    trained(
        tmp_path,
        "PPO",
        PLAIN,
        ACTIONS,
        {"policy_kwargs": {"features_extractor_class": Doubling}},
        None,
    )
    with pytest.raises(PolicyFileError, match="policy_kwargs"):
        import_policy(tmp_path / "model")


def test_the_command_needs_the_statistics_and_overwrites_nothing(tmp_path):
    trained(tmp_path, *CASES["ppo normalised"])
    (tmp_path / "vecnormalize.pkl").rename(tmp_path / "elsewhere.pkl")
    assert "--normalizer" in command(tmp_path, "import model.zip p.safetensors", check=False).stderr
    line = "import model.zip p.safetensors --normalizer elsewhere.pkl"
    assert "statistics     elsewhere.pkl" in command(tmp_path, line).stdout
    assert "--overwrite" in command(tmp_path, line, check=False).stderr


@pytest.mark.usefixtures("quick_compilation")
def test_a_script_loads_sb3s_files_and_trains_on(tmp_path, caplog):
    model, env = trained(tmp_path, *CASES["ppo normalised"])
    raw = sb3.DummyVecEnv([lambda: Noise(VECTOR, Discrete(3))])
    ours = sb3.VecNormalize.load(tmp_path / "vecnormalize.pkl", raw)
    ours.save(tmp_path / "again.pkl")
    ours = sb3.VecNormalize.load(tmp_path / "again.pkl", raw)
    np.testing.assert_allclose(seen := ours.reset(), env.normalize_obs(raw.reset()), atol=1e-6)
    with pytest.raises(ConfigError, match=r"VecNormalize\.load"):
        sb3.PPO.load(tmp_path / "model", sb3.VecNormalize(raw))
    loaded = sb3.PPO.load(tmp_path / "model", ours, learning_rate=0.0)
    assert loaded.learn(8, reset_num_timesteps=False).num_timesteps == 24
    assert "Optimisers are new" in caplog.text
    wanted = model.policy.get_distribution(torch.tensor(seen)).distribution.probs.detach()
    np.testing.assert_allclose(loaded.policy.distribution(seen).probabilities, wanted, atol=1e-6)
    raw_value = (
        loaded.agent.value(seen[0]) * loaded.agent._run.collector.state.normalizer.reward_scale
    )
    assert raw_value == pytest.approx(value(model, seen[0]), abs=1e-5)
    assert "normalizer.returns.mean" in loaded.get_parameters()
    with pytest.raises(ConfigError, match="statistics of its own"):
        sb3.PPO("MlpPolicy", sb3.VecNormalize(raw), n_steps=8).set_env(ours)
    loaded.save(tmp_path / "ours")
    with pytest.raises(ConfigError, match="cannot be joined"):
        import_policy(tmp_path / "ours")


def test_an_off_policy_model_brings_its_critics_their_targets_and_its_temperature(tmp_path):
    model, _ = trained(tmp_path, *CASES["sac dict"])
    state = sb3.SAC.load(tmp_path / "model", Noise(MIXED, ACTIONS)).agent.get_state()
    networks = {name.removeprefix("learned.learned.networks."): x for name, x in state.items()}
    assert np.array_equal(networks["targets"], networks["critics.vector"])
    wanted = sum(x.abs().sum().item() for x in model.critic.parameters())
    assert abs(networks["targets"]).sum() == pytest.approx(wanted, rel=1e-5)
    assert networks["log_ent_coef.vector"] == pytest.approx(model.log_ent_coef.item(), rel=1e-4)


def test_a_policy_class_of_the_users_own_is_refused_and_masks_carry_over(tmp_path):
    class Own(real.common.policies.ActorCriticPolicy):
        pass

    real.PPO(Own, "CartPole-v1").save(tmp_path / "own")
    with pytest.raises(PolicyFileError, match="a policy class from tests"):
        import_policy(tmp_path / "own")
    contrib.MaskablePPO("MlpPolicy", "CartPole-v1").save(tmp_path / "masked")
    policy = import_policy(tmp_path / "masked")
    assert [policy(np.ones(4), action_mask=mask) for mask in np.eye(2)] == [0, 1]
