"""One env under random actions that its masks allow, made as repeatable as it can be."""

import contextlib
import copy
import random
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from canter.arrays import Leaves
from canter.envs.build import Recipe
from canter.envs.origins import generator_state, set_generator_state
from canter.envs.vector.blocks import BlockEnvs
from canter.envs.vector.interface import Envs, Step
from canter.envs.vector.masks import MaskedEnvs, gives_masks
from canter.envs.vector.member import Start
from canter.spaces import random_allowed

_POOL = 64
"""Actions are at first picked from this many samples, each of which costs more than a step."""


class RandomPlay:
    """Two that have the same `entropy` draw the same numbers from unseeded generators.

    Args:
        source: The recipe of a copy to build, or a serial vector env of one env.
        entropy: Stands in for the system's, wherever a generator is made without a seed.
        generators: Those that all copies share. This one gets a stream of its own from each.
        masks: False to take no notice of action masks.
        on_call: Is called before each call into the env.
    """

    def __init__(
        self,
        source: Recipe | BlockEnvs,
        entropy: int = 0,
        generators: Sequence[Any] = (),
        *,
        masks: bool = True,
        on_call: Callable[[], Any] = lambda: None,
    ) -> None:
        self._entropy, self._masks, self._on_call = random.Random(entropy), masks, on_call
        self._generators = [[each, generator_state(each)] for each in generators]
        with self._in_isolation():
            self.envs = source if isinstance(source, BlockEnvs) else BlockEnvs(source, 1)
        self.env = self.envs.local_envs[0]
        self.masked = False
        self.timings: list[tuple[float, float]] = []
        """Of each of the env's own steps: the seconds, and those of them that it computed for."""
        if not self.envs.is_ready_made:
            _own_spaces(self.env.unwrapped, entropy)
        self.env.step = self._timed(self.env.step)

    def _timed(self, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def timed_step(action: Any) -> Any:
            computed, start = time.thread_time(), time.perf_counter()
            result = step(action)
            self.timings.append((time.perf_counter() - start, time.thread_time() - computed))
            return result

        return timed_step

    def begin(self, seed: int) -> Leaves:
        """Start an episode, and with it the sequence of actions that `seed` stands for."""
        space, starts = copy.deepcopy(self.envs.single_action_space), [Start(seed)]
        space.seed(seed)
        self._space, self._rng = space, np.random.default_rng(seed)
        self._pool: dict[int, Leaves] = {}
        self._picks, self._steps = random.Random(seed), 0
        with self._in_isolation():
            self.masked = self._masks and gives_masks(self.envs, starts)
            self._stepped: Envs = MaskedEnvs(self.envs) if self.masked else self.envs
            self._observation = self._stepped.begin(starts)[0]
        return self._observation

    def step(self) -> Step:
        layout, pick = self.envs.action_layout, self._picks.randrange(_POOL + self._steps // 8)
        self._steps += 1
        if pick not in self._pool:
            self._pool[pick] = tuple(np.array([x]) for x in layout.split(self._space.sample()))
        action = self._pool[pick]
        if self.masked:
            action = random_allowed(layout, action, self._observation[-1], self._rng)
        with self._in_isolation():
            step = self._stepped.advance(action)
        self._observation = step.observation
        return step

    @contextlib.contextmanager
    def _in_isolation(self) -> Iterator[None]:
        self._on_call()
        module: Any = np.random.bit_generator
        system_bits, seed_from_system = module.randbits, random.Random.seed

        def seed(generator: Any, a: Any = None, *rest: Any) -> None:
            seed_from_system(generator, self._entropy.getrandbits(64) if a is None else a, *rest)

        module.randbits, random.Random.seed = self._entropy.getrandbits, seed  # type: ignore[method-assign, assignment]
        self._swap_generators()
        try:
            yield
        finally:
            self._swap_generators()
            module.randbits, random.Random.seed = system_bits, seed_from_system  # type: ignore[method-assign]

    def _swap_generators(self) -> None:
        for pair in self._generators:
            generator, state = pair
            pair[1] = generator_state(generator)
            set_generator_state(generator, state)

    def close(self) -> None:
        self.envs.discard()


def _own_spaces(env: Any, seed: int) -> None:
    """A space on the class is one generator for all copies, and toy envs sample from it."""
    for name in ("observation_space", "action_space"):
        if name not in vars(env) and isinstance(getattr(type(env), name, None), gymnasium.Space):
            setattr(env, name, space := copy.deepcopy(getattr(env, name)))
            space.seed(seed)


def digest(*arrays: np.ndarray) -> int:
    return zlib.crc32(b"".join([array.tobytes() for array in arrays]))


def step_digest(step: Step) -> int:
    flags = step.terminated, step.truncated
    return digest(*step.observation, *step.successor, step.reward, *flags)
