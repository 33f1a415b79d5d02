import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from gymnasium.spaces import Box, Discrete, Tuple
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given, settings

import canter
from canter import ConfigError, DivergedError, Policy, PolicyFileError, load_policy
from canter.networks.decoder import Decoder
from canter.networks.gaussian import GaussianCategorical
from canter.networks.network import Architecture
from canter.networks.preprocessor import Preprocessor
from canter.spaces import Layout
from canter.storage.formats import POLICY
from tests.probes import assert_exactly_in
from tests.strategies import spaces

VECTOR, CHOICE = Box(-1, 1, (3,)), Discrete(4)


def random_policy(observations=VECTOR, actions=CHOICE):
    parts = Preprocessor(Layout(observations), True), Decoder(Layout(actions))
    actor, rng = GaussianCategorical(*parts, Architecture((8,), "tanh")), np.random.default_rng(0)
    # Transposed, since safetensors scrambles arrays that are not in C order.
    weights = {
        k: np.float32(rng.normal(size=shape[::-1])).T for k, shape in actor.policy_shapes.items()
    }
    return Policy(actor, weights, {"steps": 7})


@settings(max_examples=60)
@given(spaces, spaces)
def test_any_spaces_give_the_same_valid_actions_after_loading(
    tmp_path_factory, observations, actions
):
    policy, path = (
        random_policy(observations, actions),
        tmp_path_factory.mktemp("p") / "p.safetensors",
    )
    policy.save(path)
    loaded = load_policy(path)
    assert (loaded.observation_space, loaded.action_space) == (observations, actions)
    batched = batch_space(observations, 4)
    batched.seed(0)
    batch = batched.sample()
    assert data_equivalence(loaded(batch), policy(batch), exact=True)
    for one in iterate(batched, batch):
        assert_exactly_in(loaded(one), actions)
        assert_exactly_in(loaded(one, deterministic=False), actions)


def test_a_policy_can_be_sent_to_another_process():
    policy = random_policy(Discrete(3), Box(100, 200, (2,)))
    assert (pickle.loads(pickle.dumps(policy))([0, 1, 2]) == policy([0, 1, 2])).all()


def test_one_observation_and_a_batch_agree():
    policy, batch = (
        random_policy(actions=Box(-9, 9, (2,))),
        np.random.default_rng(0).normal(size=(3, 3)),
    )
    assert policy(batch) == pytest.approx(np.array([policy(list(row)) for row in batch]), abs=1e-5)


def test_a_policy_is_deterministic_unless_asked_to_sample():
    policy, batch = random_policy(), np.zeros((200, 3))
    assert len(set(policy(batch))) == 1
    draws = [policy(batch, deterministic=False, rng=np.random.default_rng(1)) for _ in range(2)]
    assert len(set(draws[0])) > 1
    assert (draws[0] == draws[1]).all()


@pytest.mark.parametrize(
    ("observation", "cause"),
    [
        (np.zeros(4), r"shape \(4,\)"),
        (0.5, r"shape \(\)"),
        ((np.zeros(3), {}), "reset"),
        ([0, np.nan, 0], "NaN"),
        ({"a": 1}, "Expected numbers"),
    ],
)
def test_an_observation_of_the_wrong_kind_is_refused(observation, cause):
    with pytest.raises(ConfigError, match=cause):
        random_policy()(observation)


@pytest.fixture
def path(tmp_path):
    random_policy().save(tmp_path / "policy.safetensors")
    return tmp_path / "policy.safetensors"


