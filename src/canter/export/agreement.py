"""Checking an exported model against the policy that it came from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from gymnasium.spaces import Box

from canter.errors import ExportError
from canter.policy import Policy, with_observed_mask
from canter.spaces import categories, has_bounds

OBSERVATIONS, TOLERANCE = 1000, 1e-5
_BATCH = 50
_FAR = 1e6
"""Stands in for a missing bound."""


def largest_difference(policy: Policy, model: bytes) -> float:
    """In any output, relative to its bound or its size where that is above 1.

    Rounding decides some results: a tie between two choices, or huge inputs that cancel. A larger
    difference is let pass, and not counted, only where the policy's own result moves as much when
    its weights change in their last bits.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names, rng = [each.name for each in session.get_inputs()], np.random.default_rng(0)
    largest = 0.0
    for _ in range(OBSERVATIONS // _BATCH):
        inputs = _draw(policy, rng)
        live = _act(policy, inputs)
        errors = _differences(
            policy, live, session.run(None, dict(zip(names, inputs, strict=True)))
        )
        apart = ~(errors <= TOLERANCE)
        largest = max(largest, errors.max(where=~apart, initial=0))
        if apart.any():
            inputs, live = ([x[apart] for x in arrays] for arrays in (inputs, live))
            trials = (_act(_nudged(policy, rng), inputs) for _ in range(20))
            unsure = np.max([_differences(policy, live, trial) for trial in trials], axis=0)
            if not (errors[apart] <= unsure).all():
                raise ExportError(
                    f"ONNX Runtime differs from the policy by {errors.max():.2g}, and the limit is "
                    f"{TOLERANCE:g}, so nothing was written."
                )
    return float(largest)


def _act(policy: Policy, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    leaves, memory = (inputs[:-1], inputs[-1]) if policy.recurrent else (inputs, None)
    action, memory = policy.act(with_observed_mask(policy.actor, tuple(leaves)), memory)
    return [*action, *[memory] * policy.recurrent]


def _nudged(policy: Policy, rng: np.random.Generator) -> Policy:
    inputs = policy.actor.preprocessor
    whole = [
        name for leaf, names in inputs.normalized.items() if inputs.images[leaf] for name in names
    ]
    weights = {
        name: x if name in whole else x * (1 + 1e-6 * rng.standard_normal(x.shape, np.float32))
        for name, x in policy.weights.items()
    }
    return Policy(policy.actor, weights, {})


def _differences(policy: Policy, live: Sequence[Any], other: Sequence[Any]) -> np.ndarray:
    """The largest in each row."""
    spaces, each = [*policy.actor.decoder.layout.leaves, None], []
    for space, mine, theirs in zip(spaces, live, other, strict=False):
        size: Any = abs(mine) if mine.dtype.kind == "f" else 1
        if isinstance(space, Box):
            bound = np.maximum(abs(space.low), abs(space.high))
            size = np.where(has_bounds(space.low, space.high), bound, size)
        error = abs(mine.astype(float) - theirs) / np.maximum(size, 1)
        each.append(error.reshape(len(error), -1).max(axis=1))
    return np.max(each, axis=0)


def _draw(policy: Policy, rng: np.random.Generator) -> list[np.ndarray]:
    """A batch of the model's inputs."""
    actor, inputs = policy.actor, []
    for index, leaf in enumerate(actor.preprocessor.layout.leaves):
        if isinstance(leaf, Box):
            preprocessor = actor.preprocessor
            names = () if preprocessor.images[index] else preprocessor.normalized.get(index, ())
            mean, scale = [policy.weights[name] for name in names] or (0, 1)
            values = _draw_box(
                leaf, rng, mean + np.ravel(preprocessor.offsets.get(index, 0)), scale
            )
        else:
            counts, starts = categories(leaf)
            values = starts + rng.integers(counts, size=(_BATCH, len(counts)))
        inputs.append(values.reshape(_BATCH, *(leaf.shape or ())).astype(leaf.dtype))
    if policy.masked:
        draws = [rng.random((_BATCH, count)) for count in actor.decoder.choices]
        mask = np.hstack([x >= x.mean(1, keepdims=True) for x in draws]).astype(np.int8)
        if policy.observes_its_mask:
            _put_mask(actor.preprocessor.layout.mask_leaves, inputs, mask)
        else:
            inputs.append(mask)
    if lstm := actor.network.lstm:
        inputs.append(rng.uniform(-1, 1, (_BATCH, 2 * lstm.size)).astype(np.float32))
    return inputs


def _put_mask(leaves: Sequence[int], inputs: list[np.ndarray], mask: np.ndarray) -> None:
    """Into the observation's own entries. A stack gets it in every frame."""
    sizes = [inputs[leaf][0].size for leaf in leaves]
    frames = sum(sizes) // mask.shape[1]
    for leaf, part in zip(leaves, np.split(mask, np.cumsum(sizes) // frames, axis=1), strict=False):
        inputs[leaf][...] = np.tile(part, frames).reshape(inputs[leaf].shape)


def _draw_box(box: Box, rng: np.random.Generator, mean: Any, scale: Any) -> np.ndarray:
    """Like those of training, from all over the space, and from its corners."""
    low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
    far = min(_FAR, float(np.finfo(box.low.dtype.name).max)) if box.low.dtype.kind == "f" else _FAR
    low = np.where(low > -1e18, low, np.minimum(high, 0) - far)
    high = np.where(high < 1e18, high, np.maximum(low, 0) + far)
    third = _BATCH // 3, len(low)
    usual = mean + rng.standard_normal((_BATCH - 2 * third[0], len(low))) / scale
    corners = np.where(rng.random(third) < 0.5, low, high)
    return np.vstack([usual.clip(low, high), rng.uniform(low, high, third), corners])
