"""The settings of a run that every algorithm has."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from canter.algorithms.interface import Algorithm
from canter.envs.config import EnvConfig
from canter.envs.vector.placement import Placement
from canter.errors import ConfigError, unknown
from canter.networks.preprocessor import CLIP
from canter.policy import Policy
from canter.settings import Count, Natural, Positive, Settings, checked


@dataclasses.dataclass(frozen=True)
class Normalize(Settings):
    observations: bool = False
    rewards: bool = False


def _parse_normalize(name: str, value: Any) -> Normalize:
    if isinstance(value, Normalize):
        return value
    if isinstance(value, Mapping):
        parsed = Normalize(**{str(key): item for key, item in value.items()})
        if len(value) < 2:  # The other could be meant as false, or as the preset has it.
            raise ConfigError(f"{name} needs both 'observations' and 'rewards', not {value!r}.")
        return parsed
    both = checked(name, value, bool)
    return Normalize(both, both)


def _parse_keys(name: str, value: Any) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else checked(name, value or (), tuple[str, ...])


def _parse_advisers(name: str, value: Any) -> tuple[Any, ...]:
    given = value if isinstance(value, list | tuple) else [value] * (value is not None)
    for each in given:
        if not isinstance(each, Policy | str | os.PathLike):
            raise ConfigError(
                f"{name} takes policies from agent.freeze(), or their files, not {each!r}."
            )
    return tuple(each if isinstance(each, Policy) else os.fspath(each) for each in given)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """The settings that every algorithm has."""

    steps: Count | None = None
    """The length of the run: what `learn()` runs, and what open-ended schedules span."""
    n_envs: Annotated[int, Meta(ge=1, le=2**20)] = 1
    """Envs stepped side by side."""
    seed: Natural | None = None
    """The root of all randomness. Without one, a seed is drawn and recorded."""
    backend: Literal["auto", "serial", "process", "compiled", "ray"] = "auto"
    """Where envs run."""
    normalize: Any = dataclasses.field(default=False, metadata={"parse": _parse_normalize})
    """`true`, `false`, or `{observations: ..., rewards: ...}`."""
    robust_normalize: bool = False
    """Have `normalize` work in any units and within any declared bounds: with no epsilon, without
    sentinels, and by the values that `uint8` arrays really take."""
    image_axes: Natural | None = None
    """Only a `uint8` Box with this many axes is an image: 3 as in SB3, or 0 for none."""
    clip_observations: Positive = CLIP
    """Normalised observations are kept within this."""
    clip_rewards: Positive = CLIP
    """And so are normalised rewards."""
    action_masks: bool | None = None
    """Whether to keep to the actions that the env's masks allow. By default, if it gives any."""
    advisers: Any = dataclasses.field(default=(), metadata={"parse": _parse_advisers})
    """Policies from `Agent.freeze`, or their files, whose outputs the networks also read."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """Where learning runs."""
    eval_freq: Natural | None = None
    """Env steps between evaluations, or 0 for none. With a run folder: a quarter of the run, but
    between 10,000 and 100,000, or a tenth of the run if that is more."""
    eval_episodes: Count = 10
    """Episodes in each evaluation."""
    log_freq: Count | None = None
    """Env steps between rows of the logs. By default a hundredth of the run."""
    log_infos: Any = dataclasses.field(default=(), metadata={"parse": _parse_keys})
    """Keys of the env's infos to log, each as its mean over the steps since the row before."""
    checkpoint_freq: Natural | None = None
    """Env steps between checkpoints, or 0 for none at all. By default every 30 seconds, or less
    often if they would take over 2% of the time."""
    keep_checkpoints: Count = 3
    """How many of the newest checkpoints stay."""
    n_processes: Count | None = None
    """As in `make_vec`."""
    timeout: Positive | None = None
    """As in `make_vec`."""

    @property
    def placement(self) -> Placement:
        backend = "auto" if self.backend == "compiled" else self.backend
        return Placement(backend, self.n_processes, self.timeout)

    @property
    def steps_between_rows(self) -> int:
        return self.log_freq or max(1, (self.steps or 0) // 100)

    @property
    def steps_between_evaluations(self) -> int:
        steps = self.steps or 0
        return self.eval_freq or max(steps // 10, min(steps // 4, 100_000), 10_000)


def split_settings(
    algorithm: type[Algorithm], settings: Mapping[str, Any]
) -> tuple[Algorithm, RunSettings]:
    """One flat mapping as the algorithm's settings and the run's, both checked."""
    for name in settings:
        if name not in algorithm.names() + RunSettings.names():
            if name in EnvConfig.names():
                raise ConfigError(f"{name!r} is a setting of the env: write it as env.{name}.")
            raise unknown(
                "setting", name, algorithm.names() + RunSettings.names(), algorithm.name()
            )
    own, run = (
        {name: value for name, value in settings.items() if name in cls.names()}
        for cls in (algorithm, RunSettings)
    )
    return algorithm(**own), RunSettings(**run)
