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


def vtrace(
    reward: PerStep,
    value: PerStep,
    next_value: PerStep,
    terminated: PerStep,
    truncated: PerStep,
    log_ratio: PerStep,
    gamma: Scalar,
    trace_lambda: Scalar,
) -> tuple[PerStep, PerStep]:
    """V-trace (Espeholt et al., 2018): each step's value target less its value, and its advantage.

    `log_ratio` is of the learner's probability of each action to the actor's. Both weights are
    clipped at 1. The advantage lacks its own step's weight, which a policy loss applies. Where the
    two policies agree, both results are those of `gae`.
    """
    xp = reward.__array_namespace__()
    weight = xp.exp(xp.minimum(log_ratio, 0.0))
    td_error = td_target(reward, terminated, next_value, gamma) - value
    discount = xp.where(terminated | truncated, 0.0, gamma * trace_lambda)
    gap = accumulate(weight * td_error, weight * discount, xp.zeros_like(value[0]), reverse=True)
    return gap, td_error + discount * xp.concat([gap[1:], xp.zeros_like(gap[:1])])


def n_step(
    reward: PerStep, terminated: PerStep, counted: PerStep, gamma: Scalar
) -> tuple[PerEnv, PerEnv]:
    """The discounted sum of the `counted` steps up to any termination, and the factor of the value
    that follows them. The first step always counts.
    """
    xp = reward.__array_namespace__()
    total, discount = reward[0], xp.where(terminated[0], 0.0, gamma)
    if len(reward) == 1:
        return total, discount
    factors = xp.where(counted, xp.where(terminated, 0.0, gamma), 1.0)
    discounts = xp.cumprod(factors, axis=0)
    return total + xp.sum(discounts[:-1] * reward[1:], axis=0, where=counted[1:]), discounts[-1]
