"""What a search needs of a method: frozen settings, and a searcher that proposes rounds."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from canter.schedules import Clock
from canter.search.objective import Batch, Objective, Scores
from canter.seeds import Stream, generator
from canter.settings import Count, Settings


class Searcher(abc.ABC):
    """Higher scores are better. Its rounds must hang only on the seed and on what it was told."""

    size: int
    """The usual number of candidates in a round."""

    @abc.abstractmethod
    def ask(self, round: int, clock: Clock) -> Batch: ...

    @abc.abstractmethod
    def tell(self, fitness: np.ndarray) -> None:
        """Of the candidates that `ask` last gave."""

    def fitness(self, scores: Scores) -> np.ndarray:
        return scores.returns.mean(axis=1)

    @property
    def centre(self) -> Batch | None:
        """Its own best guess, if that is none of the candidates."""
        return None

    def notes(self) -> Any:
        """For a checkpoint. A library's state cannot go there, since it would need a pickle."""
        return None

    def restore(self, notes: Any, told: Sequence[np.ndarray | None]) -> None:
        """Without notes, every round is asked for and told again."""
        for round, fitness in enumerate(told):
            self.ask(round, Clock(0.0, 1.0))
            if fitness is not None:
                self.tell(fitness)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method(Settings, abc.ABC):
    name: ClassVar[str]
    updates_statistics: ClassVar[bool] = False

    @abc.abstractmethod
    def start(self, objective: Objective) -> Searcher: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomSearch(Method):
    """Uniform draws from the box: the baseline that a method must beat."""

    name = "random"
    population: Count = 10
    """Candidates in a round."""

    def start(self, objective: Objective) -> Searcher:
        return _Drawing(objective, self.population)


class _Drawing(Searcher):
    def __init__(self, objective: Objective, size: int) -> None:
        self._objective, self.size = objective, size

    def ask(self, round: int, clock: Clock) -> Batch:
        box = self._objective
        rng = generator(box.seed, Stream.SEARCH, round)
        return box.batch(rng.uniform(box.lower, box.upper, (self.size, box.dims)))

    def tell(self, fitness: np.ndarray) -> None:
        pass
