"""Tools for structured tasks. Importing this registers their envs.

Names are imported on first use, so that a worker does not load JAX.
"""

import importlib
from typing import Any

import gymnasium

_NAMES_BY_MODULE = {
    "automata": ["Automaton"],
    "cloning": ["Cloned", "clone"],
    "constraints": ["Constraint"],
    "counterfactual": ["Counterfactual"],
    "episodes": ["load_episodes", "save_episodes"],
    "goals": ["GoalTools"],
    "handover": ["HandOver"],
    "hrm": ["HRM"],
    "machine_env": ["WithMachine"],
    "machines": ["RewardMachine"],
    "multitask": ["MultiTask", "evaluate_tasks", "for_task"],
    "randomization": ["Randomize"],
    "skills": ["Skills", "goal_seeker"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULES)

for _task in ("Coffee", "Mail", "Both", "Patrol"):
    gymnasium.register(
        f"canter/Office{_task}-v0",
        "canter.tasks.office:make_office",
        max_episode_steps=1000,
        kwargs={"task": _task},
    )
gymnasium.register("canter/PointMass-v0", "canter.tasks.point_mass:PointMass", max_episode_steps=50)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'canter.tasks' has no attribute {name!r}")
    return getattr(importlib.import_module(f"canter.tasks.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
