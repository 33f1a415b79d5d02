"""One seed grows a tree of independent streams."""

import contextlib
import enum
import random
import secrets
from collections.abc import Iterator

import numpy as np


class Stream(enum.IntEnum):
    WEIGHTS = 0
    UPDATES = 1
    EXPLORATION = 2
    TRAINING_ENVS = 3
    EVALUATION_ENVS = 4
    EVALUATION_ACTIONS = 5
    TUNING = 6
    SEARCH = 7
    CONSTRUCTORS = 8


def fresh_seed() -> int:
    return secrets.randbits(31)


def branch(seed: int, stream: Stream, *path: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(stream, *path))


def generator(seed: int, stream: Stream, *path: int) -> np.random.Generator:
    return np.random.default_rng(branch(seed, stream, *path))


def env_seeds(seed: int, stream: Stream, count: int, *path: int) -> list[int]:
    """Seeds for `reset`, of 31 bits since many simulators take a C int.

    The first `count` are the same whatever `count` is.
    """
    return [int(word) >> 1 for word in branch(seed, stream, *path).generate_state(count)]


@contextlib.contextmanager
def global_generators_preserved() -> Iterator[None]:
    """Keep work that seeds `random` or `numpy.random` from disturbing the program's draws."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
