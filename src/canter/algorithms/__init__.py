"""The algorithms, one to a file. They know neither the loop nor the envs."""

from canter.algorithms.interface import Algorithm
from canter.algorithms.ppo import PPO
from canter.algorithms.sac import SAC
from canter.errors import unknown

ALGORITHMS: dict[str, type[Algorithm]] = {cls.name(): cls for cls in (PPO, SAC)}


def find_algorithm(name: str) -> type[Algorithm]:
    if name.lower() not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS)
    return ALGORITHMS[name.lower()]
