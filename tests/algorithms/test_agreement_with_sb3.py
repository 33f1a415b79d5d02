"""Losses, gradients and updated weights beside SB3's, on the same weights and batch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from canter import PPO, SAC
from canter.algorithms import sac
from canter.algorithms.interface import Lens, Task
from canter.algorithms.optimizer import Trained
from canter.experience import Rollout
from canter.networks.weights import pack, unpack
from canter.schedules import Clock
from canter.spaces import Layout
from tests.probes import Sampled

sb3 = pytest.importorskip("stable_baselines3")
torch = pytest.importorskip("torch")

OBSERVATIONS, CONTINUOUS, SIZE = Box(-9, 9, (5,)), Box(-1, 1, (2,)), 32
CLOCK = Clock(jnp.float32(1), jnp.float32(2))


def peer(algorithm, actions, **settings):
    model = algorithm("MlpPolicy", Sampled(OBSERVATIONS, actions), seed=0, device="cpu", **settings)
    model.set_logger(sb3.common.logger.Logger(None, []))
    return model, Task(Layout(OBSERVATIONS), Layout(actions), 1, False)


def linear(name, modules, read):
    layers = [module for module in modules if isinstance(module, torch.nn.Linear)]
    return {
        f"{name}.{index}.{part}": read(getattr(layer, part)).detach().numpy().T.copy()
        for index, layer in enumerate(layers)
        for part in ("weight", "bias")
    }


def value_of(parameter):
    return parameter


def first_gradient(optimizer):
    """After one step, Adam's running mean is a tenth of the gradient."""
    return lambda parameter: 10 * optimizer.state[parameter]["exp_avg"]


def ppo_weights(policy, read=value_of):
    weights = linear("actor", [*policy.mlp_extractor.policy_net, policy.action_net], read)
    weights |= linear("critic", [*policy.mlp_extractor.value_net, policy.value_net], read)
    if hasattr(policy, "log_std"):
        weights["actor.log_std"] = read(policy.log_std).detach().numpy().copy()
    return weights


def assert_close(ours, theirs, atol=2e-6):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=2e-4, atol=atol, err_msg=name)


@pytest.mark.parametrize(
    ("actions", "settings"),
    [
        (Discrete(3), {}),
        (CONTINUOUS, {}),
        (MultiDiscrete([2, 4, 4]), {"normalize_advantage": False, "max_grad_norm": 1e6}),
        (CONTINUOUS, {"clip_range_vf": 0.02, "vf_coef": 0.9, "gae_lambda": 0.7, "gamma": 0.9}),
        (CONTINUOUS, {"target_kl": 0.01}),
    ],
)
@pytest.mark.parametrize("n_epochs", [1, 8])
def test_ppo(actions, settings, n_epochs):
    """Later epochs move the policy far enough for the clipping to act."""
    shared = {"n_steps": SIZE, "batch_size": SIZE, "ent_coef": 0.03, "learning_rate": 3e-3}
    settings = shared | settings | {"n_epochs": n_epochs}
    (model, task), ours = peer(sb3.PPO, actions, **settings), PPO(**settings)
    policy, weights, rng = model.policy, ppo_weights(model.policy), np.random.default_rng(0)
    observation, final = np.float32(rng.normal(size=(2, SIZE + 1, 1, 5)))
    reward = np.float32(rng.normal(size=(SIZE, 1)))
    terminated, truncated = rng.random((2, SIZE, 1)) < 0.15
    ended = terminated | truncated
    with torch.no_grad():
        for t in range(SIZE):
            action, value, log_prob = policy(torch.tensor(observation[t]))
            future = policy.predict_values(torch.tensor(final[t])).item()
            paid = reward[t] + ours.gamma * future * (truncated[t] & ~terminated[t])
            start = ended[t - 1] if t else True
            model.rollout_buffer.add(observation[t], action.numpy(), paid, start, value, log_prob)
        last_value = policy.predict_values(torch.tensor(observation[-1]))
    model.rollout_buffer.compute_returns_and_advantage(last_value, ended[-1])
    action = np.float32(model.rollout_buffer.actions)
    output = ours.actor(task).network(weights, observation[:-1, 0])[:, None]
    successor = np.where(ended[..., None], final[:-1], observation[1:])
    rollout = Rollout(
        (observation[:-1],), action, output, reward, terminated, truncated, (successor,)
    )

    model.train()
    shapes, lens = ours.shapes(task), Lens(lambda leaves: leaves[0], lambda reward: reward)
    update = jax.jit(lambda *args: ours.update(task, *args, lens, CLOCK, jax.random.key(0)))
    state, metrics = update(Trained.start(pack(shapes, weights)), rollout)

    logged = model.logger.name_to_value
    names = ["policy_gradient_loss", "value_loss", "entropy_loss", "clip_fraction"]
    names += ["explained_variance"] + ["loss", "approx_kl"] * (n_epochs == 1)
    assert_close(
        {name: metrics[name] for name in names}, {n: logged[f"train/{n}"] for n in names}, 2e-5
    )
    assert (metrics["clip_fraction"] > 0) == (n_epochs > 1)
    assert_close(unpack(shapes, state.vector), ppo_weights(policy), 2e-5)
    if n_epochs == 1:
        gradient = ppo_weights(policy, first_gradient(policy.optimizer))
        assert_close(unpack(shapes, 10 * state.adam.mu), gradient)


