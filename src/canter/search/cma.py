"""The covariance matrix adaptation evolution strategy (Hansen, 2016), from the cmaes package."""

import dataclasses
from typing import Annotated

import numpy as np
from msgspec import Meta

from canter.envs.registry import needs_extra
from canter.schedules import Clock
from canter.search.method import Method, Searcher
from canter.search.objective import Batch, Objective
from canter.seeds import Stream, env_seeds
from canter.settings import Positive

_MOST_COUPLED_DIMS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class CMA(Method):
    """A Gaussian that starts at zero, and has no bounds. Above 1,000 parameters it is diagonal."""

    name = "cma"
    sigma: Positive = 0.5
    """Its first standard deviation."""
    population: Annotated[int, Meta(ge=4)] | None = None
    """Candidates in a round. By default 4 + 3 ln(parameters)."""

    def start(self, objective: Objective) -> Searcher:
        return _Strategy(self, objective)


class _Strategy(Searcher):
    def __init__(self, settings: CMA, objective: Objective) -> None:
        with needs_extra("CMA-ES", "search"):
            import cmaes

        kind = cmaes.CMA if objective.dims <= _MOST_COUPLED_DIMS else cmaes.SepCMA
        seed = env_seeds(objective.seed, Stream.SEARCH, 1, 0)[0]
        self._strategy = kind(
            np.zeros(objective.dims), settings.sigma, seed=seed, population_size=settings.population
        )
        self._objective, self.size = objective, self._strategy.population_size

    def ask(self, round: int, clock: Clock) -> Batch:
        self._asked = [self._strategy.ask() for _ in range(self.size)]
        return self._objective.batch(self._asked)

    def tell(self, fitness: np.ndarray) -> None:
        self._strategy.tell(list(zip(self._asked, (-fitness).tolist(), strict=True)))

    @property
    def centre(self) -> Batch:
        return self._objective.batch(self._strategy.mean)
