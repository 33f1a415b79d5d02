"""Settings from a config file and from `--set`."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from canter.envs.config import EnvConfig, merged
from canter.errors import ConfigError
from canter.files import parse_yaml
from canter.importing import module_of
from canter.networks.network import ENCODERS, MODULE_ROLES
from canter.runs import read_config

Layer = tuple[str, dict[str, Any]]
"""Where some settings came from, and the settings."""


def read_layers(config: Path | None, assignments: Sequence[str]) -> Iterator[Layer]:
    if config is not None:
        yield str(config), read_config(config)
    assigned: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (equals and key.strip() and text.strip()):
            raise ConfigError(f"--set takes KEY=VALUE, as in gamma=0.9, not {assignment!r}.")
        value = parse_yaml(text, f"--set {assignment}")
        for name in reversed(key.strip().split(".")):
            value = {name: value}
        assigned = merged(assigned, value)
    if assigned:
        yield "--set", assigned


def env_config(layers: Sequence[Layer], env: str | None) -> EnvConfig:
    """The layers' `env` sections, one over the other. `env` replaces the id that they name."""
    sections: dict[str, Any] = {}
    for source, settings in layers:
        section = settings.get("env") or {}
        section = {"id": section} if isinstance(section, str) else section
        if not isinstance(section, Mapping):
            raise ConfigError(f"{source}: env cannot be {section!r}. Expected an id or settings.")
        sections = merged(sections, section) | ({} if env is None else {"id": env})
        try:
            config = EnvConfig.from_dict(sections)
        except ConfigError as error:
            raise ConfigError(f"{source}: {error}") from None
    return config if layers else EnvConfig(env)


def require_env_only(layers: Sequence[Layer], *, besides: Sequence[str] = ()) -> None:
    """For commands that do not train. A file may hold a whole run's settings; `--set` may not."""
    for source, settings in layers:
        for name in settings:
            if source == "--set" and name not in ("env", *besides):
                raise ConfigError(f"--set {name}: only env settings apply here, as in env.{name}.")


def announce_imports(config: EnvConfig) -> None:
    if config.modules:
        print(f"Importing {', '.join(config.modules)} for the env.", file=sys.stderr)


def network_modules(settings: Mapping[str, Any]) -> dict[str, str]:
    """The user's own encoder or network, where the settings name one. It says what they import."""
    given = {role: settings.get(role) for role in MODULE_ROLES}
    named = {role: x for role, x in given.items() if isinstance(x, str) and x not in ENCODERS}
    for role, name in named.items():
        print(f"Importing {module_of(name)} for the {role}.", file=sys.stderr)
    return named
