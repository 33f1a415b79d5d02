"""Domain randomisation."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from canter.envs.wrappers import Env, ResetResult, StepResult, Wrapper, layers
from canter.errors import ConfigError, unknown
from canter.settings import Fraction, checked

_STEP = r"\.([A-Za-z_]\w*)|\[(-?\d+)\]"


class _Parameter:
    """An attribute of the env, or a path from one such as `model.body_mass[2]`."""

    def __init__(self, env: Env, name: str, given: Any) -> None:
        if not re.fullmatch(f"(?:{_STEP})+", f".{name}"):
            raise ConfigError(f"{name!r} is not a name such as 'm' or 'model.body_mass[2]'.")
        self._path = [word or int(index) for word, index in re.findall(_STEP, f".{name}")]
        owners = [layer for layer in layers(env) if hasattr(layer, str(self._path[0]))]
        if not owners:
            raise unknown("parameter", name, vars(env.unwrapped), "this env")
        self._owner = owners[-1]
        try:
            own = checked(name, _follow(self._owner, self._path), float)
        except (AttributeError, LookupError, TypeError) as error:
            raise ConfigError(f"the env has no parameter {name!r}: {error}.") from None
        fields = given if isinstance(given, Mapping) else {"range": given}
        if fields.keys() - {"default"} not in ({"range"}, {"multipliers"}):
            raise ConfigError(
                f"{name} takes [low, high], or a default with a range or multipliers."
            )
        self.default = checked(f"{name}'s default", fields.get("default", own), float)
        ends = checked(name, fields.get("range", fields.get("multipliers")), tuple[float, float])
        self.low, self.high = (
            end * (self.default if "multipliers" in fields else 1) for end in ends
        )
        if not np.isfinite(ends).all():
            raise ConfigError(f"{name} needs finite bounds, not {ends}.")

    def set(self, value: float) -> None:
        holder, last = _follow(self._owner, self._path[:-1]), self._path[-1]
        if isinstance(last, int):
            holder[last] = value
        else:
            setattr(holder, last, value)


def _follow(value: Any, path: list[Any]) -> Any:
    for step in path:
        value = value[step] if isinstance(step, int) else getattr(value, step)
    return value


class Randomize(Wrapper):
    """Sets parameters of the env before each reset, and reports them in `info["parameters"]`.

    Args:
        parameters: For each name, `[low, high]`, or `{"multipliers": [0.5, 2]}` of the default.
            That is the env's own value, unless the mapping has a `default`.
        point: `random`, `default`, or a point of the unit box, with a number for each parameter.
        evaluation: The same, for envs that are built for evaluation.
    """

    def __init__(
        self,
        env: Env,
        parameters: Mapping[str, Any],
        point: Any = "random",
        evaluation: Any = "default",
    ) -> None:
        super().__init__(env)
        if not (isinstance(parameters, Mapping) and parameters):
            raise ConfigError(f"parameters are names with ranges, not {parameters!r}.")
        self._parameters = {name: _Parameter(env, name, x) for name, x in parameters.items()}
        self.point, self._evaluation = self._checked(point), self._checked(evaluation)
        self._rng = np.random.default_rng()

    def _checked(self, point: Any) -> Any:
        if isinstance(point, str) and point in ("random", "default"):
            return point
        if isinstance(point, str) or np.shape(point) != (count := len(self._parameters),):
            raise ConfigError(
                f"a point is 'random', 'default' or a number for each parameter, not {point!r}."
            )
        return checked("a point", np.reshape(point, count), list[Fraction])

    def begin_evaluation(self) -> None:
        self.point = self._evaluation

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        if seed is not None:  # The env's own generator is seeded only by the reset that follows.
            self._rng = np.random.default_rng([seed, 2])
        point = self._checked(self.point)
        shares = (
            self._rng.random(len(self._parameters)).tolist() if isinstance(point, str) else point
        )
        self.values = {}
        for (name, each), share in zip(self._parameters.items(), shares, strict=True):
            value = (
                each.default if point == "default" else each.low + share * (each.high - each.low)
            )
            each.set(value)
            self.values[name] = value
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "parameters": dict(self.values)}

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, {**info, "parameters": dict(self.values)}
