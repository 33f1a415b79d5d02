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
_FIRST_RADIUS, _PATIENCE, _MARGIN = 0.4, 2, 0.02
"""A region halves after that many rounds that gain under `_MARGIN` of the values' spread."""
_LEAST_RADIUS = {True: 0.02, False: 0.1}
"""By whether the region holds the best sample of all."""
_STATE = "points", "values", "spent", "region", "searches"


class Region(NamedTuple):
    centre: int
    radius: float = _FIRST_RADIUS
    stalled: int = 0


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
        self.spent = np.zeros(0, bool)
        """The samples that a local search has started from or made."""
        self.region: Region | None = None
        self.searches = 0
        self._blas = threadpoolctl.ThreadpoolController()

    def ask(self, round: int) -> np.ndarray:
        settings, rng = self.settings, generator(self._seed, Stream.SEARCH, round)
        if not len(self.points):
            shape = settings.ninits, self.points.shape[1]
            return 2 * (rng.random(shape).argsort(axis=0) + rng.random(shape)) / shape[0] - 1
        with self._blas.limit(limits=1):  # Its idle threads would spin on the cores of the envs.
            if self.region is None:
                leaf = self._leaf()
                centre = int(leaf.samples[self.values[leaf.samples].argmax()])
                if settings.sampler == "trust_region":
                    self.region, self.spent[centre] = Region(centre), True
                    self.searches += 1
                candidates = self._within(leaf, rng)
            else:
                centre, candidates = self.region[0], self._nearby(*self.region[:2], rng)
            near = np.linalg.norm(self.points - self.points[centre], axis=1).argsort()[:_NEIGHBOURS]
            gains = expected_improvement(self.points[near], self.values[near], candidates)
        return candidates[np.argsort(-gains, kind="stable")[: settings.population]]

    def _leaf(self) -> Leaf:
        """Two trees in three leave out the spent samples, or all would lead up the same hill."""
        settings, elsewhere = self.settings, self.searches % 3 != 2 and not self.spent.all()
        used = np.flatnonzero(~self.spent | (not elsewhere))
        cp = 0.05 * np.ptp(self.values) if settings.cp is None else settings.cp
        leaf = descend(
            self.points[used], self.values[used], settings.leaf_size, settings.kernel, cp
        )
        return leaf._replace(samples=used[leaf.samples])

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
        self.spent = np.concatenate([self.spent, np.full(len(values), self.region is not None)])
        if self.region is None:
            return
        centre, radius, stalled = self.region
        gain = self.values[best] - self.values[centre]
        centre, stalled = best if gain > 0 else centre, stalled + 1
        if gain > _MARGIN * self.values[-_NEIGHBOURS:].std():
            stalled = 0
        elif stalled == _PATIENCE:
            radius, stalled = radius / 2, 0
        leads = bool(self.values[centre] == self.values.max())
        self.region = Region(centre, radius, stalled) if radius >= _LEAST_RADIUS[leads] else None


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
        return {name: getattr(self._explorer, name) for name in _STATE}

    def restore(self, notes: Any, told: Sequence[np.ndarray | None]) -> None:
        vars(self._explorer).update(notes, region=notes["region"] and Region(*notes["region"]))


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
