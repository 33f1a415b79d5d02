"""Losses and updated weights beside SB3's and sb3-contrib's, on the same weights and batch."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import canter
from canter.algorithms.interface import Lens, Task
from canter.algorithms.off_policy import Batch
from canter.algorithms.optimizer import Trained
from canter.experience import Rollout
from canter.networks.weights import pack, unpack
from canter.schedules import Clock
from canter.spaces import Layout
from tests.probes import Sampled

pytestmark = pytest.mark.usefixtures("quick_compilation")

sb3 = pytest.importorskip("stable_baselines3")
contrib = pytest.importorskip("sb3_contrib")
torch = pytest.importorskip("torch")

VECTOR, IMAGE = Box(-9, 9, (5,)), Box(0, 255, (2, 44, 44), np.uint8)
CONTINUOUS, SIZE = Box(-1, 1, (2,)), 32
CLOCK = Clock(jnp.float32(1), jnp.float32(2))
POLICY_SETTINGS = "net_arch", "n_quantiles", "log_std_init", "use_expln", "lstm_hidden_size"


def peer(algorithm, actions, settings, observations=VECTOR, masked=False):
    own = {name: value for name, value in settings.items() if name not in POLICY_SETTINGS}
    own["policy_kwargs"] = {name: settings[name] for name in settings.keys() - own.keys()}
    if own.pop("rms_prop_like_tf", False):
        from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

        arguments = {"eps": own["rms_prop_eps"]}
        own["policy_kwargs"] |= {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": arguments}
    policy = "MlpLstmPolicy" if "lstm_hidden_size" in settings else "MlpPolicy"
    policy = "CnnPolicy" if observations is IMAGE else policy
    model = algorithm(policy, Sampled(observations, actions), seed=0, device="cpu", **own)
    model.set_logger(sb3.common.logger.Logger(None, []))
    return model, Task(Layout(observations), Layout(actions), 1, False, masked)


def value_of(parameter):
    return parameter.detach().numpy().copy()


def first_gradient(optimizer):
    """After one step, Adam's running mean is a tenth of the gradient."""
    return lambda parameter: 10 * optimizer.state[parameter]["exp_avg"].numpy()


def linear(name, modules, read=value_of):
    layers = [module for module in modules if isinstance(module, torch.nn.Linear)]
    return {
        f"{name}.{index}.{part}": read(getattr(layer, part)).T
        for index, layer in enumerate(layers)
        for part in ("weight", "bias")
    }


def nature(extractor, read):
    weights = {}
    for index, layer in enumerate([*extractor.cnn[:6:2], extractor.linear[0]]):
        kernel = read(layer.weight).reshape(len(layer.weight), -1, *[(8, 4, 3, 2)[index]] * 2)
        kernel = kernel.transpose(2, 3, 1, 0)
        weights[f"encoder.0.{index}.weight"] = kernel if index < 3 else kernel.reshape(-1, 512)
        weights[f"encoder.0.{index}.bias"] = read(layer.bias)
    return weights


def on_policy_weights(policy, read=value_of):
    weights = linear("actor", [*policy.mlp_extractor.policy_net, policy.action_net], read)
    weights |= linear("critic", [*policy.mlp_extractor.value_net, policy.value_net], read)
    if hasattr(policy, "log_std"):
        weights["actor.log_std"] = read(policy.log_std)
    if hasattr(policy.features_extractor, "cnn"):
        weights |= nature(policy.features_extractor, read)
    for name in ("actor", "critic") if hasattr(policy, "lstm_actor") else ():
        lstm = getattr(policy, f"lstm_{name}")
        weights[f"{name}.lstm.weight"] = read(lstm.weight_ih_l0).T
        weights[f"{name}.lstm.loop"] = read(lstm.weight_hh_l0).T
        weights[f"{name}.lstm.bias"] = read(lstm.bias_ih_l0)
    return weights


def assert_close(ours, theirs, atol=2e-6):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=2e-4, atol=atol, err_msg=name)


