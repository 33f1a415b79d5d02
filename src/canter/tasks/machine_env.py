"""An env whose rewards and endings come from reward machines."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import MultiBinary

from canter.envs.forms import BadOutputError
from canter.envs.monitor import SUCCESS
from canter.envs.wrappers import Env, ResetResult, StepResult, TaskScore
from canter.errors import ConfigError
from canter.settings import Fraction, checked
from canter.tasks.entries import with_entry
from canter.tasks.machines import RewardMachine

STATE, OUTCOMES, EDGES = "machine", "machine_outcomes", "machine_edges"
"""The keys of the observation, the info and the metadata."""
NEXT, REWARD, TERMINATED, EDGE = range(4)
"""The columns of the outcomes, which have a row for each state. An ending's next state is -1."""
_REMEMBERED = 10_000


class WithMachine(TaskScore):
    """Follows the events that the env gives by `get_events()` or `info["events"]`.

    Args:
        machines: A `RewardMachine` or its file, or several, which then take turns by episode.
        shaping: Add the change of a potential to each reward. Scores stay unshaped.
        gamma: With `shaping`, the learner's discount.
        rs_gamma: With `shaping`, the discount of the machine's own values.
    """

    def __init__(
        self,
        env: Env,
        machines: Any,
        shaping: bool = False,
        gamma: float = 0.9,
        rs_gamma: float = 0.9,
    ) -> None:
        super().__init__(env)
        given = machines if isinstance(machines, list | tuple) else [machines]
        if not given or not all(isinstance(x, RewardMachine | str | os.PathLike) for x in given):
            raise ConfigError(f"machines are RewardMachines or their files, not {machines!r}.")
        self.machines = [
            x if isinstance(x, RewardMachine) else RewardMachine.read(x) for x in given
        ]
        states = [(n, state) for n, each in enumerate(self.machines) for state in each.states]
        self._numbers = {state: number for number, state in enumerate(states)}
        self._edges = [(n, edge) for n, each in enumerate(self.machines) for edge in each.edges]
        self._gamma = checked("gamma", gamma, Fraction)
        potentials = [
            each.potentials(checked("rs_gamma", rs_gamma, float)) for each in self.machines
        ]
        self._potentials = [
            potentials[n][state] * checked("shaping", shaping, bool) for n, state in states
        ]
        self._names = {name for machine in self.machines for name in machine.events}
        self._tables: dict[tuple[frozenset[str], bool], np.ndarray] = {}
        self._one_hot = np.eye(len(states) + 1, len(states), dtype=np.int8)
        self._turn, self._state = -1, 0
        self.observation_space, self._extend = with_entry(
            env.observation_space, STATE, MultiBinary(len(states))
        )
        self._asks = env.has_wrapper_attr("get_events")
        ends = [
            (self._numbers[n, x.source], self._numbers.get((n, x.target), -1))
            for n, x in self._edges
        ]
        self.metadata = {**env.metadata, EDGES: ends}

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        observation, info = super().reset(seed=seed, options=options)
        self._turn = (self._turn + 1 if seed is None else seed) % len(self.machines)
        self._state = self._numbers[self._turn, self.machines[self._turn].initial]
        return self._extend(observation, self._one_hot[self._state].copy()), info

    def step(self, action: Any) -> StepResult:
        observation, _, terminated, truncated, info = self.env.step(action)
        key = self._events(info), bool(terminated)
        if key not in self._tables:
            if len(self._tables) > _REMEMBERED:
                self._tables.clear()
            self._tables[key] = self._outcomes(*key)
        state, reward, ended, edge = self._tables[key][self._state].tolist()
        self._state, raw = int(state), self._edges[int(edge)][1].reward if edge >= 0 else 0.0
        self.score_so_far += raw
        info = {SUCCESS: state < 0 and raw > 0, **info, OUTCOMES: self._tables[key].copy()}
        observation = self._extend(observation, self._one_hot[self._state].copy())
        return observation, reward, bool(ended), truncated, info

    def _events(self, info: dict[str, Any]) -> frozenset[str]:
        """Text is one letter for each event if the machines' are letters, and otherwise words."""
        if not (self._asks or "events" in info):
            raise BadOutputError(
                "a reward machine needs the env's get_events(), or info['events']."
            )
        events = self.env.get_wrapper_attr("get_events")() if self._asks else info["events"]
        if isinstance(events, str) and any(len(name) > 1 for name in self._names):
            events = re.findall(r"\w+", events)
        elif isinstance(events, dict):
            events = [name for name, holds in events.items() if holds]
        return frozenset(self._names.intersection(events))

    def _outcomes(self, events: frozenset[str], terminated: bool) -> np.ndarray:
        rows: list[Sequence[float]] = []
        for (n, state), before in zip(self._numbers, self._potentials, strict=True):
            edge = self.machines[n].step(state, events)
            following = self._numbers.get((n, edge.target), -1) if edge else -1
            ended = terminated or following < 0
            bonus = (0 if ended else self._gamma * self._potentials[following]) - before
            number = self._edges.index((n, edge)) if edge else -1
            rows.append((following, (edge.reward if edge else 0) + bonus, ended, number))
        return np.array(rows, float)

    def get_lasting_state(self) -> int:
        return self._turn

    def set_lasting_state(self, turn: int) -> None:
        self._turn = turn
