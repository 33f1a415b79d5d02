"""All that a study's scores hang on, and whether a stored study is the one that is asked for."""

import json
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from canter.algorithms.interface import Algorithm
from canter.errors import ConfigError
from canter.networks.network import MODULE_ROLES
from canter.storage import formats
from canter.training.run_settings import RunSettings
from canter.tuning.env_record import EnvRecord

_ADDED = {"robust_normalize": False}
"""Settings that studies of format 1 may lack, with the values that those ran under."""
_EARLIER_NORMALIZE = {
    (algorithm, preset): {"observations": preset == "vectors", "rewards": False}
    for preset, algorithms in {
        "vectors": ("dqn", "hrm"),
        "images": ("dqn", "ddpg", "td3", "sac", "tqc"),
    }.items()
    for algorithm in algorithms
}
"""What the presets gave those studies, where it has changed since."""

EnvRecords = Mapping[str, EnvRecord]
"""Under `env`, and `eval_env` if the scores come from another."""


class Definition(NamedTuple):
    settings: dict[str, Any]
    envs: EnvRecords = MappingProxyType({})
    preset: str | None = None
    given: Collection[str] = ()
    """The settings that came from the user, and not from the preset."""

    def require_same(self, saved: Mapping[str, Any], where: object) -> None:
        """A setting that only one of them has comes from another release, and is let pass."""
        saved = formats.STUDY.read(dict(saved), saved.get("format"), str(where))
        for name, value in self.settings.items():
            if (before := {**_ADDED, **saved}.get(name, value)) != value:
                if isinstance(value, dict) and isinstance(before, dict):
                    keys = *value, *before
                    key = next(k for k in keys if value.get(k, ...) != before.get(k, ...))
                    name, value, before = f"{name}.{key}", value.get(key), before.get(key)
                raise ConfigError(
                    f"{where} is another study: its {name} is {json.dumps(before, default=str)}, "
                    f"not {json.dumps(value)}. Scores would not compare, so start this one "
                    "elsewhere."
                )

    def as_of(self, saved: Mapping[str, Any]) -> "Definition":
        """As the same command would have given it when `saved` was written."""
        if not (self.preset and _predates_presets(saved)):
            return self
        earlier: dict[str, Any] = dict(_ADDED)
        if normalize := _EARLIER_NORMALIZE.get((self.settings["algorithm"], self.preset)):
            earlier["normalize"] = normalize
        kept = {name: value for name, value in earlier.items() if name not in self.given}
        return self._replace(settings=self.settings | kept)


def earlier_preset(saved: Mapping[str, Any], algorithm: type[Algorithm]) -> dict[str, Any]:
    """The starting settings of a study from before `robust_normalize`, when the presets changed."""
    if saved.get("algorithm") != algorithm.name() or not _predates_presets(saved):
        return {}
    names = {*algorithm.names(), *RunSettings.names()}
    names -= {"seed", "steps", "advisers", *MODULE_ROLES}
    return _ADDED | {name: value for name, value in saved.items() if name in names}


def _predates_presets(saved: Mapping[str, Any]) -> bool:
    return not _ADDED.keys() <= saved.keys()
