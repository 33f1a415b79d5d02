"""Ending an episode where a trained agent can take over."""

import os
from collections.abc import Callable
from typing import Any

from canter.envs.wrappers import Env, ResetResult, StepResult, Wrapper, scored, time_limit
from canter.errors import ConfigError
from canter.importing import find_callable
from canter.policy import Policy, load_policy
from canter.spaces import MASK, Layout


class HandOver(Wrapper):
    """On entering a region, the episode ends with the trained agent's value times 1 - t/T.

    In an evaluation, that agent plays the rest of the episode instead, so the score is a real one.

    Args:
        policy: From `Agent.freeze`, or its file.
        region: A function of an observation, or its `module:name`, that tells if it is inside.
    """

    def __init__(
        self, env: Env, policy: Policy | str | os.PathLike[str], region: str | Callable[[Any], bool]
    ) -> None:
        super().__init__(scored(env))
        self.policy = policy if isinstance(policy, Policy) else load_policy(policy)
        self.policy.check_fits(Layout(env.observation_space), Layout(env.action_space), "the env")
        if self.policy.actor.critic is None:
            raise ConfigError("HandOver needs a policy with a critic. Take it from agent.freeze().")
        if (limit := time_limit(env)) is None:
            raise ConfigError("HandOver needs an env with max_episode_steps.")
        self._inside, self._limit, self._plays_on = find_callable(region), limit, False

    def begin_evaluation(self) -> None:
        self._plays_on = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        self._elapsed = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._elapsed, total = self._elapsed + 1, float(reward)
        if terminated or truncated or not self._inside(observation):
            return observation, reward, terminated, truncated, info
        if not self._plays_on:
            value = self.policy.value(observation, action_mask=self._mask(info))
            return observation, total + value * (1 - self._elapsed / self._limit), True, False, info
        while not (terminated or truncated):
            action = self.policy(observation, action_mask=self._mask(info))
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
        return observation, total, terminated, truncated, info

    def _mask(self, info: dict[str, Any]) -> Any:
        if not self.policy.masked:
            return None
        return info[MASK] if MASK in info else self.env.get_wrapper_attr("action_masks")()
