"""The one loop over whole episodes: for evaluation, play, sampling, search and `canter.sb3`."""

import collections
import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from canter.arrays import Leaves
from canter.envs.monitor import Episode
from canter.envs.vector.interface import Envs, Step
from canter.envs.vector.member import Start

DEFAULT_MAX_STEPS = 10_000
"""The cap on an episode of an env that has no time limit."""


class Situation(NamedTuple):
    """What an actor is shown, with a row for each env."""

    observation: Leaves
    first: np.ndarray | None
    """Which observations start an episode. None if none does."""
    playing: np.ndarray
    """The number of each env's episode, or -1 if it has none. A new array whenever that changes."""


class Move(NamedTuple):
    """One step of every env that is playing."""

    situation: Situation
    action: Leaves
    step: Step
    infos: dict[str, Any]
    finished: dict[int, Episode]
    """By their numbers."""
    capped: Sequence[int]
    """Those of them that the cap ended."""


class Episodes(NamedTuple):
    """Episodes to be played. Each is reset once, and runs to its end.

    They are dealt out to the envs in turn beforehand, so short ones are not favoured.
    """

    starts: Sequence[Start]
    cap: int | None
    """The most steps of one episode."""
    whole_games: bool = True
    """Whether to play on after an ending that only a wrapper makes, as at a lost life."""
    with_infos: bool = False

    def results(self, envs: Envs, act: Callable[[Situation], Leaves]) -> tuple[list[Episode], int]:
        """Every episode, in the order of `starts`, and how many of them met the cap."""
        finished: dict[int, Episode] = {}
        capped = 0
        for move in self.moves(envs, act):
            if move.finished:
                finished |= move.finished
                capped += len(move.capped)
        return [finished[number] for number in range(len(self.starts))], capped

    def moves(self, envs: Envs, act: Callable[[Situation], Leaves]) -> Generator[Move, None, None]:
        waiting, n_envs = list(range(len(self.starts))), envs.num_envs
        # An env that resets by itself can be given no options after its first.
        at_once = envs.can_rest or not any(start.options for start in self.starts)
        try:
            while waiting:
                dealt, waiting = (waiting, []) if at_once else (waiting[:n_envs], waiting[n_envs:])
                queues = [collections.deque(dealt[env::n_envs]) for env in range(n_envs)]
                yield from self._play(envs, act, queues)
                waiting = sorted(number for queue in queues for number in queue) + waiting
        finally:
            envs.release()

    def _play(
        self, envs: Envs, act: Callable[[Situation], Leaves], queues: list[collections.deque[int]]
    ) -> Iterator[Move]:
        """An env that meets the cap stops there, and leaves the rest of its queue."""
        playing = np.array([queue.popleft() if queue else -1 for queue in queues])
        observation, infos = envs.begin([self.starts[number] for number in playing if number >= 0])
        following = [[self.starts[number] for number in queue] for queue in queues]
        envs.enqueue(following, whole_games=self.whole_games)
        situation = Situation(observation, np.ones(len(queues), bool), playing)
        began = dict.fromkeys(np.flatnonzero(playing >= 0).tolist(), 0)
        """For each env that is playing, the step at which its episode began."""
        steps = earliest = 0
        while began:
            action = act(situation)
            step, infos = (
                envs.advance_with_infos(action)
                if self.with_infos
                else (envs.advance(action), infos)
            )
            steps += 1
            ended = {episode.env: episode for episode in step.episodes if episode.env in began}
            capped = (
                self._overdue(envs, began, steps, ended) if self._is_due(steps - earliest) else {}
            )
            finished = {int(playing[env]): episode for env, episode in (ended | capped).items()}
            numbers = [int(playing[env]) for env in capped]
            yield Move(situation, action, step, infos, finished, numbers)
            first = None
            if finished:
                playing, first = playing.copy(), np.zeros(len(queues), bool)
                for env in ended | capped:
                    if env in ended and queues[env]:
                        playing[env], first[env] = queues[env].popleft(), True
                        began[env] = steps + (step.valid is not None)
                    else:
                        playing[env] = -1
                        del began[env]
                earliest = min(began.values(), default=steps)
            if step.valid is not None:  # Such an env's first observation comes a step later.
                first = ~step.valid
            situation = Situation(step.observation, first, playing)

    def _is_due(self, longest: int) -> bool:
        return longest >= self.cap if self.cap else longest == DEFAULT_MAX_STEPS

    def _overdue(
        self, envs: Envs, began: dict[int, int], steps: int, ended: dict[int, Episode]
    ) -> dict[int, Episode]:
        """By env, the episodes that have reached the cap. Those envs rest from now on."""
        cap = self.cap or DEFAULT_MAX_STEPS
        late = [env for env, start in began.items() if steps - start >= cap and env not in ended]
        if late and not (self.cap or envs.time_limit):
            logging.getLogger("canter").warning(
                "An episode has not ended after %d steps. If the env has no end, give it a "
                "time limit.",
                cap,
            )
        if not (late and self.cap):
            return {}
        envs.rest(late)
        scores = envs.scores_so_far()
        return {env: Episode(env, scores[env], cap, {}) for env in late}
