"""The algorithms, one to a file. They know neither the loop nor the envs."""

from canter.algorithms.a2c import A2C
from canter.algorithms.dqn import DQN
from canter.algorithms.interface import Algorithm
from canter.algorithms.ppo import PPO
from canter.algorithms.sac import SAC
from canter.algorithms.td3 import DDPG, TD3
from canter.algorithms.tqc import TQC
from canter.errors import unknown
from canter.importing import plugins

ALGORITHMS: dict[str, type[Algorithm]] = {
    cls.name(): cls for cls in (PPO, A2C, DQN, DDPG, TD3, SAC, TQC)
}


def find_algorithm(name: str) -> type[Algorithm]:
    if name.lower() in ALGORITHMS:
        return ALGORITHMS[name.lower()]
    if name.lower() not in (others := plugins("algorithms")):
        raise unknown("algorithm", name, [*ALGORITHMS, *others])
    return others[name.lower()]()