def collect(model, ours, task, weights):
    """Random steps, in the peer's buffer and as our rollout."""
    policy, rng, recurrent = model.policy, np.random.default_rng(0), bool(ours.lstm_hidden_size)
    shape = 2, SIZE + 1, 1, *task.observations.shapes[0]
    observation, final = np.float32(rng.normal(size=shape))
    if task.observations.space is IMAGE:
        observation, final = rng.integers(256, size=shape, dtype=np.uint8)
    reward = np.float32(rng.normal(size=(SIZE, 1)))
    terminated, truncated = rng.random((2, SIZE, 1)) < 0.15
    ended = terminated | truncated
    first = np.concatenate([[[True]], ended])
    masks = np.int8(rng.random((SIZE, 1, 3)).argsort() > 0)
    states = getattr(model, "_last_lstm_states", None)

    def value_at(observation, start):
        memory = (states.vf, torch.tensor([float(start)])) if recurrent else ()
        return policy.predict_values(torch.tensor(observation), *memory)

    with torch.no_grad():
        for t in range(SIZE):
            seen, extra = torch.tensor(observation[t]), {}
            if recurrent:
                extra = {"lstm_states": states}
                *outputs, states = policy(seen, states, torch.tensor(np.float32(first[t])))
            else:
                extra = {"action_masks": masks[t]} if task.masked else {}
                outputs = policy(seen, **extra)
            action, value, log_prob = outputs
            future = value_at(final[t], False).item() * (truncated[t] & ~terminated[t])
            row = observation[t], action.numpy(), reward[t] + ours.gamma * future, first[t]
            model.rollout_buffer.add(*row, value, log_prob, **extra)
        model.rollout_buffer.compute_returns_and_advantage(
            value_at(observation[-1], False), ended[-1]
        )

    actor, mask, memory, outputs = ours.actor(task), (masks,) * task.masked, None, []
    for t in range(SIZE):
        features = observation[t], *(x[t] for x in mask)
        output, memory = actor(weights, features, None if first[t] else memory)
        outputs.append(output)
    cut = ended.reshape(SIZE, *[1] * (observation.ndim - 1))
    successor = np.where(cut, final[:-1], observation[1:])
    steps = np.float32(model.rollout_buffer.actions), (np.array(outputs),), reward
    return Rollout(
        (observation[:-1], *mask), *steps, terminated, truncated, (successor, *mask), first[:-1]
    )


def update_both(model, ours, task):
    """Our weights and their optimiser, and our metrics, after one update on each side."""
    for name in ("lstm_actor", "lstm_critic") if ours.lstm_hidden_size else ():
        getattr(model.policy, name).bias_hh_l0.requires_grad_(False).zero_()  # We have one bias.
    weights = on_policy_weights(model.policy)
    rollout = collect(model, ours, task, weights)
    model.train()
    start = ours.init(task, np.random.default_rng(0)).weights
    start = start._replace(vector=pack(ours.shapes(task), weights))
    state = ours.init(task, np.random.default_rng(0))._replace(weights=start)
    lens = Lens(lambda leaves: leaves, lambda reward: reward)
    update = jax.jit(lambda *args: ours.update(task, *args, lens, CLOCK, jax.random.key(0)))
    state, metrics = update(state, rollout)
    return state.weights, metrics


def assert_logged(model, metrics, names, atol=2e-5):
    logged = model.logger.name_to_value
    assert_close({n: metrics[n] for n in names}, {n: logged[f"train/{n}"] for n in names}, atol)


SDE = {"use_sde": True, "log_std_init": -1.0}


@pytest.mark.parametrize(
    ("kind", "actions", "n_epochs", "settings"),
    [
        ("plain", Discrete(3), 1, {}),
        ("plain", Discrete(3), 8, {}),
        ("plain", CONTINUOUS, 1, {}),
        ("plain", CONTINUOUS, 8, {}),
        (
            "plain",
            MultiDiscrete([2, 4, 4]),
            8,
            {"normalize_advantage": False, "max_grad_norm": 1e6},
        ),
        ("plain", CONTINUOUS, 8, {"clip_range_vf": 0.02, "vf_coef": 0.9, "gae_lambda": 0.7}),
        ("plain", CONTINUOUS, 8, {"target_kl": 0.01, "gamma": 0.9}),
        ("plain", CONTINUOUS, 8, SDE),
        ("plain", CONTINUOUS, 1, SDE | {"use_expln": True, "log_std_init": 0.5}),
        ("image", Discrete(3), 1, {"learning_rate": 1e-4}),
        ("masked", Discrete(3), 8, {}),
        ("recurrent", CONTINUOUS, 1, {"lstm_hidden_size": 8}),
    ],
)
def test_ppo(kind, actions, n_epochs, settings):
    """Later epochs move the policy far enough for the clipping to act."""
    shared = {"n_steps": SIZE, "batch_size": SIZE, "ent_coef": 0.03, "learning_rate": 3e-3}
    settings = shared | settings | {"n_epochs": n_epochs}
    theirs = {"masked": contrib.MaskablePPO, "recurrent": contrib.RecurrentPPO}.get(kind, sb3.PPO)
    model, task = peer(
        theirs, actions, settings, IMAGE if kind == "image" else VECTOR, kind == "masked"
    )
    ours = canter.PPO(**settings)
    with pytest.MonkeyPatch.context() as patch:
        # Their recurrent minibatch starts at a random step, and its gradient stops there.
        patch.setattr(np.random, "randint", lambda *_: 0)
        trained, metrics = update_both(model, ours, task)

    names = ["policy_gradient_loss", "value_loss", "entropy_loss", "clip_fraction"]
    assert_logged(model, metrics, names + ["explained_variance"] + ["loss"] * (n_epochs == 1))
    assert (metrics["clip_fraction"] > 0) == (n_epochs > 1)
    assert_close(unpack(ours.shapes(task), trained.vector), on_policy_weights(model.policy), 2e-5)
    if n_epochs == 1:
        gradient = on_policy_weights(model.policy, first_gradient(model.policy.optimizer))
        assert_close(unpack(ours.shapes(task), 10 * trained.moments.mu), gradient)


