import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from canter import DQN, PPO, Agent, ConfigError, evaluate
from canter.networks.cnn import choose_cnn
from canter.networks.convolution import by_xla
from tests.probes import Sampled


@pytest.mark.parametrize(
    ("shape", "batch"),
    [((4, 84, 84), 19), ((2, 39, 50, 3), 3), ((21, 17, 3), 2), ((5, 7), 1), ((3, 7, 8, 2), 2)],
)
def test_numpy_and_the_cpus_products_agree_with_xlas_convolution(shape, batch):
    cnn, rng = choose_cnn("cnn", shape, "auto", alone=True), np.random.default_rng(0)
    weights, images = cnn.init(rng, None), rng.integers(256, size=(batch, *shape), dtype=np.uint8)
    layers = [
        (weights[f"cnn.{n}.weight"], weights[f"cnn.{n}.bias"]) for n in range(len(cnn.convolutions))
    ]
    shaped = images.reshape(batch, *cnn.image)

    def with_gradient(convolve):
        return jax.jit(jax.value_and_grad(lambda layers: (convolve(layers) ** 2).mean()))(layers)

    ours = with_gradient(lambda layers: cnn._in_chunks(layers, shaped))
    xlas = with_gradient(lambda layers: cnn._convolve(by_xla, layers, shaped))
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(xlas), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-4 * abs(b).max())
    np.testing.assert_allclose(
        cnn(weights, images), jax.jit(cnn.__call__)(weights, images), atol=1e-5
    )


def image(*shape):
    return Box(0, 255, shape, np.uint8)


def test_the_network_follows_from_the_spaces():
    def shapes(space, **settings):
        with Agent(PPO(**settings), lambda: Sampled(space, Discrete(2))) as agent:
            return {
                k[:-7]: x.shape for k, x in agent.policy.weights.items() if k.endswith("weight")
            }

    nature = [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (3136, 512), (512, 2)]
    assert [*shapes(image(4, 84, 84)).values()] == [*shapes(image(84, 84, 4)).values()] == nature
    assert shapes(image(8, 8, 3), encoder="flatten")["actor.0"] == (192, 64)
    mixed = shapes(Dict(a=image(3, 40, 40), b=Box(0, 1, (7,)), c=image(7, 7, 3), d=image(2, 2)))
    assert (mixed["encoder.0.3"], mixed["encoder.2.0"]) == ((64, 256), (3, 3, 3, 16))
    assert mixed["actor.0"] == (256 + 7 + 128 + 4, 64)
    assert shapes(image(16, 10, 10))["encoder.0.0"] == (3, 3, 16, 16)
    assert shapes(Box(0, 1, (10, 10, 4)))["actor.0"] == (400, 64)
    assert shapes(Box(0, 1, (10, 10, 4)), encoder="small")["encoder.0.0"] == (3, 3, 4, 16)
    with pytest.raises(ConfigError, match="at least 36 pixels"):
        shapes(image(20, 20), encoder="nature")


class Bar(Sampled):
    """A bar, anywhere in a noisy picture. The action is to say whether it stands or lies."""

    def __init__(self):
        super().__init__(image(9, 9, 1), Discrete(2))

    def observe(self):
        picture = self.np_random.integers(60, size=(9, 9, 1), dtype=np.uint8)
        (row, column), self.stands = self.np_random.integers(7, size=2), self.np_random.integers(2)
        picture[row : row + 1 + 2 * self.stands, column : column + 3 - 2 * self.stands] = 255
        return picture

    def step(self, action):
        reward = float(action == self.stands)
        return self.observe(), reward, True, False, {}


@pytest.mark.parametrize(
    "algorithm",
    [PPO(n_steps=64, n_epochs=4, learning_rate=1e-3), DQN(learning_rate=1e-3, buffer_size=2000)],
    ids=["ppo", "dqn"],
)
def test_a_cnn_learns_to_see(algorithm):
    with Agent(algorithm, Bar, n_envs=2, seed=0, backend="serial") as agent:
        assert evaluate(agent.learn(3000).policy, Bar, 200, seed=0).mean > 0.95
