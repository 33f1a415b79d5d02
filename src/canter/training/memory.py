"""The memory that a run needs, worked out before any of it is taken."""

import math

import jax

from canter import limits
from canter.algorithms.off_policy import OffPolicy
from canter.limits import Need
from canter.training.plan import Plan

_PROCESS_BYTES = 600_000_000
"""A process that has JAX loaded and compiles a program."""
_WEIGHT_COPIES = 4
"""The weights, their gradient and Adam's two moments."""
_OBSERVATION_COPIES = 4
"""A rollout holds each observation and its successor, as collected and as learned from."""
_STEP_BYTES = 32
"""A step's reward, flags, value, advantage and the like."""


def replay_bytes(plan: Plan) -> int:
    """The size of a full buffer."""
    algorithm = plan.algorithm
    if not isinstance(algorithm, OffPolicy):
        return 0
    contents = algorithm.replay.empty(algorithm.buffer(plan.task))
    return sum(array.nbytes for array in jax.tree.leaves(contents))


def require_memory(plan: Plan, open_runs: int = 1) -> None:
    """Refuse a run that cannot fit, or a number of them that cannot be open at once.

    One run's replay counts as full, since a run can be made longer, but its buffer cannot change.
    """
    limits.require_memory(_replay_needs(plan) | _working_needs(plan))
    if open_runs > 1:
        advice = "Lower seeds, steps or buffer_size."
        need = Need(open_runs * _stored_bytes(plan), advice)
        limits.require_memory({f"the replay of {open_runs} runs at once": need})


def processes_that_fit(plan: Plan, each: int) -> int:
    """How many processes this machine has cores and memory for, if `each` runs are open in one."""
    require_memory(plan)
    working = sum(need.n_bytes for need in _working_needs(plan).values())
    needed = _PROCESS_BYTES + each * (_stored_bytes(plan) + working)
    return min(limits.usable_cores(), limits.processes_that_fit(needed))


def _stored_bytes(plan: Plan) -> int:
    """What replay holds at the planned end of the run."""
    full = replay_bytes(plan)
    if isinstance(plan.algorithm, OffPolicy) and plan.run.steps:
        return min(full, full * plan.run.steps // plan.algorithm.buffer_size)
    return full


def _replay_needs(plan: Plan) -> dict[str, Need]:
    if not isinstance(plan.algorithm, OffPolicy):
        return {}
    capacity, n_bytes = plan.algorithm.buffer_size, replay_bytes(plan)
    smaller = capacity * min(limits.memory_limit().n_bytes, n_bytes) // n_bytes // 2
    return {f"buffer_size {capacity:,}": Need(n_bytes, f"Lower it to {smaller:,} or so.")}


def _working_needs(plan: Plan) -> dict[str, Need]:
    """These are lower bounds, so that no run is refused that would have fitted."""
    algorithm, task = plan.algorithm, plan.task
    observation, length = task.observation_bytes, algorithm.rollout_length
    actor, rows = algorithm.actor(task), algorithm.minibatches(task)[1]
    weights = sum(map(math.prod, actor.shapes.values()))
    step = _OBSERVATION_COPIES * observation + 4 * actor.n_continuous + _STEP_BYTES
    setting = "train_freq" if isinstance(algorithm, OffPolicy) else "n_steps"
    return {
        f"a rollout of {task.n_envs:,} envs and {length:,} steps each": Need(
            task.n_envs * length * step, f"Lower n_envs or {setting}."
        ),
        f"a minibatch of {rows:,} steps": Need(
            rows * (observation + 4 * sum(actor.architecture.hidden)),
            f"Lower {'batch_size' if 'batch_size' in algorithm.names() else 'n_envs or n_steps'}.",
        ),
        f"a network of {weights:,} weights": Need(
            4 * _WEIGHT_COPIES * weights, "Choose a smaller net_arch, or a smaller observation."
        ),
    }
