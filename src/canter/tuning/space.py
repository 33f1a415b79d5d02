"""Search spaces: from what users write to a trial's changes."""

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from canter.errors import ConfigError, blaming
from canter.settings import Settings, as_data, checked
from canter.trust import Name, Source, require_trusted
from canter.tuning.start import Changes, Start


@dataclasses.dataclass(frozen=True)
class _Bounds(Settings):
    low: float
    high: float
    log: bool = False


@dataclasses.dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool

    @property
    def extremes(self) -> list[Any]:
        return [self.low, self.high]

    def nearest(self, value: Any) -> Any:
        """As Optuna's parameter."""
        number = value if type(value) in (int, float) else self.low
        return type(self.low)(min(max(number, self.low), self.high))

    def suggest(self, trial: Any, name: str) -> Any:
        draw = trial.suggest_int if isinstance(self.low, int) else trial.suggest_float
        return draw(name, self.low, self.high, log=self.log)


@dataclasses.dataclass(frozen=True)
class Choices:
    extremes: list[Any]
    """All of them."""

    @property
    def _by_label(self) -> dict[Any, Any]:
        """Optuna stores only numbers and text."""
        return {json.dumps(x) if isinstance(x, list | dict) else x: x for x in self.extremes}

    def nearest(self, value: Any) -> Any:
        def distance(label: Any) -> float:
            choice = self._by_label[label]
            numbers = {type(choice), type(value)} <= {int, float}
            return abs(choice - value) if numbers else float(choice != _plain(value))

        return min(self._by_label, key=distance)

    def suggest(self, trial: Any, name: str) -> Any:
        return self._by_label[trial.suggest_categorical(name, list(self._by_label))]


class Space:
    def __init__(
        self, start: Start, defaults: Mapping[str, Any], given: Any, held: Mapping[str, Any]
    ) -> None:
        """`given` is laid over `defaults`. `held` has the settings that the user has fixed."""
        self._start = start
        self._function: Callable[[Any], Changes] | None = given if callable(given) else None
        if not (given is None or callable(given) or isinstance(given, Mapping)):
            raise ConfigError(f"a space is a mapping, a YAML file or a function, not {given!r}.")
        own = {"defaults": False} if self._function else dict(_dotted(given or {}))
        if not checked("defaults", own.pop("defaults", True), bool):
            defaults = {}
        held_names = list(_held(held))
        for name, fixed in itertools.product(own, held_names):
            if own[name] is not None and _overlap(name, fixed):
                raise ConfigError(f"{name} is in the search space, but {fixed} is also set.")
        taken = [*own, *held_names]
        kept = {k: x for k, x in defaults.items() if not any(_overlap(k, name) for name in taken)}
        self._own = own.keys()
        self.dimensions = {
            name: _parse(name, value, start.value(name))
            for name, value in (kept | own).items()
            if value is not None
        }
        if not (self.dimensions or self._function):
            raise ConfigError("the search space is empty.")
        self._names = dict.fromkeys(name for each in self._extremes() for name in each.names())

    def _extremes(self) -> Iterator[Start]:
        """Every end of every dimension, so that no mistake waits for the trial that draws it."""
        first = {name: dimension.extremes[0] for name, dimension in self.dimensions.items()}
        for name, dimension in self.dimensions.items():
            beside = {other: x for other, x in first.items() if _head(other) == _head(name)}
            for value in dimension.extremes:
                with blaming(f"the search space has {name}={value!r}"):
                    changed = self._start.changed(beside | {name: value})
                yield changed

    def require_trusted(self, source: Source) -> None:
        """For a space that was read from a file."""
        self._require_trusted(self._names, self._start.names(), source)

    def require_trusted_trials(self, trials: Iterable[Changes], source: Source) -> None:
        """For trials that were read from a study's storage, since finalists are trained again."""
        with blaming(source):
            names = [name for changes in trials for name in self._start.changed(changes).names()]
        self._require_trusted(names, [*self._start.names(), *self._names], source)

    @staticmethod
    def _require_trusted(names: Iterable[Name], known: Iterable[Name], source: Source) -> None:
        settled = set(known)
        require_trusted([name for name in names if name not in settled], [(source, {})])

    def first_parameters(self) -> dict[str, Any]:
        return {name: x.nearest(self._start.value(name)) for name, x in self.dimensions.items()}

    def suggest(self, trial: Any, *, first: bool) -> dict[str, Any]:
        """The first trial keeps the starting settings, but for those outside the user's space."""
        if self._function:
            changes = {} if first else self._function(trial)
            if not isinstance(changes, Mapping):
                raise ConfigError(f"a space's function must give settings, not {changes!r}.")
            return {name: _plain(value) for name, value in changes.items()}
        changes = {name: each.suggest(trial, name) for name, each in self.dimensions.items()}
        heads = {_head(name) for name in self._own if name in changes}
        return {name: x for name, x in changes.items() if not first or _head(name) in heads}

    def to_dict(self) -> dict[str, Any]:
        return {
            name: vars(each) if isinstance(each, Range) else each.extremes
            for name, each in self.dimensions.items()
        }


def _dotted(space: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in space.items():
        if isinstance(value, Mapping) and not value.keys() & {"low", "high", "log"}:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _held(settings: Mapping[str, Any]) -> Iterator[str]:
    """The name of a kind of replay or noise leaves that kind's own settings free."""
    for name, value in _dotted(settings):
        yield f"{name}.kind" if name in ("replay", "action_noise") and type(value) is str else name


def _parse(name: str, value: Any, own: Any) -> Range | Choices:
    """A range is of integers if the setting is one, or if it has no value and both bounds are."""
    if isinstance(value, tuple):
        raise ConfigError(
            f"in the search space, {name} is the tuple {value!r}. Give a list of choices, "
            "or a range as {'low': ..., 'high': ...}."
        )
    if not isinstance(value, Mapping):
        choices = _plain(value if isinstance(value, list) else [value])
        if not choices:
            raise ConfigError(f"in the search space, {name} has no choices.")
        return Choices([_number(x) for x in choices] if type(own) in (int, float) else choices)
    with blaming(f"in the search space, the range of {name}"):
        fields: dict[str, Any] = {"low": None, "high": None}
        bounds = _Bounds(**fields | {str(key): item for key, item in value.items()})
        whole = type(own) is int or (
            own is None and {type(value[k]) for k in ("low", "high")} == {int}
        )
        low, high = (checked(k, vars(bounds)[k], int if whole else float) for k in ("low", "high"))
        if low > high or (bounds.log and low <= 0):
            raise ConfigError(f"it needs low ≤ high{', and low above 0 for log' * bounds.log}.")
    return Range(low, high, bounds.log)


def _number(value: Any) -> Any:
    """Text such as `auto` stays as it is."""
    with contextlib.suppress(ConfigError):
        return checked("", value, int | float) if isinstance(value, str) else value
    return value


def _plain(value: Any) -> Any:
    """As it comes back from a study's storage."""
    try:
        items = list(map(as_data, value)) if isinstance(value, list) else as_data(value)
        return json.loads(json.dumps(items))
    except TypeError:
        raise ConfigError(
            f"a study stores its settings as JSON, which cannot hold {value!r}."
        ) from None


def _head(name: str) -> str:
    return name.partition(".")[0]


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")
