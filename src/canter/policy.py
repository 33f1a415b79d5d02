"""A trained policy. Acting needs NumPy alone, unless the network is the user's own."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canter.arrays import Array, Leaves, all_finite
from canter.errors import ConfigError
from canter.networks.actors import Actor
from canter.networks.weights import Weights
from canter.policy_file import PolicyFile, policy_bytes
from canter.spaces import Layout, checked_mask, describe_not_finite, mask_in, same_but_for_ones
from canter.storage.atomic import write_atomically


@dataclasses.dataclass(frozen=True, eq=False)
class Distribution:
    """What a policy draws its actions from. For a batch, each array has that as a first axis."""

    log_prob: Callable[[Any], Any] = dataclasses.field(repr=False)
    """Of an action as the env takes it. A density is over the units of `mean`."""
    probabilities: np.ndarray | None = None
    """Of each choice of each discrete element, one element after the other."""
    mean: np.ndarray | None = None
    """Of each continuous element, where its bounds are -1 and 1. For SAC and TQC this and `std`
    describe the Gaussian before its tanh."""
    std: np.ndarray | None = None
    values: np.ndarray | None = None
    """DQN's value of each choice, in the units of the reward that it learned from."""


class Policy:
    """Raw observation in, env-ready action out. It never changes once it is made."""

    def __init__(self, actor: Actor, weights: Weights, origin: Mapping[str, Any]) -> None:
        self.actor = actor
        self.weights = {name: np.array(weights[name], order="C") for name in actor.policy_shapes}
        for array in self.weights.values():
            array.flags.writeable = False
        self.origin = dict(origin)
        """The `algorithm`, `env` settings and `steps` that trained it."""
        self.observation_space = actor.preprocessor.layout.space
        self.action_space = actor.decoder.layout.space
        self.recurrent = actor.network.lstm is not None
        self.masked = actor.preprocessor.masked
        """Whether it needs an action mask with each observation."""
        self.observes_its_mask = self.masked and _has_mask(actor)
        """Whether it finds that under `observation["action_mask"]`."""
        self._rng = np.random.default_rng()

    def __call__(
        self,
        observation: Any,
        *,
        action_mask: Any = None,
        deterministic: bool = True,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """The action for one observation, or the actions for a batch along the first axis."""
        if self.recurrent:
            raise ConfigError(
                "this policy is recurrent. Use action, memory = policy.step(observation, memory), "
                "with memory None at the start of each episode."
            )
        return self.step(
            observation, action_mask=action_mask, deterministic=deterministic, rng=rng
        )[0]

    def step(
        self,
        observation: Any,
        memory: np.ndarray | None = None,
        *,
        action_mask: Any = None,
        deterministic: bool = True,
        rng: np.random.Generator | None = None,
    ) -> tuple[Any, np.ndarray | None]:
        """The action, and the memory for the next call. None, or a row of zeros in a batch's
        memory, starts an episode. A policy that is not recurrent has None throughout.
        """
        leaves, single = as_inputs(self.actor, observation, action_mask)
        memory, layout = self._checked(memory, len(leaves[0])), self.actor.decoder.layout
        action, memory = self.act(leaves, memory, None if deterministic else rng or self._rng)
        typed = map(np.ndarray.astype, action, layout.dtypes)
        if single:
            return layout.join([leaf[0] for leaf in typed]), memory if memory is None else memory[0]
        return layout.join(list(typed)), memory

    def distribution(
        self, observation: Any, memory: np.ndarray | None = None, *, action_mask: Any = None
    ) -> Distribution:
        """Over the actions for one observation, or for each of a batch."""
        (leaves, single), actor = as_inputs(self.actor, observation, action_mask), self.actor
        batch = len(leaves[0])
        output, _ = self.output(leaves, self._checked(memory, batch))

        def log_prob(action: Any) -> Any:
            taken, one = as_batch(actor.decoder.layout, action, "action")
            if not single and len(taken[0]) != batch:
                raise ConfigError(f"there are {len(taken[0])} actions for {batch} observations.")
            rows, learners = np.arange(len(taken[0])) % batch, actor.decoder.invert(taken)
            each = tuple(x[rows] for x in output) if isinstance(output, tuple) else output[rows]
            result = actor.log_prob(self.weights, each, learners)
            return float(result[0]) if single and one else result

        parameters = actor.parameters(self.weights, output)
        return Distribution(log_prob, **{k: x[0] if single else x for k, x in parameters.items()})

    def value(self, observation: Any, *, action_mask: Any = None) -> Any:
        """As `Agent.value`, for a policy from `Agent.freeze`."""
        if self.actor.critic is None:
            raise ConfigError("this policy has no critic. One from agent.freeze() has.")
        leaves, single = as_inputs(self.actor, observation, action_mask)
        features = self.actor.preprocessor(self.weights, leaves)
        values = self.actor.critic(
            self.weights, features, self.actor, self.actor(self.weights, features)[0]
        )[:, 0]
        return float(values[0]) if single else values

    def _checked(self, memory: Any, batch: int) -> np.ndarray | None:
        if memory is None:
            return None
        lstm = self.actor.network.lstm
        if not lstm or np.size(memory) != 2 * lstm.size * batch:
            raise ConfigError("memory must be None, or what step gave for as many observations.")
        return np.asarray(memory, np.float32).reshape(batch, -1)

    def act(
        self, inputs: Leaves, memory: Array = None, rng: np.random.Generator | None = None
    ) -> tuple[Leaves, Array]:
        """On batches of leaves, unchecked. With `rng`, the actions are sampled."""
        actor, (output, memory) = self.actor, self.output(inputs, memory)
        if rng is None:
            return actor.decoder(actor.mode(output)), memory
        noise = actor.noise.draw_numpy(rng, len(inputs[0]))
        return actor.decoder(actor.sample(self.weights, output, noise)), memory

    def output(self, inputs: Leaves, memory: Array = None) -> tuple[Array, Array]:
        preprocessor = self.actor.preprocessor
        if preprocessor.layout.pictures:
            inputs = preprocessor.layout.in_own_order(inputs)
        return self.actor(self.weights, preprocessor(self.weights, inputs), memory)

    def check_fits(self, observations: Layout, actions: Layout, env_name: str) -> None:
        """Refuse an env whose spaces are not those that the policy was trained on."""
        own_observations, own_actions = self.actor.preprocessor.layout, self.actor.decoder.layout
        if not own_observations.fits(observations):
            raise ConfigError(
                f"the policy observes {own_observations}, but {env_name} gives {observations}. "
                "Use the env, wrappers and frame stack that it was trained with."
            )
        if not (own_actions.fits(actions) and own_actions.leaves == actions.leaves):
            raise ConfigError(f"the policy acts in {own_actions}, but {env_name} takes {actions}.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically."""
        data = policy_bytes(path, self.actor, self.weights, self.origin)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(path), data)


def load_policy(
    path: str | os.PathLike[str], *, encoder: Any = None, network: Any = None
) -> Policy:
    """Open a policy file. No code runs, and nothing that the file names is imported.

    A policy that was trained with your own `encoder` or `network` needs that given again.
    """
    file = PolicyFile(path)
    return Policy(*file.restore({"encoder": encoder, "network": network}), file.origin)


def _has_mask(actor: Actor) -> bool:
    layout, count = actor.preprocessor.layout, sum(actor.decoder.choices)
    shapes = [layout.shapes[leaf] for leaf in layout.mask_leaves]
    return count in (sum(map(math.prod, shapes)), sum(math.prod(shape[1:]) for shape in shapes))


def with_observed_mask(actor: Actor, leaves: Leaves) -> Leaves:
    """With the observation's own mask as the last leaf, if the actor needs one and has none."""
    layout = actor.preprocessor.layout
    if not actor.preprocessor.masked or len(leaves) > len(layout.leaves):
        return leaves
    return *leaves, mask_in(layout, leaves, actor.decoder.choices)


def as_inputs(actor: Actor, observation: Any, action_mask: Any) -> tuple[Leaves, bool]:
    """As `as_batch`, with any mask as the last leaf."""
    leaves, single = as_batch(actor.preprocessor.layout, observation)
    if action_mask is None and not actor.preprocessor.masked:
        return leaves, single
    if not actor.preprocessor.masked:
        raise ConfigError("this policy was trained without action masks, so it takes none.")
    if action_mask is None and _has_mask(actor):
        masks = with_observed_mask(actor, leaves)[-1]
        return (*leaves, checked_mask(masks, actor.decoder.choices, len(masks))), single
    if action_mask is None:
        raise ConfigError(
            "this policy was trained with action masks, and knows nothing of forbidden actions. "
            "Pass the env's mask, as in action_mask=info['action_mask']."
        )
    masks = [action_mask] if single else action_mask
    return (*leaves, checked_mask(masks, actor.decoder.choices, len(leaves[0]))), single


def as_batch(layout: Layout, value: Any, noun: str = "observation") -> tuple[Leaves, bool]:
    """The checked leaves of one value or a batch, as a batch, and whether it was just one."""
    try:
        leaves = [np.asarray(leaf) for leaf in layout.split(value)]
    except (LookupError, TypeError, ValueError) as error:
        note = " Note that env.reset() returns (observation, info)." * (noun == "observation")
        raise ConfigError(
            f"the {noun} does not have the form of {layout} ({error}).{note}"
        ) from None
    if layout.pictures:
        leaves = list(layout.in_own_order(leaves))
    single = leaves[0].shape == layout.shapes[0]
    batch = () if single else leaves[0].shape[:1]
    for index, (leaf, shape) in enumerate(zip(leaves, layout.shapes, strict=True)):
        if leaf.shape != batch + shape or leaf.dtype.kind not in "biuf":
            return as_batch(layout, layout.join(_tidied(layout, leaves, index, noun)), noun)
        if leaf.dtype.kind == "f" and not all_finite(leaf):
            raise ConfigError(describe_not_finite(layout.label(index, noun), leaf))
    for index in layout.ranges:
        if outlier := layout.describe_outlier(index, leaves[index], noun):
            raise ConfigError(outlier)
    return tuple([leaf[None] for leaf in leaves] if single else leaves), single


def _tidied(layout: Layout, leaves: list[np.ndarray], index: int, noun: str) -> list[np.ndarray]:
    """As training takes them: numbers among other objects, and one value with axes of one more or
    less. `index` is the first leaf that is amiss.
    """
    leaf, shapes = leaves[index], layout.shapes
    if leaf.dtype.kind == "O":
        with contextlib.suppress(TypeError, ValueError):
            return [*leaves[:index], leaf.astype(float), *leaves[index + 1 :]]
    elif leaf.dtype.kind in "biuf" and all(map(same_but_for_ones, map(np.shape, leaves), shapes)):
        return list(map(np.reshape, leaves, shapes))
    raise ConfigError(
        f"the {layout.label(index, noun)} is {leaf.dtype} of shape {leaf.shape}. "
        f"Expected numbers of shape {shapes[index]}, or a batch of them along a first axis."
    )
