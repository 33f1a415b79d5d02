"""A goal env's own functions of reward and termination, for hindsight replay."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from canter.envs.config import EnvConfig
from canter.envs.vector.blocks import BlockEnvs
from canter.envs.vector.interface import Envs, Step
from canter.errors import ConfigError, EnvError
from canter.spaces import ACHIEVED, DESIRED, Layout, is_image


def require_goals(observations: Layout, env_name: str) -> None:
    goals = dict(zip(observations.paths, observations.leaves, strict=True))
    achieved, desired = goals.get((ACHIEVED,)), goals.get((DESIRED,))
    if achieved is None or desired is None or achieved.shape != desired.shape:
        raise ConfigError(
            f"hindsight replay needs a Dict observation with {ACHIEVED!r} and {DESIRED!r} of one "
            f"shape, but {env_name} observes {observations}."
        )
    if is_image(achieved) or is_image(desired):
        raise ConfigError(f"hindsight replay cannot take the images that are {env_name}'s goals.")


def no_goal_reward(env_name: str) -> ConfigError:
    return ConfigError(
        f"hindsight replay needs {env_name} to have the method "
        "compute_reward(achieved_goal, desired_goal, info)."
    )


class Goals:
    """Gives the rewards and terminations of batches of goals, from the first training env.

    Each info is empty. Without `compute_terminated`, the terminations are None.
    """

    def __init__(self, envs: Envs, config: EnvConfig) -> None:
        self._config, self._layout = config, envs.observation_layout
        self.leaves = [self._layout.paths.index((key,)) for key in (ACHIEVED, DESIRED)]
        self.offset: np.ndarray | None = None
        """What replay's goals have had subtracted."""
        source = config.id if isinstance(config.id, VectorEnv) else envs
        reward, self._terminated = (
            _find(source, name) for name in ("compute_reward", "compute_terminated")
        )
        if reward is None:
            raise no_goal_reward(config.name)
        self._reward = reward

    def check_against(self, steps: Sequence[Step]) -> None:
        """Refuse a `compute_reward` that does not give what the first env paid for its steps."""
        for step in () if isinstance(self._config.id, VectorEnv) else steps[:3]:
            computed = self._of_raw(*(step.successor[leaf][:1] for leaf in self.leaves))[0][0]
            if not np.isclose(computed, step.reward[0], rtol=1e-4, atol=1e-6):
                raise ConfigError(
                    f"{self._config.name} paid {step.reward[0]:g} for a step, but its "
                    f"compute_reward gives {computed:g} for that step's goals and an empty info. "
                    "Hindsight replay needs the two to agree, also where a wrapper changes "
                    "rewards or goals."
                )

    def __call__(
        self, achieved: np.ndarray, desired: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if self.offset is None:
            return self._of_raw(achieved, desired)
        return self._of_raw(achieved + self.offset, desired + self.offset)

    def _of_raw(
        self, achieved: np.ndarray, desired: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        reward = self._config.reward_scale * self._reward(achieved, desired)
        if not np.isfinite(reward).all():
            raise EnvError(f"{self._config.name}'s compute_reward gave NaN or infinity.")
        return reward, self._terminated(achieved, desired) if self._terminated else None


class _Batched:
    """A function of goals, which is given whole batches once it has shown that it can take them."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        self._takes_batches: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        try:
            if self._takes_batches:
                return self._at_once(achieved, desired)
            pairs = zip(achieved, desired, strict=True)
            each = np.array([self._function(*pair, {}) for pair in pairs], float)
            each = each.reshape(len(achieved))
        except Exception as error:
            raise EnvError(
                f"{self._name} raised {type(error).__name__}: {error}. Hindsight replay gives it "
                "an achieved goal, a desired goal and an empty info, and needs one number."
            ) from error
        if self._takes_batches is None and len(each) > 1:
            self._takes_batches = False
            with contextlib.suppress(Exception):
                self._takes_batches = np.allclose(self._at_once(achieved, desired), each, atol=1e-6)
        return each

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        infos = np.full(len(achieved), {})
        return np.asarray(self._function(achieved, desired, infos), float).reshape(len(achieved))


def _find(env: Any, name: str) -> _Batched | None:
    if isinstance(env, BlockEnvs):
        if not env.get_from([0], "has_wrapper_attr", ((name,), {}))[0]:
            return None
        if env.local:
            return _Batched(name, env.local_envs[0].get_wrapper_attr(name))
        return _Batched(name, lambda *arguments: env.get_from([0], name, (arguments, {}))[0])
    if hasattr(env.unwrapped, name):
        return _Batched(name, getattr(env.unwrapped, name))
    call = getattr(env.unwrapped, "call", None)
    if call and call("has_wrapper_attr", name)[0]:
        return _Batched(name, lambda *arguments: call(name, *arguments)[0])
    return None
