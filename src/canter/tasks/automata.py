"""Finite automata over tokens."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Self

from canter.errors import ConfigError, brief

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
        try:
            targets = [target for row in transitions.values() for target in row.values()]
            self.states = list(dict.fromkeys([start, *transitions, *targets]))
            accepted = set(accepting)
        except (AttributeError, TypeError):
            raise ConfigError(
                "an automaton is a start, transitions such as {0: {'a': 1}}, and a list of "
                f"accepting states, not {brief((start, transitions, accepting))}."
            ) from None
        if not accepted or not accepted <= set(targets):
            raise ConfigError(
                f"transitions must lead to each accepting state of {brief(accepting)}."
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
        try:
            wanted = dict.fromkeys(map(tuple, patterns))
        except TypeError:
            wanted = {}
        if not (wanted and all(wanted)) or sum(map(len, wanted)) > MAX_TOKENS:
            raise ConfigError(
                f"patterns are lists of tokens, as in [[0, 1, 0, 1]], with {MAX_TOKENS:,} at most."
            )
        prefixes = list({pattern[:n]: None for pattern in wanted for n in range(len(pattern) + 1)})
        numbers = {prefix: number for number, prefix in enumerate(prefixes)}
        rows: dict[Hashable, dict[Hashable, Hashable]] = {n: {} for n in numbers.values()}
        for prefix in prefixes[1:]:
            rows[numbers[prefix[:-1]]][prefix[-1]] = numbers[prefix]
        # As in Aho and Corasick's search, a prefix inherits from the longest one that it ends with.
        suffixes: dict[Hashable, Hashable] = {}
        accepting: set[Hashable] = {numbers[pattern] for pattern in wanted}
        for prefix in sorted(prefixes[1:], key=len):
            state, parent = numbers[prefix], numbers[prefix[:-1]]
            suffix = suffixes[state] = rows[suffixes[parent]].get(prefix[-1], 0) if parent else 0
            rows[state] = rows[suffix] | rows[state]
            if suffix in accepting:
                accepting.add(state)
        automaton = cls(0, rows, accepting)
        automaton.states = list(prefixes)
        return automaton

    def step(self, state: int, token: Hashable) -> int:
        return self._rows[state].get(token, 0)
