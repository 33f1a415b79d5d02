"""Constraints on behaviour, as automata (Quint et al., 2019)."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from canter.envs.forms import BadOutputError
from canter.envs.wrappers import (
    Env,
    MaskInInfo,
    ResetResult,
    StepResult,
    Wrapper,
    scored,
)
from canter.errors import ConfigError, brief
from canter.importing import find_callable
from canter.settings import Fraction, NonNegative, checked
from canter.spaces import MASK
from canter.tasks.automata import Automaton
from canter.tasks.entries import with_entry

_FAR, _RATE = 40.0, 0.025


class Constraint(Wrapper):
    """A step that enters an accepting state is a violation. The episode goes on.

    Args:
        forbidden: An `Automaton`, a mapping of its arguments, or a list of patterns of tokens.
        token: A function of an observation and the action taken on it, or its `module:name`. By
            default the token is a discrete action.
        observe: Add the automaton's state to the observation, under `name`.
        cost: Of a violation, in `info["cost"]`.
        dense: Spread that cost over the steps that lead toward violations.
        gamma: With `dense`, the learner's discount.
        penalize: Take the cost off the reward too. Scores stay raw.
        mask: Forbid the actions that would violate. If that leaves none, the episode ends.
    """

    def __init__(
        self,
        env: Env,
        forbidden: Any,
        token: str | Callable[[Any, Any], Hashable] | None = None,
        observe: bool = True,
        cost: float = 1.0,
        dense: bool = False,
        gamma: float = 0.99,
        penalize: bool = False,
        mask: bool = False,
        name: str = "constraint",
    ) -> None:
        super().__init__(scored(MaskInInfo(env) if mask and MaskInInfo.suits(env) else env))
        if (mask or token is None) and not isinstance(env.action_space, Discrete):
            what = "mask needs" if mask else "without a token function, a constraint needs"
            raise ConfigError(f"{what} Discrete actions, not {env.action_space}.")
        if isinstance(forbidden, Mapping):
            if set(forbidden) != {"start", "transitions", "accepting"}:
                raise ConfigError(
                    "an automaton has the keys start, transitions and accepting, "
                    f"not {brief(list(forbidden))}."
                )
            forbidden = Automaton(**forbidden)
        self.automaton = (
            forbidden if isinstance(forbidden, Automaton) else Automaton.matching(forbidden)
        )
        self._token = find_callable(token) if token else lambda _, action: int(action)
        self._cost, self._gamma = (
            checked("cost", cost, NonNegative),
            checked("gamma", gamma, Fraction),
        )
        self._dense, self._penalize, self._masking = dense, penalize, mask
        self.distances = np.where(self.automaton.accepting, 0.0, _FAR)
        """For each state, the steps that are expected until a violation."""
        self._extend: Any = lambda observation, _: observation
        if observe:
            states = Discrete(len(self.automaton.states))
            self.observation_space, self._extend = with_entry(env.observation_space, name, states)
        self._allowed: Any = None
        if mask:
            self.action_masks = self._current_mask

    def _current_mask(self) -> np.ndarray:
        return self._allowed

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        self._observation, info = self.env.reset(seed=seed, options=options)
        self._state, self._visited = 0, list[int]()
        return self._extend(self._observation, 0), self._with_mask(info)

    def step(self, action: Any) -> StepResult:
        before, after = self._state, self._following(action)
        violation = self.automaton.accepting[after]
        if violation and self._masking:
            raise BadOutputError(
                f"the action {action} would break a hard constraint. Keep to its mask."
            )
        self._observation, reward, terminated, truncated, info = self.env.step(action)
        self._state, cost = after, self._cost * violation
        if self._dense:
            potentials = 0.5 ** (self.distances[[before, after]] / _FAR)
            cost = self._cost * float(self._gamma * potentials[1] - potentials[0])
            self._visited.append(before)
            if violation or terminated or truncated:
                self._learn(violation)
        counts = {
            "cost": info.get("cost", 0.0) + cost,
            "violation": info.get("violation", False) or violation,
        }
        info = self._with_mask({**info, **counts})
        terminated = terminated or (self._masking and not self._allowed.any())
        reward = float(reward) - cost * self._penalize
        return self._extend(self._observation, after), reward, terminated, truncated, info

    def _following(self, action: Any) -> int:
        return self.automaton.step(self._state, self._token(self._observation, action))

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        if not self._masking:
            return info
        space: Any = self.action_space
        states = map(self._following, range(space.start, space.start + space.n))
        safe = [not self.automaton.accepting[state] for state in states]
        self._allowed = np.logical_and(safe, info.get(MASK, True)).astype(np.int8)
        return {**info, MASK: self._allowed}

    def _learn(self, violation: bool) -> None:
        """An episode that ends safely shows only that a violation was at least that far away."""
        for steps, state in enumerate(reversed(self._visited), 1):
            if not self.automaton.accepting[state] and (violation or steps > self.distances[state]):
                self.distances[state] += _RATE * (steps - self.distances[state])
        self._visited = []

    def get_lasting_state(self) -> np.ndarray:
        return self.distances

    def set_lasting_state(self, distances: np.ndarray) -> None:
        self.distances = np.array(distances)
