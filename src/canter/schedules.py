"""Settings that change over a run. A schedule is data, so it is saved with the settings."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta

from canter.arrays import Scalar
from canter.errors import ConfigError, blaming
from canter.settings import Count, NonNegative, Positive, Settings, checked


@dataclasses.dataclass(frozen=True)
class Linear(Settings):
    """Moves from `start` to `end` over `steps` env steps, then stays there.

    Without `steps` it spans the whole run.
    """

    start: NonNegative
    end: NonNegative = 0.0
    steps: Count | None = None


@dataclasses.dataclass(frozen=True)
class Curve(Settings):
    """Passes through `values`, which are spread evenly from the start of the run to its end."""

    values: Annotated[tuple[NonNegative, ...], Meta(min_length=2, max_length=10_001)]


Schedule: TypeAlias = float | Linear | Curve


class Clock(NamedTuple):
    steps: Scalar
    """Env steps so far, over all envs."""
    horizon: Scalar
    """The length of the run."""

    def value(self, schedule: Schedule) -> Scalar:
        if isinstance(schedule, Curve):
            done, values = self.share(self.horizon), np.array(schedule.values, np.float32)
            xp = np if type(done) is float else done.__array_namespace__()
            return xp.interp(done, np.linspace(0, 1, len(values), dtype=np.float32), values)
        if not isinstance(schedule, Linear):
            return schedule
        done = self.share(self.horizon if schedule.steps is None else schedule.steps)
        return schedule.start * (1 - done) + schedule.end * done

    def share(self, span: Scalar) -> Scalar:
        """How much of the first `span` steps has passed."""
        done = self.steps / span
        return (
            min(done, 1.0) if type(done) is float else done.__array_namespace__().minimum(done, 1.0)
        )


def parse_schedule(name: str, value: Any) -> Schedule:
    """Read a number, a schedule, a mapping of its fields, or `lin_X` for a fall from X to 0."""
    if isinstance(value, Linear | Curve):
        return value
    if isinstance(value, str) and value.lower().startswith("lin_"):
        return Linear(checked(name, value.lower().removeprefix("lin_"), Positive))
    if isinstance(value, Mapping) and {"start", "values"} & value.keys():
        kind: Any = Linear if "start" in value else Curve
        with blaming(name):
            return kind(**{str(key): item for key, item in value.items()})
    if callable(value) or isinstance(value, Mapping):
        raise ConfigError(
            f"{name} cannot be {value!r}. Give a number or a schedule: "
            "canter.Linear(start, end, steps), which a file writes as {start: 1e-3, end: 0}."
        )
    number: float = checked(name, value, NonNegative)
    return number
