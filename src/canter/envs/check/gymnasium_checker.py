"""Gymnasium's own checker, kept to the actions that the env allows."""

import re
import warnings
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import check_env

from canter.envs.forms import as_flag, conformed, one_number
from canter.envs.wrappers import Env, ResetResult, StepResult, Wrapper, observed_mask
from canter.spaces import MASK, Layout, checked_mask, choices, is_allowed, random_allowed

_SAID_ELSEWHERE = (
    "different from the unwrapped|infinity. This is probably too|symmetric and normalized"
    "|unconventional shape|not within the observation space|not equivalent for the same seed"
    "|non-deterministic|random number generators|not equal although similar"
    "|lower and upper bounds are not|maximum and minimum values are equal"
)


class _AsTrainedOn(Wrapper):
    """Gives plain forms, as the stepping loop does, and takes an allowed action for a forbidden."""

    def __init__(self, env: Env, *, masked: bool) -> None:
        super().__init__(env)
        self._observations, self._actions = Layout(env.observation_space), Layout(env.action_space)
        self._masked, self._mask = masked, np.zeros(0)
        self._ended = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._ended = False
        return self._seen(observation, info), info

    def step(self, action: Any) -> StepResult:
        if self._ended:
            self.reset()
        leaves = self._actions.split(action)
        if self._masked and not is_allowed(self._actions, leaves, self._mask[0]):
            batch = [np.array([leaf]) for leaf in leaves]
            allowed = random_allowed(self._actions, batch, self._mask, np.random.default_rng(0))
            action = self._actions.join([leaf[0] for leaf in allowed])
        observation, reward, terminated, truncated, info = self.env.step(action)
        flags = as_flag(terminated, "terminated flag"), as_flag(truncated, "truncated flag")
        self._ended = True in flags
        return self._seen(observation, info), one_number(reward, "reward"), *flags, info

    def _seen(self, observation: Any, info: dict[str, Any]) -> Any:
        layout, counts = self._observations, choices(self._actions)
        if self._masked and not self._ended:
            mask = info[MASK] if MASK in info else observed_mask(layout, observation, counts)
            self._mask = checked_mask([mask], counts, 1)
        leaves = map(np.array, layout.split(conformed(layout, observation)), layout.dtypes)
        return layout.join(
            [
                leaf if leaf.ndim or isinstance(space, Box) else leaf[()]
                for leaf, space in zip(leaves, layout.leaves, strict=True)
            ]
        )


def remarks(env: Env, *, masked: bool) -> list[str]:
    """What it says, but for what canter's own findings say better."""
    texts: list[Any] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            check_env(
                _AsTrainedOn(env, masked=masked), skip_render_check=True, skip_close_check=True
            )
        except ImportError:  # For envs in JAX, it needs packages of its own.
            pass
        except Exception as error:
            texts.append(str(error) or type(error).__name__)
    texts += [warning.message for warning in caught if "WARN" in str(warning.message)]
    lines = [" ".join(re.sub(r"\x1b\[\d+m|WARN: ", "", str(text)).split()) for text in texts]
    kept = [line[:200] for line in dict.fromkeys(lines) if not re.search(_SAID_ELSEWHERE, line)]
    return [f"Gymnasium's checker: {line}" for line in kept]
