"""`agent.envs`."""

from typing import Any

from canter.envs.vector.interface import Envs
from canter.errors import ConfigError


class TrainingEnvs:
    """Reaches every training env, in whichever process it runs. Evaluation has envs of its own."""

    def __init__(self, envs: Envs | None, num_envs: int) -> None:
        self._envs, self.num_envs = envs, num_envs

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of every env or its wrappers, and return the results."""
        return tuple(self._python_envs(name).call(name, *args, **kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """An attribute of every env."""
        return tuple(self._python_envs(name).get_attr(name))

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute on every env. A list or a tuple gives one value for each."""
        self._python_envs(name).set_attr(name, values)

    def _python_envs(self, name: str) -> Envs:
        if self._envs is None:
            raise ConfigError(
                f"the training envs are compiled, so {name!r} cannot be reached. "
                "Set backend='serial' to train on Python envs."
            )
        return self._envs
