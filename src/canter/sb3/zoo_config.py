"""RL Zoo's settings files."""

import dataclasses
import importlib.util
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from canter.envs import registry
from canter.envs.config import EnvConfig
from canter.envs.names import names_in_arguments, names_in_env
from canter.errors import ConfigError, unknown
from canter.runs import names_in_settings
from canter.sb3 import expressions, zoo_wrappers
from canter.sb3.names import as_options, atari_kwargs, known_only
from canter.sb3.zoo_envs import qualified
from canter.settings import Count, checked
from canter.storage.yaml_files import read_yaml
from canter.trust import Kind, Name

ALGORITHMS = (
    "a2c",
    "ars",
    "crossq",
    "ddpg",
    "dqn",
    "ppo",
    "ppo_lstm",
    "qrdqn",
    "sac",
    "td3",
    "tqc",
    "trpo",
)
_EXPRESSIONS = "policy_kwargs", "normalize", "replay_buffer_kwargs", "monitor_kwargs", "env_kwargs"
_SCHEDULES = "learning_rate", "clip_range", "clip_range_vf", "delta_std"
_NORMALIZE = "norm_obs", "norm_reward", "clip_obs", "clip_reward"
_ORDERED_DICT = "tag:yaml.org,2002:python/object/apply:collections.OrderedDict"
_TUPLE = "tag:yaml.org,2002:python/tuple"


def read_file(path: Path) -> dict[str, Any]:
    """Also the config.yml and args.yml of a Zoo run, whose tags are read as plain data."""
    if path.suffix == ".py":
        raise ConfigError(f"{path} is Python, and canter runs no settings file. Write it as YAML.")
    return read_yaml(path, {_ORDERED_DICT: lambda pairs: dict(*pairs), _TUPLE: tuple})


def is_zoo_file(data: Mapping[str, Any]) -> bool:
    entries = [data, *(entry for entry in data.values() if isinstance(entry, Mapping))]
    return any("n_timesteps" in entry or "policy" in entry for entry in entries)


def shipped_file(algorithm: str) -> Path | None:
    """RL Zoo's own, if that is installed. It is not imported."""
    spec = importlib.util.find_spec("rl_zoo3")
    return (
        Path(spec.origin).with_name("hyperparams") / f"{algorithm}.yml"
        if spec and spec.origin
        else None
    )


def find_entry(data: Mapping[str, Any], env_id: str) -> dict[str, Any]:
    """`atari` and `default` stand in for an entry, and are never merged into one."""
    if "n_timesteps" in data or "policy" in data:
        return dict(data)
    atari = ["atari"] * (registry.family_of(env_id) is registry.ATARI)
    for name in (env_id, env_id.rpartition(":")[2], *atari, "default"):
        if isinstance(data.get(name), Mapping):
            return dict(data[name])
    raise unknown("entry", env_id, data)


