"""Augmented random search (Mania, Guy and Recht, 2018)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from canter.errors import ConfigError
from canter.fields import scheduled
from canter.networks.weights import pack
from canter.schedules import Clock, Schedule
from canter.search.method import Method, Searcher
from canter.search.objective import Batch, Objective, Scores
from canter.seeds import Stream, generator
from canter.settings import Count


@dataclasses.dataclass(frozen=True, kw_only=True)
class ARS(Method):
    """Steps along the best of some random directions, each tried both ways. It has no bounds."""

    name = "ars"
    updates_statistics = True
    n_delta: Count = 8
    """Directions in a round."""
    n_top: Count | None = None
    """How many of the best make the step. By default all."""
    learning_rate: Schedule = scheduled(0.02)
    """The step, which is divided by the spread of those directions' returns."""
    delta_std: Schedule = scheduled(0.05)
    """How far a direction is tried."""
    zero_policy: bool = True
    """Start from zeros. A policy with hidden layers needs this to be false."""
    alive_bonus_offset: float = 0.0
    """Added to each step's reward for the update, to cancel a bonus for survival."""

    def start(self, objective: Objective) -> Searcher:
        return _Walk(self, objective)

    def step(self, directions: np.ndarray, fitness: np.ndarray) -> np.ndarray:
        """For a learning rate of 1. `fitness` has the positive sides, and then the negative."""
        sides = fitness.reshape(2, -1)
        best = np.argsort(-sides.max(axis=0), kind="stable")[: self.n_top]
        plus, minus = sides = sides[:, best]
        return (plus - minus) @ directions[best] / (len(best) * sides.std(ddof=1) or 1.0)


class _Walk(Searcher):
    def __init__(self, settings: ARS, objective: Objective) -> None:
        if (settings.n_top or 0) > settings.n_delta:
            raise ConfigError(f"n_top is {settings.n_top}, but n_delta is only {settings.n_delta}.")
        self._settings, self._objective, self.size = settings, objective, 2 * settings.n_delta
        first = objective.actor().network.init(generator(objective.seed, Stream.WEIGHTS))
        self._position = pack(objective.shapes, first).astype(float) * (not settings.zero_policy)

    def ask(self, round: int, clock: Clock) -> Batch:
        settings, objective = self._settings, self._objective
        rng = generator(objective.seed, Stream.SEARCH, round)
        self._directions = rng.standard_normal((settings.n_delta, objective.dims))
        self._rate = clock.value(settings.learning_rate)
        offsets = clock.value(settings.delta_std) * self._directions
        return objective.batch(self._position + np.concatenate([offsets, -offsets]))

    def fitness(self, scores: Scores) -> np.ndarray:
        return (scores.returns + self._settings.alive_bonus_offset * scores.lengths).mean(axis=1)

    def tell(self, fitness: np.ndarray) -> None:
        self._position = self._position + self._rate * self._settings.step(
            self._directions, fitness
        )

    @property
    def centre(self) -> Batch:
        return self._objective.batch(self._position)

    def notes(self) -> Any:
        return self._position

    def restore(self, notes: Any, told: Sequence[np.ndarray | None]) -> None:
        self._position = notes
