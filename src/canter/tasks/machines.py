"""Reward machines (Toro Icarte et al., 2022), and their files."""

import ast
import os
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

from canter.errors import ConfigError
from canter.settings import checked
from canter.storage.limits import (
    MALFORMED,
    MAX_EXPRESSION_LENGTH,
    one_line,
    parse_expression,
    read_bytes,
)
from canter.tasks.formulas import Formula

MAX_FILE_BYTES, MAX_STATES = 1_000_000, 1000
_EXAMPLE = "(0, 1, 'f&!n', ConstantRewardFunction(0))"


class Edge(NamedTuple):
    source: int
    target: int
    formula: Formula
    reward: float


class RewardMachine:
    """Each edge is (source, target, formula, reward). The first that holds is taken."""

    def __init__(self, initial: int, terminal: Iterable[int], edges: Iterable[Any]) -> None:
        self.initial = checked("the initial state", initial, int)
        self.terminal = frozenset(checked("the terminal states", list(terminal), list[int]))
        self.edges = [edge for edge in map(_edge, edges) if edge.source not in self.terminal]
        named = [self.initial, *(state for edge in self.edges for state in edge[:2])]
        self.states = sorted(set(named) - self.terminal)
        """All but the terminal ones."""
        self.events = {name for edge in self.edges for name in edge.formula.events}
        if any(abs(state) >= 2**63 for state in (*named, *self.terminal)):
            raise ConfigError("a state's number must fit in 64 bits.")
        if not any(edge.source == self.initial for edge in self.edges):
            raise ConfigError(f"no edge leaves the initial state, {self.initial}.")
        if len(self.states) > MAX_STATES:
            raise ConfigError(f"a machine may have {MAX_STATES:,} states at most.")

    @classmethod
    def parse(cls, text: str, source: object = "the machine") -> Self:
        """The initial state, the list of terminal states, and then an edge on each line."""
        values: list[Any] = []
        try:
            for number, line in enumerate(text.splitlines(), 1):
                if line := line.partition("#")[0].strip():
                    place = f"{source}, line {number}"
                    values.append(_read_line(line, len(values)))
            place = str(source)
            if len(values) < 3:
                raise ConfigError("expected the initial state, the terminal states, and edges.")
            return cls(values[0], values[1], values[2:])
        except ConfigError as error:
            raise ConfigError(f"{place}: {one_line(error)}") from None

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        data = read_bytes(Path(path), MAX_FILE_BYTES, "a machine's file")
        try:
            return cls.parse(data.decode("utf-8-sig"), path)
        except UnicodeError:
            raise ConfigError(f"{path}: it is not UTF-8 text.") from None

    def step(self, state: int, events: Container[str]) -> Edge | None:
        """None ends the episode, with a reward of 0."""
        return next((x for x in self.edges if x.source == state and x.formula(events)), None)

    def potentials(self, rs_gamma: float) -> dict[int, float]:
        """Minus the value of each state, if any edge could be taken at will."""
        if not 0 <= rs_gamma < 1:
            raise ConfigError(f"rs_gamma must be at least 0 and below 1, not {rs_gamma}.")
        values, change = dict.fromkeys(self.states, 0.0), 1.0
        while change > 1e-12 * max(1, *map(abs, values.values())):
            best: dict[int, float] = {}
            for source, target, _, reward in self.edges:
                value = reward + rs_gamma * values.get(target, 0.0)
                best[source] = max(value, best.get(source, value))
            change = max(abs(value - values[state]) for state, value in best.items())
            values |= best
        return {state: -value for state, value in values.items()}


def _edge(given: Any) -> Edge:
    if isinstance(given, Edge):
        return given
    source, target, formula, reward = checked("an edge", given, tuple[int, int, str, Any])
    return Edge(source, target, Formula(formula), checked("a reward", reward, float))


def _read_line(line: str, position: int) -> Any:
    if len(line) > MAX_EXPRESSION_LENGTH:
        raise ConfigError(f"a line may be {MAX_EXPRESSION_LENGTH:,} characters long at most.")
    try:
        node = parse_expression(line)
        if position < 2:
            name, kind = [("the initial state", int), ("the terminal states", list[int])][position]
            return checked(name, ast.literal_eval(node), kind)
        match node:
            case ast.Tuple([*parts, ast.Call(ast.Name("ConstantRewardFunction"), [reward], [])]):
                node = ast.Tuple([*parts, reward])
        return _edge(ast.literal_eval(node))
    except ConfigError:
        raise
    except (SyntaxError, *MALFORMED):
        wanted = ["a state such as 0", "a list such as [2]", f"an edge such as {_EXAMPLE}"]
        raise ConfigError(f"expected {wanted[min(position, 2)]}. Nothing is evaluated.") from None
