"""Action masks, from the envs' infos or observations to one more leaf of each observation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from canter.arrays import Leaves
from canter.envs.vector.foreign import ForeignEnvs
from canter.envs.vector.interface import Envs, EnvsWrapper, Step
from canter.envs.vector.member import Start
from canter.errors import ConfigError, EnvError
from canter.spaces import MASK, checked_mask, choices, mask_in

LATE_MASK = (
    f"it gave no info[{MASK!r}]. Give one on every reset and step, or set action_masks to false."
)


def gives_masks(envs: Envs, starts: Sequence[Start]) -> bool:
    """If only a reset can tell, that is the one with which `starts` are about to begin."""
    if not choices(envs.action_layout):
        return False
    if envs.traits.has_mask_method or envs.observation_layout.mask_leaves:
        return True
    if MASK in envs.peek(starts)[1]:
        return True
    plain = envs.envs.unwrapped if isinstance(envs, ForeignEnvs) else None
    if isinstance(plain, SyncVectorEnv | AsyncVectorEnv) and any(
        plain.call("has_wrapper_attr", "action_masks")
    ):
        raise ConfigError(
            "this vector env resets its envs before their action_masks() can be read. Give an id, "
            "a class or a factory, put the mask in info['action_mask'], or set action_masks=False."
        )
    return False


class MaskedEnvs(EnvsWrapper):
    """Other envs, whose observations and successors end with their masks.

    An episode's last successor allows everything, unless `final` and a time limit ended it.
    """

    def __init__(self, envs: Envs, *, final: bool = False) -> None:
        super().__init__(envs, envs.single_observation_space)
        self._final, self._choices = final, choices(envs.action_layout)
        self._everyone = self._running = np.ones(envs.num_envs, bool)
        self._left: np.ndarray | None = None
        """How many episodes each env has yet to end, if it then rests."""
        self._steps = 0

    def _begin(self, starts: Sequence[Start]) -> tuple[Leaves, dict[str, Any]]:
        observation, infos = self._envs.begin(starts)
        self._running = np.arange(self.num_envs) < (len(starts) if self.can_rest else np.inf)
        self._left = None
        return (*observation, self._read(observation, infos, self._running)), infos

    def enqueue(self, queues: Sequence[Sequence[Start]], *, whole_games: bool) -> None:
        super().enqueue(queues, whole_games=whole_games)
        if self.can_rest:
            self._left = np.array([*map(len, queues)]) + 1

    def rest(self, envs: Sequence[int]) -> None:
        super().rest(envs)
        if self.can_rest:
            self._running = self._running & ~np.isin(np.arange(self.num_envs), envs)

    def advance_with_infos(self, actions: Leaves) -> tuple[Step, dict[str, Any]]:
        step, infos = self._envs.advance_with_infos(actions)
        self._steps += 1
        ended, idles = step.terminated | step.truncated, step.valid is not None
        if self._left is not None and ended.any():
            self._left[[each.env for each in step.episodes]] -= 1
            self._running = self._running & (self._left > 0)
        wanted = self._running & ~ended if idles else self._running
        last = mask = self._read(step.observation, infos, wanted)
        if ended.any():
            cut_short = ended & ~step.terminated & self._final
            final_infos = infos if idles else infos.get("final_info", {})
            last = np.where(
                ended[:, None], self._read(step.successor, final_infos, cut_short), mask
            )
        observation, successor = (*step.observation, mask), (*step.successor, last)
        return step._replace(observation=observation, successor=successor), infos

    def _read(self, observation: Leaves, infos: dict[str, Any], wanted: np.ndarray) -> np.ndarray:
        """The masks of the `wanted` envs, and ones for the others."""
        masks, envs = np.ones((self.num_envs, sum(self._choices)), np.int8), np.flatnonzero(wanted)
        if not len(envs):
            return masks
        given = infos.get(f"_{MASK}", self._everyone) if MASK in infos else ~self._everyone
        if not (missing := wanted & ~given).any():
            found = infos[MASK]
        elif self.observation_layout.mask_leaves:
            found = mask_in(self.observation_layout, observation, self._choices)
        else:
            raise self._failure(missing.argmax(), LATE_MASK)
        try:
            masks[envs] = checked_mask(found[envs], self._choices, len(envs))
        except ConfigError:
            for env in envs:
                try:
                    masks[env] = checked_mask([found[env]], self._choices, 1)
                except ConfigError as error:
                    raise self._failure(env, str(error)) from None
        return masks

    def _failure(self, env: Any, reason: str) -> EnvError:
        return EnvError(f"env {env} failed at step {self._steps}: {reason}")