def sac_actor(actor, read=value_of):
    weights = linear("actor", actor.latent_pi, read)
    mean, log_std = linear("", [actor.mu], read), linear("", [actor.log_std], read)
    for part in ("weight", "bias"):
        weights[f"actor.2.{part}"] = np.concatenate([mean[f".0.{part}"], log_std[f".0.{part}"]], -1)
    return weights


def sac_critics(critic, read=value_of):
    each = [linear("critic", network, read) for network in critic.q_networks]
    return {name: np.stack([weights[name] for weights in each]) for name in each[0]}


@pytest.mark.parametrize(
    "settings",
    [{}, {"ent_coef": 0.3, "gamma": 0.5}, {"ent_coef": "auto_0.2", "target_entropy": 3.0}],
)
def test_sac(settings, monkeypatch):
    settings = settings | {"tau": 0.1, "learning_rate": 1e-3, "buffer_size": 10}
    model, task = peer(sb3.SAC, CONTINUOUS, policy_kwargs={"net_arch": [16, 16]}, **settings)
    ours, rng = SAC(net_arch=[16, 16], **settings), np.random.default_rng(0)
    actor_shapes, critic_shapes = ours.actor(task).shapes, ours.critic_shapes(task)
    critics = pack(critic_shapes, sac_critics(model.critic))
    networks = ours.init(task, rng).networks._replace(
        actor=Trained.start(pack(actor_shapes, sac_actor(model.actor))),
        critics=Trained.start(critics),
        targets=critics,
    )
    descend = jax.jit(lambda *args: ours.descend(task, *args, 1e-3))
    for step in range(4):
        observation, successor = np.float32(rng.normal(size=(2, SIZE, 5)))
        action, reward = (
            np.float32(rng.uniform(-1, 1, (SIZE, 2))),
            np.float32(rng.normal(size=SIZE)),
        )
        terminated, normal = rng.random(SIZE) < 0.3, np.float32(rng.normal(size=(2, SIZE, 2)))
        columns = observation, action, successor, np.float32(terminated[:, None]), reward[:, None]
        samples = sb3.common.type_aliases.ReplayBufferSamples(*map(torch.tensor, columns))
        draws = iter(torch.tensor(normal))
        monkeypatch.setattr(model.replay_buffer, "sample", lambda *_, s=samples, **__: s)
        monkeypatch.setattr(
            torch.distributions.normal, "_standard_normal", lambda *_, d=draws, **__: next(d)
        )

        model.train(1, SIZE)
        networks, metrics = descend(
            networks, sac.Batch(observation, action, reward, terminated, successor), normal
        )

        assert_close(
            metrics, {name: model.logger.name_to_value[f"train/{name}"] for name in metrics}
        )
        if step == 0:
            gradient = sac_actor(model.actor, first_gradient(model.actor.optimizer))
            assert_close(unpack(actor_shapes, 10 * networks.actor.adam.mu), gradient)
            gradient = sac_critics(model.critic, first_gradient(model.critic.optimizer))
            assert_close(unpack(critic_shapes, 10 * networks.critics.adam.mu), gradient)
    assert_close(unpack(actor_shapes, networks.actor.vector), sac_actor(model.actor), 2e-5)
    assert_close(unpack(critic_shapes, networks.critics.vector), sac_critics(model.critic), 2e-5)
    assert_close(unpack(critic_shapes, networks.targets), sac_critics(model.critic_target), 2e-5)
