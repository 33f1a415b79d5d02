"""Latent action Monte Carlo tree search (Wang, Fonseca and Tian, 2020)."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import threadpoolctl
from msgspec import Meta

from canter.errors import ConfigError
from canter.schedules import Clock
from canter.search.method import Method, Searcher
from canter.search.objective import Batch, Objective
from canter.search.partition import Leaf, descend
from canter.search.surrogate import expected_improvement
from canter.seeds import Stream, fresh_seed, generator
from canter.settings import Count, Natural, NonNegative, checked

_CANDIDATES, _NEIGHBOURS = 1000, 120
"""How many points are drawn to choose a round from, and how many samples judge them."""
_FIRST_RADIUS, _LEAST_RADIUS, _PATIENCE = 0.4, 0.02, 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class LAMCTS(Method):
    """Learns to split a box into good and bad regions, and samples in the most promising."""

    name = "lamcts"
    ninits: Annotated[int, Meta(ge=2)] = 40
    """Points of a Latin hypercube, which are the first round."""
    population: Annotated[int, Meta(ge=1, le=100)] = 8
    """Candidates in each later round."""
    cp: NonNegative | None = None
    """The weight of exploration, in the units of the score. By default 5% of the scores' range."""
    leaf_size: Annotated[int, Meta(ge=2)] = 20
    """A region with more samples is split."""
    kernel: Literal["rbf", "poly", "linear"] = "rbf"
    """Of the SVMs that make the splits."""
    sampler: Literal["trust_region", "improvement"] = "trust_region"
    """Search locally from the region's best sample until that stalls, or take the points of the
    whole region that have the highest expected improvement."""

    def start(self, objective: Objective) -> Searcher:
        return _OnObjective(Explorer(self, objective.dims, objective.seed), objective)


class Explorer:
    """Maximises over the box from -1 to 1."""

    def __init__(self, settings: LAMCTS, dims: int, seed: int) -> None:
        self.settings, self._seed = settings, seed
        self.points, self.values = np.zeros((0, dims)), np.zeros(0)
        self.region: tuple[int, float, int] | None = None
        """The trust region's centre, its radius, and the rounds since it last moved."""
        self._blas = threadpoolctl.ThreadpoolController()

    def ask(self, round: int) -> np.ndarray:
        settings, rng = self.settings, generator(self._seed, Stream.SEARCH, round)
        if not len(self.points):
            shape = settings.ninits, self.points.shape[1]
            return 2 * (rng.random(shape).argsort(axis=0) + rng.random(shape)) / shape[0] - 1
        with self._blas.limit(limits=1):  # Its idle threads would spin on the cores of the envs.
            if self.region is None:
                cp = 0.05 * np.ptp(self.values) if settings.cp is None else settings.cp
                leaf = descend(self.points, self.values, settings.leaf_size, settings.kernel, cp)
                centre = leaf.samples[self.values[leaf.samples].argmax()]
                if settings.sampler == "trust_region":
                    self.region = int(centre), _FIRST_RADIUS, 0
                candidates = self._within(leaf, rng)
            else:
                centre, candidates = self.region[0], self._nearby(*self.region[:2], rng)
            near = np.linalg.norm(self.points - self.points[centre], axis=1).argsort()[:_NEIGHBOURS]
            gains = expected_improvement(self.points[near], self.values[near], candidates)
        return candidates[np.argsort(-gains, kind="stable")[: settings.population]]

    def _within(self, leaf: Leaf, rng: np.random.Generator) -> np.ndarray:
        """Boxes around the leaf's samples grow until a tenth of each lies outside the region."""
        found = np.zeros((0, self.points.shape[1]))
        for radius in 0.025 * 2.0 ** np.arange(6):
            centres = self.points[rng.choice(leaf.samples, _CANDIDATES // 4)]
            drawn = (centres + rng.uniform(-radius, radius, centres.shape)).clip(-1, 1)
            inside = drawn[leaf.holds(drawn)]
            found = np.concatenate([found[-_CANDIDATES // 2 :], inside])
            if len(inside) < 0.9 * len(drawn):
                break
        return found if len(found) >= self.settings.population else drawn

    def _nearby(self, centre: int, radius: float, rng: np.random.Generator) -> np.ndarray:
        """In many dimensions, each moves only about 20 of them (Eriksson et al., 2019)."""
        shape = _CANDIDATES, self.points.shape[1]
        moves = rng.uniform(-radius, radius, shape) * (rng.random(shape) < 20 / shape[1])
        return (self.points[centre] + moves).clip(-1, 1)

    def tell(self, points: np.ndarray, values: np.ndarray) -> None:
        best = len(self.values) + int(values.argmax())
        self.points = np.concatenate([self.points, points])
        self.values = np.concatenate([self.values, values])
        if self.region is not None:
            centre, radius, stalled = self.region
            if self.values[best] > self.values[centre]:
                self.region = best, radius, 0
            elif stalled + 1 < _PATIENCE:
                self.region = centre, radius, stalled + 1
            else:
                self.region = (centre, radius / 2, 0) if radius / 2 >= _LEAST_RADIUS else None


class _OnObjective(Searcher):
    def __init__(self, explorer: Explorer, objective: Objective) -> None:
        self._explorer, self._objective = explorer, objective
        self.size = explorer.settings.population

    def ask(self, round: int, clock: Clock) -> Batch:
        self._asked = self._explorer.ask(round)
        return self._objective.batch(self._asked * self._objective.upper)

    def tell(self, fitness: np.ndarray) -> None:
        self._explorer.tell(self._asked, fitness)

    def notes(self) -> Any:
        return self._explorer.points, self._explorer.values, self._explorer.region

    def restore(self, notes: Any, told: Sequence[np.ndarray | None]) -> None:
        self._explorer.points, self._explorer.values, self._explorer.region = notes


class Minimum(NamedTuple):
    x: np.ndarray
    value: float
    values: np.ndarray
    """Of every point that was tried, in order."""


def minimize(
    function: Callable[[np.ndarray], float],
    lower: Any,
    upper: Any,
    budget: int,
    *,
    seed: int | None = None,
    **settings: Any,
) -> Minimum:
    """The lowest of `budget` calls of a function over a box. `settings` are those of `LAMCTS`."""
    budget, seed = checked("budget", budget, Count), checked("seed", seed, Natural | None)
    lower, upper = np.atleast_1d(np.asarray(lower, float), np.asarray(upper, float))
    same = lower.ndim == 1 and lower.shape == upper.shape
    if not (same and np.isfinite([lower, upper]).all() and (lower <= upper).all()):
        raise ConfigError("lower and upper must be finite vectors of one length, in that order.")
    explorer = Explorer(LAMCTS(**settings), len(lower), fresh_seed() if seed is None else seed)

    def stretched(points: np.ndarray) -> np.ndarray:
        return (lower + (points + 1) / 2 * (upper - lower)).clip(lower, upper)

    for round in itertools.takewhile(lambda _: len(explorer.values) < budget, itertools.count()):
        points = explorer.ask(round)[: budget - len(explorer.values)]
        values = np.array([float(function(x)) for x in stretched(points)])
        for x in stretched(points[~np.isfinite(values)]):
            raise ConfigError(f"the function is not finite at {x}.")
        explorer.tell(points, -values)
    best = explorer.values.argmax()
    return Minimum(
        stretched(explorer.points[best]), -float(explorer.values[best]), -explorer.values
    )
