"""From a plan to the collector that carries it out."""

import contextlib
import logging

import numpy as np

from canter.algorithms.off_policy import OffPolicy
from canter.compiled.classic_control import twin_of
from canter.envs.goals import Goals
from canter.envs.vector.cores import usable_cores
from canter.envs.vector.layout import open_envs
from canter.envs.vector.make import release
from canter.envs.vector.placement import Job
from canter.replay.buffer import physical_memory, size_in_bytes
from canter.training import learner
from canter.training.collector import Collector
from canter.training.compiled import CompiledCollector
from canter.training.devices import choose_device, cpu_seconds, has_room
from canter.training.host import HostCollector
from canter.training.plan import Plan, uses_hindsight
from canter.training.staged import Staged

_log = logging.getLogger("canter")
_PROCESS_BYTES = 600e6


def open_collector(plan: Plan, resources: contextlib.ExitStack) -> Collector:
    run, seed = plan.run, plan.run.seed or 0
    device = choose_device(plan)
    state = learner.start(plan.task, plan.algorithm, seed, normalize_rewards=run.normalize.rewards)
    replay = state.learned.stored if isinstance(plan.algorithm, OffPolicy) else None
    roomy = has_room(device, size_in_bytes(replay))
    if plan.compiled:
        if not roomy:
            _log.warning("Training on the CPU, since replay would not fit on the %s.", device)
            device = choose_device(plan.with_settings(device="cpu"))
        say_if_copied(plan)
        return CompiledCollector(plan.task, plan.algorithm, state, device, plan.compiled, seed)
    hindsight = uses_hindsight(plan.algorithm)
    beside = plan.algorithm.tolerates_lag and device.platform == "cpu" and roomy and not hindsight
    learning = beside * cpu_seconds(plan, state.learned) / plan.algorithm.rollout_length
    envs = open_envs(plan.inspector, run.n_envs, Job(run.steps, learning))
    resources.callback(release, envs, plan.env)
    goals = Goals(envs, plan.env) if hindsight else None
    staged = Staged(plan.algorithm, goals) if goals or not roomy else None
    collector = HostCollector(plan.task, plan.algorithm, state, device, envs, seed, staged, goals)
    collector.expects_no_mask = run.action_masks is None and not plan.task.masked
    return collector


def say_if_copied(plan: Plan) -> None:
    if plan.run.backend == "auto" and twin_of(plan.env.name):
        _log.warning(
            "Training on canter's compiled copy of %s; evaluations use Gymnasium's. "
            "Set the backend to 'serial' to train on that too.",
            plan.env.name,
        )


def processes_that_fit(plan: Plan, each: int) -> int:
    """How many processes this machine has cores and memory for, if `each` runs are open in one."""
    state = plan.algorithm.init(plan.task, np.random.default_rng(0))
    rollout = 2 * plan.run.n_envs * plan.algorithm.rollout_length * _observation_bytes(plan)
    needed = _PROCESS_BYTES + each * size_in_bytes(state) + 4 * rollout
    return max(1, min(usable_cores(), int(0.8 * physical_memory() / needed)))


def _observation_bytes(plan: Plan) -> int:
    layout = plan.task.observations
    pairs = zip(layout.shapes, layout.learner_dtypes, strict=True)
    return sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in pairs)
