"""Behaviour cloning, by maximum likelihood."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from msgspec import Meta

from canter.algorithms.interface import Algorithm
from canter.algorithms.optimizer import Trained
from canter.arrays import Array, Leaves, Scalar
from canter.compiled.programs import program
from canter.compiled.protocol import as_key
from canter.envs.config import without_text
from canter.errors import ConfigError, DivergedError
from canter.networks.actors import Actor
from canter.networks.gaussian import LOG_STD, Gaussian, SquashedGaussian
from canter.networks.preprocessor import Offsets, without_offsets
from canter.networks.weights import Weights, pack, unpack
from canter.normalizer import Normalizer, find_offsets
from canter.policy import Policy, as_batch, as_inputs
from canter.seeds import Stream, branch, generator
from canter.settings import Count, NonNegative, Positive, Settings
from canter.tasks.episodes import as_episodes
from canter.training.plan import make_plan
from canter.training.runtime import prepare_jax
from canter.trajectories import Trajectory

_LEAST_BATCHES, _CHUNK = 50, 1024
"""An epoch over few steps goes round them again. Validation takes this many at a time."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class CloningSettings(Settings):
    epochs: Count = 100
    """The most passes over the episodes."""
    patience: Count = 10
    """Stop after this many without a lower validation loss."""
    validation: Annotated[float, Meta(gt=0, lt=1)] = 0.1
    """The share of the episodes that is held out, and at least one."""
    batch_size: Count = 256
    """Steps in a minibatch."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    blur: NonNegative = 0.1
    """Noise on continuous actions, where their bounds are -1 and 1. It leaves the clone a spread
    to explore with, even if the expert has none."""


class Cloned(NamedTuple):
    policy: Policy
    """From the epoch with the lowest validation loss."""
    training_losses: list[float]
    """The mean negative log-likelihood in each epoch."""
    validation_losses: list[float]
    held_out: list[int]
    """The numbers of the validation episodes."""


def clone(episodes: Any, env: Any, algorithm: str | Algorithm = "ppo", **settings: Any) -> Cloned:
    """A policy that acts as the episodes do, which `Agent(..., start_from=policy)` goes on from.

    Args:
        episodes: Trajectories, a file from `save_episodes`, a Minari data set, or its id.
        env: It gives the spaces and the preset.
        algorithm: PPO, A2C, SAC or TQC, whose actor is the network.
        **settings: Those of `CloningSettings`, or of the agent, such as `seed` or `net_arch`.
    """
    own = CloningSettings(**{k: settings.pop(k) for k in CloningSettings.names() if k in settings})
    prepare_jax()
    plan, recorded = make_plan(algorithm, env, settings), as_episodes(episodes)
    actor, seed = plan.algorithm.actor(plan.task), plan.run.seed or 0
    if not isinstance(actor, Gaussian) or actor.network.lstm:
        raise ConfigError("cloning needs the actor of PPO, A2C, SAC or TQC, without an LSTM.")
    if len(recorded) < 2:
        raise ConfigError(
            f"cloning needs two episodes or more, to hold one out, not {len(recorded)}."
        )
    rng = generator(seed, Stream.WEIGHTS)
    order = rng.permutation(len(recorded)).tolist()
    count = min(max(1, round(own.validation * len(order))), len(order) - 1)
    parts = [_steps(actor, [recorded[n] for n in part]) for part in (order[:count], order[count:])]
    preprocessor = actor.preprocessor
    offsets = find_offsets(preprocessor, parts[1][0])
    held_out, training = (_for_learning(actor, part, offsets) for part in parts)
    normalizer = Normalizer.empty(preprocessor, 1, rewards=False).absorb(
        training[0], None, None, None
    )
    statistics = normalizer.weights(preprocessor)
    first = actor.network.init(rng, 0.01) | {
        LOG_STD: np.full(actor.shapes.get(LOG_STD, 0), -1.0, np.float32)
    }
    trained, key = (
        Trained.start(pack(actor.shapes, first)),
        branch(seed, Stream.UPDATES).generate_state(2),
    )
    training, losses, best = jax.device_put(training), list[tuple[float, float]](), trained.vector
    for epoch in range(own.epochs):
        size = max(len(training[1]), _LEAST_BATCHES * own.batch_size)
        rows = np.resize(
            rng.permutation(len(training[1])), (size // own.batch_size, own.batch_size)
        )
        trained, loss = _epoch(
            actor, trained, statistics, training, rows, own.learning_rate, own.blur, key, epoch
        )
        weights = unpack(actor.shapes, np.asarray(trained.vector)) | statistics
        losses.append((float(loss), _validate(actor, weights, held_out, own.blur, key)))
        if not np.isfinite(losses[-1]).all():
            raise DivergedError(f"cloning diverged in epoch {epoch + 1}. Lower learning_rate.")
        since = epoch - int(np.argmin([each[1] for each in losses]))
        best = best if since else weights
        if since >= own.patience:
            break
    origin = {
        "algorithm": plan.algorithm.name(),
        "env": without_text(plan.env.to_dict()),
        "steps": len(training[1]),
    }
    own_losses, held_losses = map(list, zip(*losses, strict=True))
    actor = dataclasses.replace(actor, preprocessor=preprocessor.with_offsets(offsets))
    return Cloned(Policy(actor, best, origin), own_losses, held_losses, sorted(order[:count]))


Steps = tuple[Leaves, Array]
"""Raw observations, and actions as the learner has them."""


def _steps(actor: Actor, episodes: Sequence[Trajectory]) -> Steps:
    observations, actions = [], []
    for episode in episodes:
        mask = episode.action_mask if actor.preprocessor.masked else None
        observations.append(as_inputs(actor, episode.observation, mask)[0])
        actions.append(
            actor.decoder.invert(as_batch(actor.decoder.layout, episode.action, "action")[0])
        )
        if len(actions[-1]) != len(observations[-1][0]):
            raise ConfigError("an episode must have one observation for each action.")
    return tuple(map(np.concatenate, zip(*observations, strict=True))), np.concatenate(actions)


@np.errstate(over="ignore")  # A float64 sentinel becomes infinite, and is still one.
def _for_learning(actor: Actor, steps: Steps, offsets: Offsets) -> Steps:
    dtypes = (*actor.preprocessor.layout.learner_dtypes, np.int8)
    return tuple(map(np.asarray, without_offsets(steps[0], offsets), dtypes)), steps[1]


@program(static=(0,))
def _loss(actor: Actor, weights: Weights, steps: Steps, blur: Scalar, key: Array) -> Scalar:
    (observation, action), count = steps, actor.n_continuous
    noise = blur * jax.random.normal(key, action[:, :count].shape)
    if isinstance(actor, SquashedGaussian):  # An action at its bound would be infinitely far out.
        action = jnp.tanh(jnp.atanh(action.clip(-0.995, 0.995)) + noise)
    else:
        action = action.at[:, :count].add(noise)
    output = actor(weights, actor.preprocessor(weights, observation))[0]
    return -actor.log_prob(weights, output, action).mean()


def _validate(actor: Actor, weights: Weights, steps: Steps, blur: float, key: Array) -> float:
    starts = range(0, len(steps[1]), _CHUNK)
    chunks = [
        jax.tree.map(lambda x, start=start: x[start : start + _CHUNK], steps) for start in starts
    ]
    losses = [float(_loss(actor, weights, chunk, blur, as_key(key))) for chunk in chunks]
    return float(np.average(losses, weights=[len(chunk[1]) for chunk in chunks]))


@program(static=(0,))
def _epoch(
    actor: Actor,
    trained: Trained,
    statistics: Weights,
    steps: Steps,
    rows: Array,
    rate: Scalar,
    blur: Scalar,
    key: Array,
    epoch: Scalar,
) -> tuple[Trained, Scalar]:
    def descend(trained: Trained, drawn: tuple[Array, Array]) -> tuple[Trained, Scalar]:
        batch = jax.tree.map(lambda x: x[drawn[0]], steps)
        slope = jax.value_and_grad(
            lambda own: _loss(actor, own | statistics, batch, blur, drawn[1])
        )
        loss, gradient = slope(unpack(actor.shapes, trained.vector))
        return trained.descend(pack(actor.shapes, gradient), rate), loss

    keys = jax.random.split(jax.random.fold_in(as_key(key), epoch), len(rows))
    trained, losses = jax.lax.scan(descend, trained, (rows, keys))
    return trained, losses.mean()
