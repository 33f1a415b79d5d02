"""Every setting of a search, resolved and checked before anything starts."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from canter import runs
from canter.envs import registry
from canter.envs.config import EnvConfig
from canter.errors import ConfigError, unknown
from canter.policy import Policy
from canter.presets import read_presets
from canter.search.ars import ARS
from canter.search.cma import CMA
from canter.search.lamcts import LAMCTS
from canter.search.method import Method, RandomSearch
from canter.search.neat import NEAT
from canter.search.objective import ObjectiveSettings
from canter.seeds import fresh_seed
from canter.settings import Count, Settings

METHODS: dict[str, type[Method]] = {cls.name: cls for cls in (LAMCTS, ARS, CMA, NEAT, RandomSearch)}
_DEFAULT_BUDGET = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchSettings(Settings):
    budget: Count | None = None
    """Candidates to score. 1,000, unless there are `steps`."""
    steps: Count | None = None
    """Also end after the round that brings the env steps to this."""
    finalists: Count = 5
    """How many of the best candidates are scored again on fresh episodes, to choose the winner."""
    eval_episodes: Count = 10
    """Episodes of that, and of each evaluation."""


@dataclasses.dataclass(frozen=True)
class SearchPlan:
    method: Method
    env: EnvConfig
    search: SearchSettings
    objective: ObjectiveSettings

    def config(self) -> dict[str, Any]:
        return runs.config_of(
            self.method.name, [self.search, self.objective, self.method], self.env
        )

    def attachments(self) -> dict[str, Policy]:
        return {}

    def facts(self) -> dict[str, Any]:
        """What a search cannot change halfway."""
        placement = "n_envs", "backend", "n_processes", "timeout"
        own = {k: v for k, v in self.objective.to_dict().items() if k not in placement}
        return (
            {"method": self.method.name}
            | own
            | {k: v for k, v in self.method.to_dict().items() if k != "genome"}
        )


def find_method(name: str) -> type[Method]:
    if (key := name.lower().replace("-", "").removesuffix("es")) not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[key]


def split_settings(
    method: type[Method], settings: Mapping[str, Any]
) -> tuple[Method, SearchSettings, ObjectiveSettings]:
    classes: Any = method, SearchSettings, ObjectiveSettings
    known = [name for cls in classes for name in cls.names()]
    for name in settings:
        if name not in known:
            raise unknown("setting", name, known, method.name)
    return tuple(cls(**{k: v for k, v in settings.items() if k in cls.names()}) for cls in classes)


def make_plan(method: str | Method, env: Any, settings: Mapping[str, Any]) -> SearchPlan:
    """A name stands for the env's preset, if it has one."""
    config = EnvConfig.of(env)
    if isinstance(method, Method):
        cls, defaults = type(method), vars(method)
    elif isinstance(method, str):
        cls = find_method(method)
        spec = registry.find_env(config.id) if isinstance(config.id, str) else None
        defaults = read_presets(cls.name).get(getattr(spec, "id", ""), {})
    else:
        raise ConfigError(f"the method is a name such as 'ars', or search.ARS(), not {method!r}.")
    chosen, search, objective = split_settings(cls, {**defaults, **settings})
    if not (search.budget or search.steps):
        search = dataclasses.replace(search, budget=_DEFAULT_BUDGET)
    if objective.seed is None:
        objective = dataclasses.replace(objective, seed=fresh_seed())
    return SearchPlan(chosen, config, search, objective)
