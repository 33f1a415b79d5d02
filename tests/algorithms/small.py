"""Small settings of every algorithm, and envs made to suit them."""

import dataclasses

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from canter import A2C, DDPG, DQN, PPO, SAC, TD3, TQC, Agent, EnvConfig, Linear, NormalNoise

_ANY = {"net_arch": [32, 32], "learning_rate": Linear(3e-3, 3e-3, steps=1)}
_OFF = _ANY | {"batch_size": 32, "buffer_size": 5000, "tau": 0.05}
SMALL = {
    "ppo": PPO(n_steps=32, batch_size=32, **_ANY),
    "a2c": A2C(n_steps=4, **_ANY),
    "dqn": DQN(train_freq=1, target_update_interval=2, **_OFF),
    "ddpg": DDPG(action_noise=NormalNoise(0.3), n_critics=2, **_OFF),  # TD3's programs then serve.
    "td3": TD3(action_noise=NormalNoise(0.3), **_OFF),
    "sac": SAC(**_OFF),
    "tqc": TQC(n_quantiles=5, top_quantiles_to_drop_per_net=1, **_OFF),
}


class FiveLevels(gymnasium.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = Discrete(5)

    def action(self, action):
        return np.linspace(self.env.action_space.low, self.env.action_space.high, 5)[action]


def suited(algorithm, env, **config):
    """An env of one continuous action, with five levels of it for DQN."""
    return EnvConfig(env, wrappers=[FiveLevels] * isinstance(algorithm, DQN), **config)


def classic(algorithm):
    return "CartPole-v1" if isinstance(algorithm, DQN) else "Pendulum-v1"


def weights(algorithm, env, steps=450, **options):
    with Agent(algorithm, env, **{"seed": 0, "n_envs": 2, "backend": "serial"} | options) as agent:
        return np.concatenate([x.ravel() for x in agent.learn(steps).policy.weights.values()])


def settling(algorithm, **changes):
    """With nothing in its values but reward, and a rate that lets them settle."""
    entropy = {"ent_coef": 0.0} if hasattr(algorithm, "ent_coef") else {}
    return dataclasses.replace(algorithm, learning_rate=Linear(3e-3), **entropy, **changes)
