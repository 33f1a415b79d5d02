"""Moving what one run has learned into another."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypedDict

import jax
import numpy as np

from canter.algorithms.interface import Algorithm
from canter.algorithms.on_policy import OnPolicy
from canter.errors import ConfigError, blaming, unknown
from canter.networks.critic import SCALING
from canter.networks.network import ENCODERS
from canter.policy import Policy
from canter.seeds import Stream, branch
from canter.settings import Positive, checked
from canter.training import learner
from canter.training.checkpoint_file import named_arrays
from canter.training.collector import Collector
from canter.training.cycles import Cycles
from canter.training.learner import RunState
from canter.training.unwritten import copy_without_zeros

REPLAY = "learned.stored."
"""What the names of replay's arrays start with."""
_OFFSETS = "normalizer.offsets."
_RETURNS = "returns"
"""The entry of a frozen policy's origin with the statistics that its rewards were scaled by."""
_RAW_REWARDS = {"mean": 0.0, "scale": 1.0}
_OF_THE_MOMENT = "cycles", "key_data", "normalizer.running_return", "learned.memory"
_CRITIC_STEPS, _GENTLE_RATE = 10_000, 1e-4
_LEAST_COUNT = 1_000_000
"""A policy's statistics weigh as much as this many steps, or as those that trained it. Were they
to move fast, they would change what the actor does even while it is held still.
"""


class _Returns(TypedDict):
    mean: float
    scale: Positive


def get_state(collector: Collector, *, replay: bool) -> dict[str, np.ndarray]:
    offsets = {f"{_OFFSETS}{leaf}": x for leaf, x in (collector.offsets or {}).items()}
    return {
        name: copy_without_zeros(np.asarray(array))
        for name, array in (named_arrays(collector.arrays()["run"]) | offsets).items()
        if name not in _OF_THE_MOMENT and (replay or not name.startswith(REPLAY))
    }


