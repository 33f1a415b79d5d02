"""From a plan to the collector that carries it out."""

import contextlib
import logging

from canter.compiled.classic_control import twin_of
from canter.compiled.programs import leave_room
from canter.envs.goals import Goals
from canter.envs.vector.layout import open_envs
from canter.envs.vector.make import release
from canter.envs.vector.placement import Job
from canter.training import learner
from canter.training.collector import Collector
from canter.training.compiled import CompiledCollector
from canter.training.devices import choose_device, cpu_seconds, has_room, host_device
from canter.training.host import HostCollector
from canter.training.memory import processes_that_fit as processes_that_fit
from canter.training.memory import replay_bytes, require_memory
from canter.training.plan import Plan, uses_hindsight
from canter.training.staged import Staged

_log = logging.getLogger("canter")


def open_collector(plan: Plan, resources: contextlib.ExitStack) -> Collector:
    run, seed = plan.run, plan.run.seed or 0
    require_memory(plan)
    resources.callback(leave_room)
    device = choose_device(plan)
    state = learner.start(plan.task, plan.algorithm, seed, normalize_rewards=run.normalize.rewards)
    roomy = has_room(device, replay_bytes(plan))
    if plan.compiled:
        if not roomy:
            _log.warning("Training on the CPU, since replay would not fit on the %s.", device)
            device = host_device(device, required=True)
        say_if_copied(plan)
        return CompiledCollector(plan.task, plan.algorithm, state, device, plan.compiled, seed)
    hindsight = uses_hindsight(plan.algorithm)
    beside = plan.algorithm.tolerates_lag and device.platform == "cpu" and roomy and not hindsight
    learning = beside * cpu_seconds(plan, state.learned) / plan.algorithm.rollout_length
    envs = open_envs(plan.inspector, run.n_envs, Job(run.steps, learning))
    resources.callback(release, envs, plan.env)
    goals = Goals(envs, plan.env) if hindsight else None
    staged = None
    if goals or not roomy:
        staged = Staged(plan.algorithm, goals, host_device(device, required=not roomy))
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
