"""Action masks, from the envs' infos to one more leaf of each observation."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from canter.arrays import Leaves
from canter.envs.vector.interface import Envs, Step
from canter.envs.wrappers import MASK
from canter.errors import ConfigError, EnvError
from canter.spaces import Layout, checked_mask, choices


def gives_masks(env: Any) -> bool:
    """Whether an env reports a mask on a reset, or on the step after it."""
    if not choices(Layout(env.action_space)):
        return False
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    return MASK in env.reset()[1] or MASK in env.step(actions.sample())[4]


def vector_gives_masks(envs: VectorEnv[Any, Any, Any]) -> bool:
    if not choices(Layout(envs.single_action_space)):
        return False
    if MASK in envs.reset()[1]:
        return True
    plain = envs.unwrapped
    if isinstance(plain, SyncVectorEnv | AsyncVectorEnv) and any(
        plain.call("has_wrapper_attr", "action_masks")
    ):
        raise ConfigError(
            "this vector env resets its envs before their action_masks() can be read. Give an id, "
            "a class or a factory, put the mask in info['action_mask'], or set action_masks=False."
        )
    return False


class MaskedEnvs(Envs):
    """Other envs, whose observations and successors end with their masks.

    An episode's last successor allows everything, unless `final` and a time limit ended it.
    """

    def __init__(self, envs: Envs, *, final: bool = False) -> None:
        self._envs, self._ready_made, self._final = envs, envs._keeper, final
        self._set_spaces(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.backend, self.time_limit = envs.backend, envs.time_limit
        self._choices = choices(envs.action_layout)
        self._everyone = self._running = np.ones(envs.num_envs, bool)
        self._steps = 0

    def restart_with_infos(self, seeds: Sequence[int]) -> tuple[Leaves, dict[str, Any]]:
        observation, infos = self._envs.restart_with_infos(seeds)
        self._running = self._everyone
        return (*observation, self._read(infos, self._everyone)), infos

    def advance_with_infos(self, actions: Leaves) -> tuple[Step, dict[str, Any]]:
        step, infos = self._envs.advance_with_infos(actions)
        self._steps += 1
        ended, idles = step.terminated | step.truncated, step.valid is not None
        last = mask = self._read(infos, self._running & ~ended if idles else self._running)
        if ended.any():
            cut_short = ended & ~step.terminated & self._final
            final = self._read(infos if idles else infos.get("final_info", {}), cut_short)
            last = np.where(ended[:, None], final, mask)
        observation, successor = (*step.observation, mask), (*step.successor, last)
        return step._replace(observation=observation, successor=successor), infos

    def _read(self, infos: dict[str, Any], wanted: np.ndarray) -> np.ndarray:
        """The masks of the `wanted` envs, and ones for the others."""
        masks = np.ones((self.num_envs, sum(self._choices)), np.int8)
        given = infos.get(f"_{MASK}", self._everyone) if MASK in infos else ~self._everyone
        if (missing := wanted & ~given).any():
            raise self._failure(
                missing.argmax(),
                f"it gave no info[{MASK!r}]. Give one on every reset and step, "
                "or set action_masks to false.",
            )
        envs = np.flatnonzero(wanted)
        try:
            if len(envs):
                masks[envs] = checked_mask(infos[MASK][envs], self._choices, len(envs))
        except ConfigError:
            for env in envs:
                try:
                    masks[env] = checked_mask([infos[MASK][env]], self._choices, 1)
                except ConfigError as error:
                    raise self._failure(env, str(error)) from None
        return masks

    def _failure(self, env: Any, reason: str) -> EnvError:
        return EnvError(f"env {env} failed at step {self._steps}: {reason}")

    def rest(self, envs: Sequence[int]) -> None:
        self._envs.rest(envs)
        self._running = ~np.isin(np.arange(self.num_envs), envs)

    def scores_so_far(self) -> Sequence[float]:
        return self._envs.scores_so_far()