def test_every_cut_and_every_flipped_bit_is_noticed(path):
    whole, reference = path.read_bytes(), load_policy(path)
    for at in range(0, len(whole), 7):
        path.write_bytes(whole[:at])
        with pytest.raises(PolicyFileError, match=r"policy\.safetensors"):
            load_policy(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(PolicyFileError, match=r"policy\.safetensors"):
            load_policy(path)
    assert reference.origin == {"steps": 7}


def test_a_newer_format_asks_for_an_upgrade(path):
    safetensors.numpy.save_file({}, path, {"canter": json.dumps({"format": POLICY.version + 1})})
    with pytest.raises(PolicyFileError, match=f"format {POLICY.version + 1}.*Upgrade"):
        load_policy(path)


def test_other_files_are_told_apart(path):
    safetensors.numpy.save_file({"x": np.zeros(1)}, path)
    with pytest.raises(PolicyFileError, match="not a policy file: it is a safetensors file"):
        load_policy(path)
    with pytest.raises(PolicyFileError, match="no such file"):
        load_policy(path.with_name("missing"))


def test_diverged_weights_never_replace_a_good_file(path):
    good, before = random_policy(), path.read_bytes()
    broken = Policy(good.actor, good.weights | {"actor.0.bias": np.full(8, np.nan)}, {})
    with pytest.raises(DivergedError):
        broken.save(path)
    assert path.read_bytes() == before


def test_a_policy_of_format_3_still_opens_and_balances_the_pole():
    policy = load_policy(Path(__file__).with_name("data") / "format_3" / "pole.safetensors")
    assert canter.evaluate(policy, "CartPole-v1", 5, seed=0).mean == 500


def test_the_distribution_is_the_one_that_actions_are_drawn_from():
    actions = Tuple([Discrete(3, start=5), Box(100, 200, (1,))])
    policy, observation = random_policy(actions=actions), [0.1, 0.2, 0.3]
    weights = policy.weights | {"actor.1.weight": policy.weights["actor.1.weight"] / 20}
    weights |= {"actor.1.bias": np.float32([0.2, 0, 1, 0]), "actor.log_std": np.float32([-3])}
    policy = Policy(policy.actor, weights, {})
    shown = policy.distribution(observation)
    choice, force = policy(
        [observation] * 20_000, deterministic=False, rng=np.random.default_rng(0)
    )
    assert np.bincount(choice - 5) / 20_000 == pytest.approx(shown.probabilities, abs=0.01)
    assert (force.mean(), force.std()) == pytest.approx(
        (150 + 50 * shown.mean[0], 50 * shown.std[0]), abs=0.1
    )
    peak = np.log(shown.probabilities[1] / shown.std[0] / np.sqrt(2 * np.pi))
    assert shown.log_prob((6, 150 + 50 * (shown.mean + shown.std))) == pytest.approx(
        peak - 0.5, abs=1e-4
    )
    assert policy.distribution([observation] * 2).probabilities.shape == (2, 3)
    with pytest.raises(ConfigError, match="is 4, which is outside its space"):
        shown.log_prob((4, [150.0]))


@pytest.mark.parametrize("use_sde", [False, True])
def test_a_squashed_density_sums_to_one_and_has_the_mean_of_its_samples(use_sde):
    with canter.Agent(
        canter.SAC(use_sde=use_sde, buffer_size=9), "Pendulum-v1", backend="serial", seed=0
    ) as agent:
        policy, torques = agent.policy, np.linspace(-2, 2, 20_001)[:, None]
    mass = np.exp(policy.distribution([1, 0, 1]).log_prob(torques)) / 10_000
    drawn = policy([[1, 0, 1]] * 10_000, deterministic=False, rng=np.random.default_rng(0))
    assert (mass.sum(), mass @ torques[:, 0]) == pytest.approx((1, drawn.mean()), abs=0.03)


def test_dqn_gives_its_values_and_td3_its_one_action():
    with canter.Agent(
        canter.DQN(buffer_size=9, n_quantiles=3), "Acrobot-v1", backend="serial"
    ) as agent:
        shown, action = agent.policy.distribution(np.ones(6)), agent.policy(np.ones(6))
        assert shown.values.max() == pytest.approx(agent.value(np.ones(6)), abs=1e-6)
    assert shown.probabilities[action] == 1 and shown.values.argmax() == action
    with canter.Agent(canter.TD3(buffer_size=9), "Pendulum-v1", backend="serial") as agent:
        shown = agent.policy.distribution(np.ones(3))
    assert (2 * shown.mean, shown.std) == (pytest.approx(agent.policy(np.ones(3))), 0)


def test_a_policy_of_format_3_still_gives_the_same_distribution():
    """It has a CNN, an LSTM, layer norm, a normaliser and masks."""
    policy = load_policy(Path(__file__).with_name("data") / "format_3" / "recurrent.safetensors")
    observation = {"picture": np.arange(70, dtype=np.uint8).reshape(2, 5, 7), "speed": [0.5]}
    _, memory = policy.step(observation, action_mask=[1, 1, 1])
    shown = policy.distribution(observation, memory, action_mask=[1, 0, 1])
    assert shown.probabilities == pytest.approx([0.651011, 0.0, 0.348989], abs=1e-5)


@pytest.mark.parametrize("name", ["advised", "options", "heads", "graph"])
def test_a_policy_of_format_3_still_gives_the_same_outputs(name):
    folder = Path(__file__).with_name("data") / "format_3"
    observation, wanted = json.loads((folder / "outputs.json").read_text())[name]
    shown = load_policy(folder / f"{name}.safetensors").distribution(observation)
    outputs = shown.probabilities if shown.values is None else shown.values
    assert outputs == pytest.approx(wanted, abs=1e-6)


def test_a_policy_of_format_4_keeps_its_offsets_and_stretches_its_image():
    policy = load_policy(Path(__file__).with_name("data") / "format_4" / "stretched.safetensors")
    board, weights = np.uint8(100 + np.arange(256).reshape(16, 16) % 5), policy.weights
    shown = policy.distribution({"board": board, "time": [1.7e9 + 5, 0.25]})
    assert shown.probabilities == pytest.approx([0.526765, 0.251294, 0.221940], abs=1e-5)
    inputs = np.r_[(board.ravel() - 100) * 63 / 255, (5 - 1) * 0.5, 0.25 * 2]
    hidden = np.tanh(inputs @ weights["actor.0.weight"] + weights["actor.0.bias"])
    odds = np.exp(hidden @ weights["actor.1.weight"] + weights["actor.1.bias"])
    assert shown.probabilities == pytest.approx(odds / odds.sum(), abs=1e-5)
