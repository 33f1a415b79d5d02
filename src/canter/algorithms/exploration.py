"""Exploration that lasts over steps. Each env has its own."""

import dataclasses
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from canter.algorithms.interface import Algorithm, Carry, Moment, Task
from canter.arrays import Array, Scalar
from canter.errors import ConfigError
from canter.fields import Choice, parsed
from canter.networks.noise import Noise
from canter.schedules import parse_schedule
from canter.settings import NonNegative, Positive, checked


def _parse_sigma(name: str, value: Any) -> Any:
    if np.ndim(value):
        return checked(name, value, tuple[NonNegative, ...])
    return parse_schedule(name, value)


@dataclasses.dataclass(frozen=True)
class NormalNoise(Choice):
    """Independent Gaussian noise, added to actions where their bounds are -1 and 1."""

    kind = "normal"

    sigma: Any = parsed(0.1, _parse_sigma)
    """The standard deviation: a number, a schedule, or a list with one for each element."""

    def check(self, size: int, env_name: str) -> None:
        if isinstance(self.sigma, tuple) and len(self.sigma) != size:
            raise ConfigError(
                f"action_noise has {len(self.sigma)} sigmas, but an action of {env_name} has "
                f"{size} elements."
            )

    def first_carry(self, shape: tuple[int, int]) -> Carry:
        return {}

    def __call__(self, carry: Carry, normal: Array, moment: Moment) -> tuple[Array, Carry]:
        sigma = normal.__array_namespace__().asarray(moment.clock.value(self.sigma), np.float32)
        return sigma * normal, carry


@dataclasses.dataclass(frozen=True)
class OrnsteinUhlenbeckNoise(NormalNoise):
    """Noise that drifts, and starts each episode at 0."""

    kind = "ornstein_uhlenbeck"

    theta: NonNegative = 0.15
    """How fast it is pulled back to 0."""
    dt: Positive = 0.01
    """The time that one step stands for."""

    def first_carry(self, shape: tuple[int, int]) -> Carry:
        return {"drift": np.zeros(shape, np.float32)}

    def __call__(self, carry: Carry, normal: Array, moment: Moment) -> tuple[Array, Carry]:
        drift = carry["drift"] * ~moment.first[:, None] * (1 - self.theta * self.dt)
        drift += self.dt**0.5 * super().__call__(carry, normal, moment)[0]
        return drift, carry | {"drift": drift}


@dataclasses.dataclass(frozen=True, kw_only=True)
class StateDependent(Algorithm):
    """An algorithm with a Gaussian actor, which can use state-dependent exploration."""

    use_sde: bool = False
    """Explore by a random function of the state (gSDE), which is smoother than fresh noise."""
    sde_sample_freq: Annotated[int, Meta(ge=-1)] = -1
    """Steps after which that function is drawn again. It always is after an update."""
    use_expln: bool = False
    """With `use_sde`, let its spread grow only as a logarithm above 1."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.heads and self.use_sde:
            raise ConfigError("heads cannot be combined with use_sde.")

    def first_carry(self, task: Task) -> Carry:
        carry = super().first_carry(task)
        if self.use_sde:
            return carry | {"sde": np.zeros((task.n_envs, self.noise(task).normal), np.float32)}
        return carry

    def position(self, moment: Moment) -> tuple[Scalar, Array]:
        """The steps that `sde_sample_freq` counts, and which envs take a new function anyway."""
        step = moment.tick % self.rollout_length
        return step, step == 0

    def hold(self, carry: Carry, noise: Noise, moment: Moment) -> tuple[Noise, Carry]:
        """The noise, with `normal` kept from the step before unless a new function is due."""
        xp, (step, due) = noise.normal.__array_namespace__(), self.position(moment)
        due |= (self.sde_sample_freq > 0) & (step % xp.maximum(self.sde_sample_freq, 1) == 0)
        normal = xp.where(due, noise.normal, carry["sde"])
        return noise._replace(normal=normal), carry | {"sde": normal}