@pytest.mark.parametrize(
    ("actions", "settings"),
    [
        (Discrete(3), {"rms_prop_eps": 1e-3}),
        (Discrete(3), {"rms_prop_eps": 0.5, "rms_prop_like_tf": True, "learning_rate": 0.1}),
        (CONTINUOUS, SDE | {"use_rms_prop": False, "normalize_advantage": True, "gae_lambda": 0.9}),
    ],
)
def test_a2c(actions, settings):
    settings = settings | {"n_steps": SIZE, "ent_coef": 0.03}
    (model, task), ours = peer(sb3.A2C, actions, settings), canter.A2C(**settings)
    trained, metrics = update_both(model, ours, task)
    assert_logged(
        model, metrics, ["policy_loss", "value_loss", "entropy_loss", "explained_variance"]
    )
    assert_close(unpack(ours.shapes(task), trained.vector), on_policy_weights(model.policy), 2e-5)


OFF_POLICY = {"tau": 0.1, "learning_rate": 1e-3, "buffer_size": 10, "net_arch": [16, 16]}


def descend_both(model, ours, task, networks, monkeypatch, share_noise=None):
    """Four minibatches, after each of which the losses agree."""
    rng = np.random.default_rng(0)
    descend = jax.jit(lambda *args: ours.descend(task, *args, 1e-3))
    for step in range(4):
        observation, successor = np.float32(rng.normal(size=(2, SIZE, 5)))
        action = np.float32(rng.uniform(-1, 1, (SIZE, 2)))
        if task.decoder.choices:
            action = np.float32(rng.integers(3, size=(SIZE, 1)))
        reward, terminated = np.float32(rng.normal(size=SIZE)), rng.random(SIZE) < 0.3
        columns = observation, action, successor, np.float32(terminated[:, None]), reward[:, None]
        samples = sb3.common.type_aliases.ReplayBufferSamples(*map(torch.tensor, columns))
        monkeypatch.setattr(model.replay_buffer, "sample", lambda *_, s=samples, **__: s)
        key = jax.random.key(step)
        if share_noise:
            share_noise(key)
        model.logger.name_to_value.clear()
        model.train(1, SIZE)
        batch = Batch((observation,), action, reward, ours.gamma * ~terminated, (successor,))
        networks, losses, _ = descend(networks, batch, key)
        known = [name for name, value in losses.items() if np.isfinite(value)]
        assert_logged(model, losses, known, 2e-6)
        assert known
    return networks


def critics_of(critic):
    each = [linear("critic", network) for network in critic.q_networks]
    return {name: np.stack([weights[name] for weights in each]) for name in each[0]}


