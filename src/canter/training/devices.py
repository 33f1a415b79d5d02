"""Choosing where a run learns."""

import math
from typing import Any

import jax
import numpy as np

from canter.errors import ConfigError
from canter.training.plan import Plan

_CPU_FLOPS = 5e10
_CALL_SECONDS, _MINIBATCH_SECONDS, _ENV_STEP_SECONDS = 350e-6, 120e-6, 50e-6
"""The least that an accelerator takes for a call from Python, a minibatch, and a compiled step."""
_MARGIN = 2
"""The estimates are rough, so an accelerator must promise this much."""


def choose_device(plan: Plan) -> Any:
    """A device that the user has given to `jax.default_device` wins, if it is of the right kind."""
    name, default = plan.run.device, jax.config.values["jax_default_device"]
    if isinstance(default, str):
        default = _first_device(default, "jax.default_device")
    if default is not None and name in ("auto", default.platform):
        return default
    if name != "auto":
        return _first_device(name, "device")
    first = jax.devices()[0]
    useful = first.platform == "cpu" or gains_from_an_accelerator(plan)
    return first if useful else host_device(first)


def host_device(device: Any, *, required: bool = False) -> Any:
    """The CPU beside `device`. Where `JAX_PLATFORMS` leaves the CPU out, it is `device` itself."""
    if device.platform == "cpu":
        return device
    try:
        return _first_device("cpu", "the place for a replay buffer that is too large for the GPU")
    except ConfigError:
        if required:
            raise
        return device


def _first_device(platform: str, setting: str) -> Any:
    try:
        return jax.devices(platform)[0]
    except RuntimeError:
        advice = "Install JAX's build for it, or use 'cpu'."
        if platforms := jax.config.values["jax_platforms"]:
            advice = f"JAX_PLATFORMS is {platforms!r}. Add it there, or unset that variable."
        raise ConfigError(f"{setting} is {platform!r}, but JAX finds none. {advice}") from None


def gains_from_an_accelerator(plan: Plan) -> bool:
    """A CPU's time goes on arithmetic, and an accelerator's on starting its many small kernels."""
    algorithm, task = plan.algorithm, plan.task
    waiting = _CALL_SECONDS + algorithm.minibatches(task)[0] * _MINIBATCH_SECONDS
    waiting += algorithm.rollout_length * _ENV_STEP_SECONDS if plan.compiled else 0
    return cpu_seconds(plan, algorithm.init(task, np.random.default_rng(0))) > _MARGIN * waiting


def cpu_seconds(plan: Plan, learned: Any) -> float:
    """A rough time for one update of the algorithm's state."""
    # With Adam's two moments and any targets, there is about one number for each multiply-add.
    numbers = sum(leaf.size for leaf in jax.tree.leaves(plan.algorithm.networks(learned)))
    return 2 * numbers * math.prod(plan.algorithm.minibatches(plan.task)) / _CPU_FLOPS


def has_room(device: Any, replay_bytes: int) -> bool:
    """Whether replay leaves an accelerator half of its memory. A CPU reports no limit."""
    limit = (device.memory_stats() or {}).get("bytes_limit")
    return limit is None or replay_bytes < limit / 2