def set_state(collector: Collector, arrays: Mapping[str, Any], steps: int, seed: int) -> None:
    state = collector.arrays()["run"]
    named, shapes = named_arrays(state), collector.task.observations.shapes
    leaves = {f"{_OFFSETS}{leaf}": leaf for leaf in collector.task.preprocessor.normalized}
    offsets = {
        n: np.reshape(arrays[x], shapes[n]).astype(float) for x, n in leaves.items() if x in arrays
    }
    arrays = {name: array for name, array in arrays.items() if name not in leaves}
    for name, array in arrays.items():
        if name not in named:
            raise unknown("array", name, named, "this agent")
        if np.shape(array) != named[name].shape:
            raise ConfigError(
                f"the array {name} has shape {np.shape(array)}, and this agent's has "
                f"{named[name].shape}. Its env, n_envs or settings are not the same."
            )
    cycles = Cycles.of(steps // collector.steps_per_cycle)
    given = {
        **arrays,
        "cycles": cycles.low,
        "key_data": branch(seed, Stream.UPDATES).generate_state(2),
    }
    for name, array in given.items():
        named[name] = copy_without_zeros(np.asarray(array, named[name].dtype))
    state = jax.tree.unflatten(jax.tree.structure(state), list(named.values()))
    collector.begin(state._replace(epoch=cycles.epoch), seed)
    if offsets or any(name.startswith("normalizer.observations.") for name in arrays):
        collector.set_offsets(offsets)


def freeze(collector: Collector, policy: Policy) -> Policy:
    actor, state = policy.actor, collector.state
    architecture = actor.architecture
    if policy.recurrent or architecture.network or architecture.encoder not in ENCODERS:
        raise ConfigError("an agent with an LSTM or a module of your own cannot be frozen.")
    form, weights = collector.algorithm.frozen_critic(collector.task, state.learned)
    weights |= {name: weights[name] / np.float32(state.normalizer.reward_scale) for name in SCALING}
    actor = dataclasses.replace(actor, architecture=dataclasses.replace(architecture, critic=form))
    returns, scale = state.normalizer.returns, float(state.normalizer.reward_scale)
    mean = 0.0 if returns is None else float(np.asarray(returns.mean)[0])
    origin = policy.origin | {_RETURNS: {"mean": mean, "scale": scale}}
    return Policy(actor, policy.weights | weights, origin)


def network_settings(policy: Policy, algorithm: type[Algorithm]) -> dict[str, Any]:
    """Those that give the algorithm the policy's actor, and any critic that it has."""
    actor = policy.actor
    architecture = vars(actor.architecture) | actor.options
    if architecture.get("n_quantiles") == 1:
        architecture["n_quantiles"] = None
    renamed = {"net_arch": architecture["hidden"], "activation_fn": architecture["activation"]}
    own = architecture | renamed
    if architecture["network"] is not None:
        own = {"network": architecture["network"]}
    if (critic := actor.architecture.critic) and critic.copies:
        widths = dict(zip(algorithm.net_arch_keys, (own["net_arch"], critic.hidden), strict=False))
        own |= {"net_arch": widths, "n_critics": critic.copies, "n_quantiles": critic.outputs}
    return {name: value for name, value in own.items() if name in algorithm.names()}


def preset_for(
    policy: Policy, algorithm: type[Algorithm], preset: Mapping[str, Any]
) -> dict[str, Any]:
    """A preset, changed to go on from the policy without undoing what that has learned."""
    if not isinstance(policy, Policy):
        raise ConfigError(f"start_from takes a policy, such as load_policy gives, not {policy!r}.")
    actor, normalize = policy.actor, preset.get("normalize", False)
    own = network_settings(policy, algorithm)
    if "actor_starts" in algorithm.names() and not actor.critic:
        own["actor_starts"] = _CRITIC_STEPS
    if issubclass(algorithm, OnPolicy):
        own["learning_rate"] = _GENTLE_RATE
    rewards = normalize["rewards"] if isinstance(normalize, Mapping) else normalize
    if policy.origin.get(_RETURNS) == _RAW_REWARDS:
        rewards = False
    return {
        **preset,
        **own,
        "normalize": {"observations": actor.preprocessor.normalize, "rewards": rewards},
        "robust_normalize": actor.preprocessor.robust,
        "image_axes": actor.preprocessor.image_axes,
        "clip_observations": actor.preprocessor.limit,
        "advisers": [Policy(each.actor, each.weights, {}) for each in actor.preprocessor.advisers],
    }


def start_from(collector: Collector, policy: Policy, seed: int) -> None:
    """Give a new run's networks and their targets the weights of a policy."""
    task, algorithm, actor = collector.task, collector.algorithm, collector.actor
    policy.check_fits(task.observations, task.actions, "the env")
    if (own := _form(actor)) != (given := _form(policy.actor)):
        name = next(name for name in own | given if own.get(name) != given.get(name))
        raise ConfigError(
            f"{algorithm.name()} cannot start from this policy: its {name} is {given.get(name)!r}, "
            f"and the agent's is {own.get(name)!r}."
        )
    rewards = collector.state.normalizer.returns is not None
    state = learner.start(task, algorithm, seed, normalize_rewards=rewards)
    views = algorithm.actor_weights(task, state.learned)  # A new target is the same array.
    for name in actor.shapes:
        views[name][...] = policy.weights[name]
    count = max(policy.origin.get("steps", 0), _LEAST_COUNT)
    if critic := policy.actor.architecture.critic:
        form, views = algorithm.frozen_critic(task, state.learned)
        if form != critic:
            raise ConfigError(f"the policy's critic is {critic}, and the agent's {form}.")
        for name, view in views.items():
            view[...] = policy.weights[name]
        state = _with_values_of(policy, collector, state, count)
    statistics = state.normalizer.observations
    for leaf, (mean, scale) in task.preprocessor.normalized.items():
        statistics[leaf] = statistics[leaf].standing_for(
            policy.weights[mean], policy.weights[scale], count
        )
    arrays = {name: x for name, x in named_arrays(state).items() if not name.startswith(REPLAY)}
    offsets = policy.actor.preprocessor.offsets
    if offsets and collector.envs is None:
        raise ConfigError("this policy needs float64 observations. Set backend='serial'.")
    set_state(collector, arrays | {f"{_OFFSETS}{n}": x for n, x in offsets.items()}, 0, seed)


def _with_values_of(policy: Policy, collector: Collector, state: RunState, count: int) -> RunState:
    """A state that has the policy's critic, with the scales that give the policy's values."""
    task, algorithm, normalizer = collector.task, collector.algorithm, state.normalizer
    scale, offset = (policy.weights[name] for name in SCALING)
    # A critic from SB3 has neither statistics nor a scale. It is in the units of the rewards that
    # it learned from, normalised or not, so the new run must find their scale for itself.
    if normalizer.returns is not None and (_RETURNS in policy.origin or scale[0] != 1):
        given = policy.origin.get(_RETURNS, {"mean": 0.0, "scale": float(1 / scale[0])})
        with blaming("the policy's statistics of returns"):
            statistics = checked(_RETURNS, given, _Returns)
        mean, reward_scale = np.array([[statistics["mean"]], [statistics["scale"]]], np.float32)
        returns = normalizer.returns.standing_for(mean, reward_scale, count)
        normalizer = normalizer._replace(returns=returns)
    scale, offset = scale * normalizer.reward_scale, offset * normalizer.reward_scale
    learned = state.learned
    if isinstance(algorithm, OnPolicy) and algorithm.normalize_value:
        learned = learned._replace(targets=learned.targets.standing_for(offset, 1 / scale, count))
    else:
        form, views = algorithm.frozen_critic(task, learned)
        layers = [f"critic.{copy}.{len(form.hidden)}" for copy in range(form.copies)]
        if not layers:  # The actor's outputs are the values.
            views = algorithm.actor_weights(task, learned)
            layers = [f"actor.{len(collector.actor.architecture.hidden)}"]
        for layer in layers:
            views[f"{layer}.weight"] *= scale
            views[f"{layer}.bias"] *= scale
            views[f"{layer}.bias"] += offset
    return state._replace(learned=learned, normalizer=normalizer)


def _form(actor: Any) -> dict[str, Any]:
    architecture, preprocessor = actor.architecture, actor.preprocessor
    return {
        "kind of actor": actor.kind,
        "net_arch": architecture.hidden,
        "activation_fn": architecture.activation if architecture.hidden else None,
        "normalize": bool(preprocessor.normalized),
        "reading of images": (preprocessor.images, preprocessor.shapes),
        "clip_observations": preprocessor.limit if preprocessor.normalized else None,
        "advisers": [adviser.checksum for adviser in preprocessor.advisers],
        **actor.options,
        **actor.shapes,
    }
