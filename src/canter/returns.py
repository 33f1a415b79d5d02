"""Returns, TD errors and advantages, on NumPy or JAX arrays whose first axis is time.

Only termination stops bootstrapping: a time limit is not an ending of the task. Either kind of
ending stops a sum over time.
"""

import numpy as np

from canter.arrays import PerEnv, PerStep, Scalar


def accumulate(terms: PerStep, discounts: PerStep, initial: PerEnv, *, reverse: bool) -> PerStep:
    """`total[t] = terms[t] + discounts[t] * total[t - 1]`, or `total[t + 1]` in reverse."""

    def add(total: PerEnv, step: tuple[PerEnv, PerEnv]) -> tuple[PerEnv, PerEnv]:
        total = step[0] + step[1] * total
        return total, total

    if not isinstance(terms, np.ndarray):
        from jax import lax

        return lax.scan(add, initial, (terms, discounts.astype(terms.dtype)), reverse=reverse)[1]
    totals = np.empty(terms.shape, np.result_type(terms, discounts))
    for t in reversed(range(len(terms))) if reverse else range(len(terms)):
        initial, totals[t] = add(initial, (terms[t], discounts[t]))
    return totals


def discounted_sums(terms: PerStep, ended: PerStep, discount: Scalar) -> PerStep:
    """For each step, the discounted sum of the terms from there to the end of its episode."""
    xp = terms.__array_namespace__()
    discounts = xp.where(ended, 0.0, discount)
    return accumulate(terms, discounts, xp.zeros(terms.shape[1:], terms.dtype), reverse=True)


def td_target(reward: PerStep, terminated: PerStep, next_value: PerStep, gamma: Scalar) -> PerStep:
    """One-step return. `next_value` is that of the true successor, not of a reset observation."""
    return reward + gamma * reward.__array_namespace__().where(terminated, 0.0, next_value)


def gae(
    reward: PerStep,
    value: PerStep,
    next_value: PerStep,
    terminated: PerStep,
    truncated: PerStep,
    gamma: Scalar,
    gae_lambda: Scalar,
) -> PerStep:
    """Generalised advantage estimates (Schulman et al., 2016). Lambda 0 gives the TD errors."""
    td_error = td_target(reward, terminated, next_value, gamma) - value
    return discounted_sums(td_error, terminated | truncated, gamma * gae_lambda)
