"""Timing a run to a return."""

import math
import time
from collections.abc import Callable

from canter.evaluation import Evaluation
from canter.policy import Policy
from canter.training.agent import Agent

_LEAST_STRIDE, _GROWTH = 0.01, 0.2
"""Evaluations are a hundredth of the run apart, or a fifth of the steps so far if that is more."""


class Race:
    """Only training is timed, without the first cycle, which compiles. That counts at the pace of
    the others.
    """

    def __init__(self, target: float, length: int) -> None:
        self._target, self._stride = target, math.ceil(length * _LEAST_STRIDE)
        self._seconds, self._timed_steps, self._best = 0.0, 0, -math.inf

    def advance(self, agent: Agent, evaluate: Callable[[Policy], Evaluation], steps: int) -> float:
        """Train for up to `steps` more. The result is the score."""
        if not agent.steps:
            agent.learn(1)
            steps -= 1
        while self._best < self._target and (steps > 0 or not self._timed_steps):
            before, start = agent.steps, time.perf_counter()
            stride = min(steps, max(self._stride, int(before * _GROWTH)))
            agent.learn(stride if stride > 0 else before)
            steps -= stride
            if agent.steps > before:
                self._seconds += time.perf_counter() - start
                self._timed_steps += agent.steps - before
                self._best = max(self._best, evaluate(agent.policy).mean)
        if self._best < self._target:
            return self._best - self._target
        return 3600 / (self._seconds * agent.steps / self._timed_steps)