@dataclasses.dataclass(frozen=True)
class Entry:
    """One env's settings, sorted by what they go to."""

    steps: int | None
    n_envs: int
    env: EnvConfig
    """Without the frame stack."""
    frame_stack: int | None
    normalize: dict[str, Any] | None
    """`VecNormalize`'s arguments."""
    vec_wrappers: Any
    callbacks: Any
    policy: str
    arguments: dict[str, Any]
    """Of the model's constructor."""

    @classmethod
    def parse(cls, entry: Mapping[str, Any], env_id: str) -> "Entry":
        rest = {
            name: expressions.parse(x, name, names=name != "env_kwargs")
            if name in _EXPRESSIONS and isinstance(x, str)
            else x
            for name, x in entry.items()
        }
        for name in rest.keys() & _SCHEDULES:
            rest[name] = _schedule(rest[name])
        if (kind := rest.pop("noise_type", None)) is not None:
            rest["action_noise"] = _noise(kind, rest.get("noise_std"))
        rest.pop("noise_std", None)
        monitoring = known_only(
            "monitor_kwargs", rest.pop("monitor_kwargs", None), ["info_keywords"]
        )
        env = EnvConfig(
            qualified(env_id),
            kwargs=rest.pop("env_kwargs", None),
            wrappers=rest.pop("env_wrapper", None),
            monitor_keys=monitoring.get("info_keywords", ()),
        )
        return cls(
            checked("n_timesteps", rest.pop("n_timesteps", None), Count | None),
            checked("n_envs", rest.pop("n_envs", 1), Count),
            _with_own_wrappers(env),
            checked("frame_stack", rest.pop("frame_stack", None), Count | None),
            _normalize(rest.pop("normalize", False)),
            EnvConfig(env_id, wrappers=rest.pop("vec_env_wrapper", None)).wrappers,
            EnvConfig(env_id, wrappers=rest.pop("callback", None)).wrappers,
            rest.pop("policy", "MlpPolicy"),
            rest,
        )

    def names(self) -> Iterator[Name]:
        """Those that training may look up. The env's id is the user's own to give."""
        yield from (name for name in names_in_env(self.env) if name.kind is not Kind.ENV)
        for _, arguments in (*self.vec_wrappers, *self.callbacks):
            yield from names_in_arguments(arguments)
        yield from (Name(x, Kind.CALLBACK) for x, _ in self.callbacks if not is_of_sb3(x))
        yield from names_in_settings(self.arguments)
        yield from names_in_settings(
            as_options("policy_kwargs", self.arguments.get("policy_kwargs"))
        )

    def env_section(self) -> dict[str, Any]:
        """Only what the entry sets, so that other layers can add to it."""
        config = self.env.replace(frame_stack=self.frame_stack)
        return {name: x for name, x in config.to_dict().items() if name in config.changes}


def is_of_sb3(target: str) -> bool:
    """Then `canter.sb3` stands in for it, and nothing is imported."""
    return target.partition(".")[0] in ("stable_baselines3", "rl_zoo3")


def _schedule(value: Any) -> Any:
    """The Zoo reads any text before an underscore as `lin`, and a negative number as none."""
    if isinstance(value, str) and "_" in value:
        return f"lin_{value.partition('_')[2]}"
    return None if isinstance(value, int | float) and value < 0 else value


def _noise(kind: Any, sigma: Any) -> dict[str, Any]:
    if sigma is None:
        raise ConfigError("noise_type needs a noise_std.")
    for name in (names := ("normal", "ornstein-uhlenbeck")):
        if name in str(kind):
            return {"kind": name, "sigma": sigma}
    raise unknown("noise_type", kind, names)


def _normalize(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, Mapping):
        return {} if checked("normalize", value, bool) else None
    value = known_only("normalize", value, _NORMALIZE)
    return {name: checked(name, x, bool if "norm" in name else float) for name, x in value.items()}


def _with_own_wrappers(config: EnvConfig) -> EnvConfig:
    """canter's in place of those that import torch, and Gymnasium's from where they are now."""
    kwargs, wrappers = dict(config.kwargs), []
    for target, arguments in config.wrappers:
        package, name = target.partition(".")[0], target.rpartition(".")[2]
        if name == "AtariWrapper" and package == "stable_baselines3":
            kwargs = atari_kwargs(arguments) | kwargs
            continue
        if package in ("rl_zoo3", "sb3_contrib", "stable_baselines3", "utils") and name in vars(
            zoo_wrappers
        ):
            target = f"{zoo_wrappers.__name__}:{name}"
        elif target.startswith(("gym.wrappers.", "gymnasium.wrappers.")):
            target = f"gymnasium.wrappers:{name}"
        wrappers.append((target, arguments))
    if registry.family_of(config.id) is registry.ATARI and "stack_num" not in kwargs:
        raise ConfigError(
            f"{config.id} needs AtariWrapper under env_wrapper, as in the atari entry."
        )
    return config.replace(kwargs=kwargs, wrappers=wrappers)
