"""Settings from a config file and from `--set`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canter.envs.config import EnvConfig
from canter.envs.names import names_in_env
from canter.errors import ConfigError, blaming
from canter.runs import announce_imports, names_in_settings, network_modules, settings_in, source_of
from canter.sb3 import zoo_config
from canter.sb3.zoo_envs import qualified
from canter.settings import merged, nested, plain_name
from canter.storage.yaml_files import parse_yaml
from canter.trust import Layer, Source, require_trusted

if TYPE_CHECKING:
    from canter.algorithms.interface import Algorithm

SET = Source("--set", trusted=True)


def read_layers(
    config: Path | None,
    assignments: Sequence[str],
    env: str | None = None,
    algorithm: str = "",
    *,
    trust: bool = False,
) -> Iterator[Layer]:
    """A file of RL Zoo's gives its entry for `env`, and without `algorithm` only what that says of
    the env.
    """
    if config is not None:
        data, source = zoo_config.read_file(config), source_of(config, trust=trust)
        theirs = zoo_config.is_zoo_file(data)
        yield (
            source,
            _zoo_layer(source, data, env, algorithm) if theirs else settings_in(data, config),
        )
    if assignments:
        yield SET, nested(map(_assignment, assignments))


def _zoo_layer(
    source: Source, data: dict[str, Any], env: str | None, algorithm: str
) -> dict[str, Any]:
    with blaming(source):
        if env is None:
            raise ConfigError("its entries are by env, so name one with --env.")
        entry = zoo_config.Entry.parse(zoo_config.find_entry(data, env), env)
    if not algorithm:
        return {"env": entry.env_section()}

    from canter.sb3.zoo_settings import settings_of

    in_entry = dataclasses.replace(source, label=f"the entry for {env} in {source}")
    require_trusted(entry.names(), [(in_entry, {})])  # Its settings depend on the env, once built.
    with blaming(source):
        return settings_of(entry, algorithm, Path(source.label)) | {"env": entry.env_section()}


def _assignment(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not (equals and key.strip() and text.strip()):
        raise ConfigError(f"--set takes KEY=VALUE, as in gamma=0.9, not {assignment!r}.")
    return key.strip(), parse_yaml(text, f"--set {assignment}")


def env_config(layers: Sequence[Layer], env: str | None, key: str = "env") -> EnvConfig:
    """The layers' sections under `key`, one over the other. `env` replaces their id.

    A name that its layer may not give is refused.
    """
    if not layers:
        return EnvConfig(env and qualified(env))
    sections: dict[str, Any] = {}
    typed = {} if env is None else {"id": qualified(env)}
    first_with: dict[str, Source] = {}
    for source, settings in layers:
        section = settings.get(key) or {}
        section = {"id": section} if isinstance(section, str) else section
        if not isinstance(section, Mapping):
            raise ConfigError(f"{source}: {key} cannot be {section!r}. Expected an id or settings.")
        sections = merged(sections, section) | typed
        try:
            config, fault = EnvConfig.from_dict(sections), None
        except ConfigError as error:  # A later layer may put it right.
            first_with.setdefault(fault := str(error), source)
    if fault:
        raise ConfigError(f"{first_with[fault]}: {fault}")
    require_trusted(names_in_env(config), [*layers, (SET, typed)])
    return config


def require_env_only(layers: Sequence[Layer], *, besides: Sequence[str] = ()) -> None:
    """For commands that do not train. A file may hold a whole run's settings; `--set` may not."""
    for source, settings in layers:
        for name in settings:
            if source is SET and name not in ("env", *besides):
                raise ConfigError(f"--set {name}: only env settings apply here, as in env.{name}.")


def eval_env_config(layers: Sequence[Layer]) -> EnvConfig | None:
    naming = [layer for layer in layers if layer[1].get("eval_env")]
    return env_config(naming, None, "eval_env") if naming else None


def combine(
    name: str, check: Callable[[dict[str, Any]], Any], layers: Sequence[Layer]
) -> dict[str, Any]:
    """All but the envs, one layer over the other. Each is checked, so errors name their source."""
    settings: dict[str, Any] = {}
    for source, layer in layers:
        named = layer.get("algorithm", name)
        if plain_name(named) != plain_name(name):
            raise ConfigError(f"{source} holds settings for {named}, not for {name}.")
        own = {k: v for k, v in layer.items() if k not in ("algorithm", "env", "eval_env")}
        settings = merged(settings, own)
        with blaming(source):
            check(settings)
    require_trusted(names_in_settings(settings), layers)
    return settings


def read_run(
    algorithm: "type[Algorithm]", env: str, layers: Sequence[Layer], flags: Mapping[str, Any]
) -> tuple[dict[str, Any], EnvConfig, EnvConfig | None]:
    """The checked settings, the env and any env to evaluate on. It says what they import."""
    from canter.training.run_settings import split_settings

    settings = combine(algorithm.name(), functools.partial(split_settings, algorithm), layers)
    settings |= flags
    split_settings(algorithm, settings)
    described, eval_env = env_config(layers, env), eval_env_config(layers)
    announce_imports(described, eval_env)
    network_modules(settings)
    return settings, described, eval_env


def require_new(path: Path, *, overwrite: bool) -> None:
    if path.is_dir() or (path.exists() and not overwrite):
        raise ConfigError(
            f"{path} exists. Name a new file{', or pass --overwrite' * path.is_file()}."
        )
