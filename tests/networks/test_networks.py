import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from hypothesis import given

from canter.networks.decoder import Decoder
from canter.networks.encoders import Encoder
from canter.networks.gaussian import LOG_STD, GaussianCategorical
from canter.networks.mlp import MLP
from canter.networks.network import Architecture
from canter.networks.noise import Noise
from canter.networks.preprocessor import Preprocessor
from canter.spaces import Layout, is_image
from tests.strategies import spaces


@given(spaces)
def test_flattening_follows_gymnasium_with_images_scaled(space):
    space.seed(0)
    layout = Layout(space)
    leaves = layout.split(space.sample())
    expected = [
        gymnasium.spaces.flatten(leaf, value) / (255 if is_image(leaf) else 1)
        for leaf, value in zip(layout.leaves, leaves, strict=True)
    ]
    preprocess, batch = Preprocessor(layout, False), tuple(np.asarray(x)[None] for x in leaves)
    features = Encoder("", preprocess, "flatten")({}, preprocess({}, batch))
    assert features.dtype == np.float32
    assert features[0] == pytest.approx(np.concatenate(expected), rel=1e-6)


def test_blackjack_gives_45_values():
    layout = Layout(gymnasium.make("Blackjack-v1").observation_space)
    assert Encoder("", Preprocessor(layout, True), "auto").size == 45


def test_bounds_are_rescaled_and_missing_ones_are_not():
    top = np.finfo(np.float32).max
    space = Box(np.float32([100, -np.inf, 0, -top]), np.float32([200, np.inf, np.inf, top]))
    actions = np.float32([[-1] * 4, [0] * 4, [0.5] * 4, [7] * 4])
    expected = [[100, -1, 0, -1], [150, 0, 0, 0], [175, 0.5, 0.5, 0.5], [200, 7, 7, 7]]
    assert Decoder(Layout(space))(actions)[0].tolist() == expected


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("tanh", [-0.761594, 0.964028]),
        ("relu", [0, 2]),
        ("leaky_relu", [-0.01, 2]),
        ("elu", [-0.632121, 2]),
        ("silu", [-0.268941, 1.761594]),
    ],
)
@pytest.mark.parametrize("xp", [np, jnp])
def test_activations(activation, expected, xp):
    network = MLP("n", (2, 2, 2), activation)
    weights = {name: np.eye(2) if "weight" in name else np.zeros(2) for name in network.shapes}
    assert np.asarray(network(weights, xp.asarray([[-1.0, 2.0]])))[0] == pytest.approx(
        expected, abs=1e-6
    )


@pytest.fixture
def mixed():
    actions = Layout(Tuple([Discrete(2), Box(-1, 1, (1,)), MultiDiscrete([3])]))
    actor = GaussianCategorical(
        Preprocessor(Layout(Box(0, 1)), False), Decoder(actions), Architecture((), "tanh")
    )
    output = np.float32([[0.5, *np.log([0.25, 0.75]), *np.log([1, 2, 7])]])
    return actor, {LOG_STD: np.log(np.float32([2]))}, output


def test_log_probability_is_that_of_the_unclipped_sample(mixed):
    actor, weights, output = mixed
    noise = Noise(np.float32([[3]]), None, np.float32([[9, 0, 0, 9, 0]]))
    sample = actor.sample(weights, output, noise)
    assert sample.tolist() == [[6.5, 0, 1]]
    assert actor.decoder(sample)[1].tolist() == [[1]]
    expected = -4.5 - np.log(2 * np.sqrt(2 * np.pi)) + np.log(0.25 * 0.2)
    assert actor.sample_log_prob(weights, output, noise) == pytest.approx([expected], rel=1e-6)


def test_samples_follow_the_distribution_and_its_entropy(mixed):
    actor, weights, output = mixed
    output, noise = (
        output.repeat(50_000, 0),
        actor.noise.draw_numpy(np.random.default_rng(0), 50_000),
    )
    sample = actor.sample(weights, output, noise)
    assert (sample[:, 0].mean(), sample[:, 0].std()) == pytest.approx((0.5, 2), abs=0.03)
    assert np.bincount(sample[:, 2].astype(int)) / 50_000 == pytest.approx(
        [0.1, 0.2, 0.7], abs=0.01
    )
    surprise = -actor.log_prob(weights, output, sample).mean()
    assert actor.entropy(weights, output)[0] == pytest.approx(surprise, abs=0.02)
