"""The settings that a study starts from, and how a trial's changes are laid over them."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from canter.algorithms.interface import Algorithm
from canter.envs.config import EnvConfig
from canter.envs.names import names_in_env
from canter.errors import ConfigError
from canter.fields import Choice
from canter.runs import names_in_settings
from canter.schedules import Linear
from canter.settings import Settings, merged, nested
from canter.training.run_settings import RunSettings, split_settings
from canter.trust import Name

Changes = Mapping[str, Any]
"""Plain data, by names such as `gamma`, `action_noise.sigma` or `env.kwargs.g`."""
_SEARCHABLE = "n_envs", "normalize"
"""Of the run's own settings."""


@dataclasses.dataclass(frozen=True)
class Start:
    algorithm: Algorithm
    run: RunSettings
    env: EnvConfig
    eval_env: EnvConfig | None

    def value(self, name: str) -> Any:
        """Of a schedule, its first value. None if there is no such value."""
        head, *rest = name.split(".")
        value = (vars(self.run) | vars(self.algorithm) | {"env": self.env}).get(head)
        for key in rest:
            value = value.get(key) if isinstance(value, Mapping) else getattr(value, key, None)
            value = dict(value) if isinstance(value, Mapping) else value
        return value.start if isinstance(value, Linear) else value

    def names(self) -> Iterator[Name]:
        """Those that training with these settings may look up."""
        yield from names_in_env(self.env)
        yield from names_in_settings(vars(self.algorithm))

    def changed(self, changes: Changes) -> "Start":
        """A number in place of a schedule scales that schedule."""
        given = nested(changes.items())
        for name in given.keys() & {*RunSettings.names()} - {*_SEARCHABLE}:
            raise ConfigError(f"{name} is the same for every trial, so it cannot be searched.")
        section = given.pop("env", {})
        if not isinstance(section, Mapping) or "id" in section:
            raise ConfigError("the env is the same for every trial. Search its settings: env.NAME.")
        current = vars(self.run) | vars(self.algorithm)
        settings = current | {name: _over(current.get(name), x) for name, x in given.items()}
        env = EnvConfig(**merged(vars(self.env), section))
        return Start(*split_settings(type(self.algorithm), settings), env, self.eval_env)


def _over(old: Any, new: Any) -> Any:
    if isinstance(old, Linear) and type(new) in (int, float) and old.start:
        return Linear(new, new * (old.end / old.start), old.steps)
    if not (isinstance(old, Settings) and isinstance(new, Mapping)):
        return new
    fields = {name: _over(x, new[name]) if name in new else x for name, x in vars(old).items()}
    if not isinstance(old, Choice):
        return {**new, **fields}
    if new.get("kind", old.kind) != old.kind:  # Of action noise, the two kinds share only `sigma`.
        fields = {name: value for name, value in fields.items() if name == "sigma"}
    return {"kind": old.kind, **new, **fields}
