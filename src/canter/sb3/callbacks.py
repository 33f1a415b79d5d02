"""SB3's callbacks: the base, and those that hold others."""

import math
from collections.abc import Callable
from typing import Any

from canter.errors import ConfigError

Variables = dict[str, Any]


class BaseCallback:
    """Override `_on_step`, and return True from it to go on."""

    model: Any

    def __init__(self, verbose: int = 0) -> None:
        self.verbose, self.n_calls, self.num_timesteps = verbose, 0, 0
        self.locals: Variables = {}
        self.globals: Variables = {}
        self.parent: Any = None

    @property
    def training_env(self) -> Any:
        return self.model.get_env()

    @property
    def logger(self) -> Any:
        return self.model.logger

    @property
    def _children(self) -> list["BaseCallback"]:
        return []

    def init_callback(self, model: Any) -> None:
        self.model = model
        self._init_callback()
        for child in self._children:
            child.init_callback(model)

    def on_training_start(self, locals_: Variables, globals_: Variables) -> None:
        self.locals, self.globals, self.num_timesteps = locals_, globals_, self.model.num_timesteps
        self._on_training_start()
        for child in self._children:
            child.on_training_start(locals_, globals_)

    def update_locals(self, locals_: Variables) -> None:
        self.locals.update(locals_)
        self.update_child_locals(locals_)

    def update_child_locals(self, locals_: Variables) -> None:
        for child in self._children:
            child.update_locals(locals_)

    def on_step(self) -> bool:
        self.n_calls, self.num_timesteps = self.n_calls + 1, self.model.num_timesteps
        return self._on_step()

    def on_rollout_start(self) -> None:
        self._on_rollout_start()

    def on_rollout_end(self) -> None:
        self._on_rollout_end()

    def on_training_end(self) -> None:
        self._on_training_end()

    def _init_callback(self) -> None: ...

    def _on_training_start(self) -> None: ...

    def _on_rollout_start(self) -> None: ...

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None: ...

    def _on_training_end(self) -> None: ...

    def _idle_calls(self) -> float:
        """How many of the next calls of `on_step` would only count. They are then not made."""
        hooks = "on_step", "_on_step", "on_rollout_end", "_on_rollout_end", "update_locals"
        return 0 if any(map(self._is_users, hooks)) else self._calls_before_due()

    def _calls_before_due(self) -> float:
        return math.inf

    def _count_idle(self, calls: int) -> None:
        self.n_calls, self.num_timesteps = self.n_calls + calls, self.model.num_timesteps

    def _watches_rollouts(self) -> bool:
        return self._is_users("on_rollout_start") or self._is_users("_on_rollout_start")

    def _is_users(self, method: str) -> bool:
        return not str(getattr(getattr(self, method), "__module__", "")).startswith("canter.sb3.")


class CallbackList(BaseCallback):
    """Each callback gets its turn, even if one before it says to stop."""

    def __init__(self, callbacks: list[Any]) -> None:
        super().__init__()
        self.callbacks = list(map(as_callback, callbacks))

    @property
    def _children(self) -> list[BaseCallback]:
        return self.callbacks

    def _init_callback(self) -> None:
        for callback in self.callbacks:
            callback.parent = self.parent

    def _on_rollout_start(self) -> None:
        for callback in self.callbacks:
            callback.on_rollout_start()

    def _on_step(self) -> bool:
        answers = [callback.on_step() for callback in self.callbacks]
        return all(answers)

    def _on_rollout_end(self) -> None:
        for callback in self.callbacks:
            callback.on_rollout_end()

    def _on_training_end(self) -> None:
        for callback in self.callbacks:
            callback.on_training_end()

    def _calls_before_due(self) -> float:
        return min((callback._idle_calls() for callback in self.callbacks), default=math.inf)

    def _count_idle(self, calls: int) -> None:
        super()._count_idle(calls)
        for callback in self.callbacks:
            callback._count_idle(calls)

    def _watches_rollouts(self) -> bool:
        return super()._watches_rollouts() or any(x._watches_rollouts() for x in self.callbacks)


class EventCallback(BaseCallback):
    """`_on_event` calls its child."""

    def __init__(self, callback: Any = None, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.callback = self._adopted(callback)

    def _adopted(self, callback: Any) -> BaseCallback | None:
        if callback is not None:
            callback = as_callback(callback)
            callback.parent = self
        return callback

    @property
    def _children(self) -> list[BaseCallback]:
        return [self.callback] if self.callback else []

    def _on_event(self) -> bool:
        return self.callback.on_step() if self.callback else True


class EveryNTimesteps(EventCallback):
    """Calls its child whenever `n_steps` env steps have passed since it last did."""

    def __init__(self, n_steps: int, callback: Any) -> None:
        super().__init__(callback)
        self.n_steps, self.last_time_trigger = n_steps, 0

    def _on_step(self) -> bool:
        if self.num_timesteps < self.last_time_trigger + self.n_steps:
            return True
        self.last_time_trigger = self.num_timesteps
        return self._on_event()

    def _calls_before_due(self) -> float:
        left = self.last_time_trigger + self.n_steps - self.num_timesteps
        return max(0, math.ceil(left / self.model.n_envs) - 1)


class _Function(BaseCallback):
    def __init__(self, function: Callable[[Variables, Variables], bool]) -> None:
        super().__init__()
        self._function = function

    def _on_step(self) -> bool:
        return self._function(self.locals, self.globals)

    def _calls_before_due(self) -> float:
        return 0


def as_callback(given: Any) -> BaseCallback:
    if isinstance(given, BaseCallback):
        return given
    if given is None or isinstance(given, list | tuple):
        return CallbackList(list(given or ()))
    if callable(given) and not isinstance(given, type):
        return _Function(given)
    raise ConfigError(
        "a callback is an instance of canter.sb3.BaseCallback, a function of locals and globals, "
        f"or a list of them, not {given!r}."
    )
