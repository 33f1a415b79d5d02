"""Finite automata over tokens."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Self

from canter.errors import ConfigError

MAX_TOKENS = 1000


class Automaton:
    """`transitions[state][token]` is the next state. A token that has none leads to `start`.

    Its methods know states by their numbers, which count from 0 at the start.
    """

    def __init__(
        self,
        start: Hashable,
        transitions: Mapping[Hashable, Mapping[Hashable, Hashable]],
        accepting: Iterable[Hashable],
    ) -> None:
        targets = [target for row in transitions.values() for target in row.values()]
        self.states, accepted = list(dict.fromkeys([start, *transitions, *targets])), set(accepting)
        if not accepted or not accepted <= set(targets):
            raise ConfigError(
                f"transitions must lead to each accepting state of {accepted or '{}'}."
            )
        numbers = {state: number for number, state in enumerate(self.states)}
        self.accepting = [state in accepted for state in self.states]
        self._rows = [
            {token: numbers[target] for token, target in transitions.get(state, {}).items()}
            for state in self.states
        ]

    @classmethod
    def matching(cls, patterns: Iterable[Sequence[Hashable]]) -> Self:
        """It accepts whenever the last tokens are one of the patterns, also where they overlap."""
        wanted = [tuple(pattern) if isinstance(pattern, Iterable) else () for pattern in patterns]
        if not (wanted and all(wanted)) or sum(map(len, wanted)) > MAX_TOKENS:
            raise ConfigError(
                f"patterns are lists of tokens, as in [[0, 1, 0, 1]], with {MAX_TOKENS:,} at most."
            )
        prefixes = {pattern[:n]: None for pattern in wanted for n in range(len(pattern) + 1)}
        tokens = dict.fromkeys(token for pattern in wanted for token in pattern)

        def longest(seen: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
            return next(seen[n:] for n in range(len(seen) + 1) if seen[n:] in prefixes)

        rows: dict[Hashable, Mapping[Hashable, Hashable]]
        rows = {seen: {token: longest((*seen, token)) for token in tokens} for seen in prefixes}
        return cls((), rows, [x for x in prefixes if any(x[-len(p) :] == p for p in wanted)])

    def step(self, state: int, token: Hashable) -> int:
        return self._rows[state].get(token, 0)
