"""Black-box policy search."""

from canter.search.ars import ARS
from canter.search.cma import CMA
from canter.search.lamcts import LAMCTS, Minimum, minimize
from canter.search.method import RandomSearch
from canter.search.neat import NEAT
from canter.search.objective import Objective
from canter.search.run import Search, SearchReport

__all__ = [
    "ARS",
    "CMA",
    "LAMCTS",
    "NEAT",
    "Minimum",
    "Objective",
    "RandomSearch",
    "Search",
    "SearchReport",
    "minimize",
]
