"""LA-MCTS's tree, of which only the path that is taken needs to be built."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2

from canter.envs.registry import needs_extra


class Leaf(NamedTuple):
    samples: np.ndarray
    """The numbers of those that lie in it."""
    path: list[tuple[Any, bool]]
    """Each SVM on the way to it, and the side that was taken."""

    def holds(self, points: np.ndarray) -> np.ndarray:
        """The numbers of the points on which every SVM agrees."""
        kept = np.arange(len(points))
        for boundary, side in reversed(self.path):  # The last are the cheapest and the strictest.
            kept = kept[boundary.predict(points[kept]) == side] if len(kept) else kept
        return kept


def upper_bound(values: np.ndarray, parent_count: int, cp: float) -> float:
    return values.mean() + 2 * cp * math.sqrt(2 * math.log(parent_count) / len(values))


def descend(points: np.ndarray, values: np.ndarray, leaf_size: int, kernel: str, cp: float) -> Leaf:
    samples, path = np.arange(len(points)), []
    while len(samples) > leaf_size and (split := _split(points[samples], values[samples], kernel)):
        boundary, sides = split
        bounds = [upper_bound(values[samples[sides == x]], len(samples), cp) for x in (False, True)]
        path.append((boundary, side := bool(bounds[1] >= bounds[0])))
        samples = samples[sides == side]
    return Leaf(samples, path)


def _split(points: np.ndarray, values: np.ndarray, kernel: str) -> tuple[Any, np.ndarray] | None:
    """An SVM that tells the better of two clusters, with its verdict on each point."""
    with needs_extra("LA-MCTS", "search"):
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import SVC

    if not values.std():
        return None
    # Whatever its units, the value weighs as much as all the coordinates together.
    rows = np.column_stack([points, values / values.std() * points.var(axis=0).sum() ** 0.5])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        cluster = kmeans2(rows, rows[[values.argmin(), values.argmax()]], minit="matrix")[1] == 1
        if cluster.all() or not cluster.any():
            return None
        good = cluster == (values[cluster].mean() >= values[~cluster].mean())
        boundary = SVC(kernel=kernel, coef0=1.0, max_iter=20 * len(points)).fit(points, good)
    sides = boundary.predict(points)
    return (boundary, sides) if sides.any() and not sides.all() else None