def sac_actor(actor):
    if actor.use_sde:
        return linear("actor", [*actor.latent_pi, actor.mu[0]]) | {
            "actor.log_std": value_of(actor.log_std)
        }
    weights = linear("actor", actor.latent_pi)
    mean, log_std = linear("", [actor.mu]), linear("", [actor.log_std])
    for part in ("weight", "bias"):
        weights[f"actor.2.{part}"] = np.concatenate([mean[f".0.{part}"], log_std[f".0.{part}"]], -1)
    return weights


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SAC", {}),
        ("SAC", {"ent_coef": 0.3, "gamma": 0.5}),
        ("SAC", {"ent_coef": "auto_0.2", "target_entropy": 3.0} | SDE),
        ("TQC", {"top_quantiles_to_drop_per_net": 3}),
    ],
)
def test_sac_and_tqc(name, settings, monkeypatch):
    settings = OFF_POLICY | settings
    model, task = peer(sb3.SAC if name == "SAC" else contrib.TQC, CONTINUOUS, settings)
    ours = getattr(canter, name)(**settings)
    actor_shapes, critic_shapes = ours.actor(task).shapes, ours.critics(task).shapes
    critics = pack(critic_shapes, critics_of(model.critic))
    networks = ours.init_networks(task, np.random.default_rng(0))._replace(
        actor=Trained.start(pack(actor_shapes, sac_actor(model.actor))),
        critics=Trained.start(critics),
        targets=critics,
    )

    def share_noise(key):
        normal = np.array(jax.random.normal(key, (2, SIZE, 2)))
        if ours.use_sde:
            normal = np.array(jax.random.normal(key, (1, 1, 32))).reshape(16, 2)
            normal = np.stack([normal] * 2)
        draws = iter(torch.tensor(normal))
        monkeypatch.setattr(
            torch.distributions.normal, "_standard_normal", lambda *_, **__: next(draws)
        )

    networks = descend_both(model, ours, task, networks, monkeypatch, share_noise)
    assert_close(unpack(actor_shapes, networks.actor.vector), sac_actor(model.actor), 2e-5)
    assert_close(unpack(critic_shapes, networks.critics.vector), critics_of(model.critic), 2e-5)
    assert_close(unpack(critic_shapes, networks.targets), critics_of(model.critic_target), 2e-5)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("TD3", {"target_policy_noise": 0.8, "target_noise_clip": 0.9}), ("DDPG", {})],
)
def test_td3_and_ddpg(name, settings, monkeypatch):
    settings = OFF_POLICY | settings
    (model, task), ours = (
        peer(getattr(sb3, name), CONTINUOUS, settings),
        getattr(canter, name)(**settings),
    )
    actor_shapes, critic_shapes = ours.actor(task).shapes, ours.critics(task).shapes

    def vectors():
        actors = (
            pack(actor_shapes, linear("actor", x.mu)) for x in (model.actor, model.actor_target)
        )
        critics = (pack(critic_shapes, critics_of(x)) for x in (model.critic, model.critic_target))
        return dict(
            zip(("actor", "target_actor", "critics", "targets"), [*actors, *critics], strict=True)
        )

    def share_noise(key):
        normal = torch.tensor(np.array(jax.random.normal(key, (SIZE, 2))))
        monkeypatch.setattr(torch.Tensor, "normal_", lambda _, mean, std: std * normal)

    start = vectors()
    start |= {name: Trained.start(start[name]) for name in ("actor", "critics")}
    networks = ours.init_networks(task, np.random.default_rng(0))._replace(**start)
    networks = descend_both(model, ours, task, networks, monkeypatch, share_noise)
    ended = {name: getattr(x, "vector", x) for name, x in networks._asdict().items()}
    assert_close(ended, vectors(), 2e-5)


@pytest.mark.parametrize(
    "settings", [{"max_grad_norm": 0.1}, {"n_quantiles": 7, "max_grad_norm": None}]
)
def test_dqn_and_its_quantile_form(settings, monkeypatch):
    settings, count = OFF_POLICY | settings, settings.get("n_quantiles")
    model, task = peer(contrib.QRDQN if count else sb3.DQN, Discrete(3), settings)
    model.policy.optimizer.param_groups[0]["eps"] = 1e-8
    ours = canter.DQN(**settings)

    def vector():
        weights = linear("actor", model.quantile_net.quantile_net if count else model.q_net.q_net)
        for name in ("actor.2.weight", "actor.2.bias"):  # Theirs are by quantile, then by action.
            x = weights[name]
            weights[name] = x.reshape(*x.shape[:-1], -1, 3).swapaxes(-1, -2).reshape(x.shape)
        return pack(ours.actor(task).shapes, weights)

    networks = ours.init_networks(task, np.random.default_rng(0))
    networks = networks._replace(online=Trained.start(vector()), target=vector())
    networks = descend_both(model, ours, task, networks, monkeypatch)
    np.testing.assert_allclose(networks.online.vector, vector(), atol=2e-5)


@pytest.mark.parametrize("name", ["PPO", "A2C", "DQN", "DDPG", "TD3", "SAC", "TQC"])
def test_the_defaults_are_theirs(name):
    theirs = inspect.signature(getattr(contrib if name == "TQC" else sb3, name)).parameters
    ours = getattr(canter, name)()
    shared = theirs.keys() & ours.names()
    assert len(shared) >= 10
    assert {key: getattr(ours, key) for key in shared} == {
        key: theirs[key].default for key in shared
    }
