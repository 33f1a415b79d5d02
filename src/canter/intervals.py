"""How sure a mean over seeds is."""

from typing import Any

import numpy as np


def mean_and_margin(values: Any) -> tuple[Any, Any]:
    """Over the first axis, with the half-width of Student's 95% interval. One value has NaN."""
    from scipy.special import stdtrit

    values = np.asarray(values, float)
    mean, count = values.mean(axis=0), len(values)
    if count < 2:
        return mean, mean * np.nan
    return mean, stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / count**0.5
