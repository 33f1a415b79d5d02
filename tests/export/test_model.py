import functools

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector.utils import batch_space

import canter
from canter import A2C, DDPG, DQN, PPO, SAC, TD3, TQC, Policy
from canter.algorithms.interface import Task
from canter.export import graph
from canter.spaces import Layout, choices
from tests.algorithms.small import SMALL
from tests.probes import Target, continuous_actions, every_action, every_observation

VECTOR, TORQUE = Box(-np.inf, np.inf, (5,)), Box(-2, 2, (2,))
CASES = {
    "every space": (PPO(net_arch=[8]), every_observation(), every_action(), {}),
    "masks": (A2C(net_arch=[8], activation_fn="gelu"), VECTOR, every_action(), {"masked": True}),
    "lstm": (PPO(lstm_hidden_size=6), VECTOR, MultiDiscrete([3, 2]), {"masked": True}),
    "ppo gsde": (PPO(use_sde=True, activation_fn="elu"), VECTOR, TORQUE, {}),
    "nature": (TD3(), Box(0, 255, (4, 36, 40), np.uint8), TORQUE, {}),
    "grid": (PPO(encoder="small"), Box(0, 1, (16, 17, 2)), Discrete(3), {}),
    "pixels": (PPO(encoder="flatten"), Box(0, 255, (4, 4), np.uint8), TORQUE, {}),
    "dueling": (DQN(dueling=True, n_quantiles=3), VECTOR, Discrete(4, start=2), {"masked": True}),
    "ddpg": (DDPG(activation_fn="leaky_relu"), Discrete(7), continuous_actions(), {}),
    "td3": (TD3(layer_norm=True, activation_fn="silu"), VECTOR, TORQUE, {}),
    "sac gsde": (SAC(use_sde=True), VECTOR, TORQUE, {}),
    "tqc": (TQC(), every_observation(), TORQUE, {}),
}


def random_policy(algorithm, observations, actions, options):
    actor = algorithm.actor(Task(Layout(observations), Layout(actions), 1, True, **options))
    rng = np.random.default_rng(0)
    weights = {
        name: (rng.standard_normal(shape) / np.prod(shape[:-1]) ** 0.5).astype(np.float32)
        for name, shape in actor.policy_shapes.items()
    }
    for name in weights:
        weights[name] *= 0.1 if name.endswith("bias") else 1
    return Policy(actor, weights, {})


def extreme_observations(space):
    """Every tenth row of each Box is at a bound, or at a million where there is none."""
    batch = batch_space(space, 1000)
    batch.seed(0)
    leaves = Layout(space).split(batch.sample())
    for leaf, own in zip(leaves, Layout(space).leaves, strict=True):
        if isinstance(own, Box):
            leaf[::20], leaf[10::20] = (
                np.maximum(own.low, -(10**6), dtype=float),
                np.minimum(own.high, 10**6, dtype=float),
            )
    return leaves


@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_gives_the_policys_actions(case, tmp_path):
    policy, rng = random_policy(*CASES[case]), np.random.default_rng(0)
    assert canter.export_onnx(policy, tmp_path / "a.onnx").difference <= 1e-5
    observations, actions = Layout(policy.observation_space), Layout(policy.action_space)
    leaves, mask, memory = extreme_observations(policy.observation_space), None, None
    if policy.masked:
        draws = [rng.random((1000, count)) for count in choices(actions)]
        mask = np.hstack([draw > draw.min(1, keepdims=True) for draw in draws]).astype(np.int8)
    if policy.recurrent:
        memory = rng.uniform(-1, 1, (1000, 12)).astype(np.float32)
    action, after = policy.step(observations.join(leaves), memory, action_mask=mask)
    expected = [*actions.split(action), *[after] * policy.recurrent]
    assert len(np.unique(expected[0])) > 1

    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    inputs = [x for x in (*leaves, mask, memory) if x is not None]
    for rows in (slice(None), slice(1)):
        feed = {end.name: x[rows] for end, x in zip(session.get_inputs(), inputs, strict=True)}
        for got, wanted in zip(session.run(None, feed), expected, strict=True):
            size = 200 if wanted.max() > 100 else 1  # At 200, float32 has steps of 1.5e-5.
            np.testing.assert_allclose(got, wanted[rows], 0, 1e-5 * size, strict=True)


def test_a_trained_policy_takes_raw_observations_under_plain_names(tmp_path):
    env = functools.partial(Target, 1000.0)
    with canter.Agent(SMALL["ppo"], env, n_envs=2, normalize=True, seed=0) as agent:
        export = canter.export_onnx(agent.learn(3000).policy, tmp_path / "a.onnx")
    assert export[:2] == (["observation: float32 (batch, 1)"], ["action: float32 (batch, 1)"])
    feed = {"observation": np.float32([[999.5], [1000.5]])}
    [action] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, feed)
    assert action[:, 0] == pytest.approx([-0.5, 0.5], abs=0.2)


@pytest.mark.parametrize("case", ["ppo gsde", "dueling"])
def test_a_model_that_disagrees_is_not_written(case, tmp_path, monkeypatch):
    exact = graph.Traced.dot
    monkeypatch.setattr(graph.Traced, "dot", lambda x, weight: exact(x, weight.round(2)))
    with pytest.raises(canter.ExportError, match="nothing was written"):
        canter.export_onnx(random_policy(*CASES[case]), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())
