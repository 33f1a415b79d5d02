"""The env ids that RL Zoo knows. Importing this registers its `NoVel` ones."""

import functools
import re
from typing import Any

import gymnasium

from canter.envs import registry
from canter.envs.wrappers import Env
from canter.sb3.zoo_wrappers import VELOCITIES, MaskVelocityWrapper

_PACKAGES = {
    r"MiniGrid-.+": "minigrid",
    r"(parking|highway|merge|roundabout|intersection|racetrack)(-\w+)?-v\d+": "highway_env",
    r"Panda.+": "panda_gym",
    r"donkey-.+": "gym_donkeycar",
    r"RocketLander-v\d+": "rocket_lander_gym",
    r".+NoVel-v\d+": __name__,
}
"""The Zoo imports each of these packages if it can."""


def qualified(env_id: str) -> str:
    """With the module that registers it, so that any process can build it."""
    package = next((name for ids, name in _PACKAGES.items() if re.fullmatch(ids, env_id)), None)
    return f"{package}:{env_id}" if package and ":" not in env_id else env_id


def _without_velocity(env_id: str, **kwargs: Any) -> Env:
    return MaskVelocityWrapper(registry.make_registered(gymnasium.spec(env_id), kwargs, None))


for _id in VELOCITIES:
    if (_hidden := _id.replace("-v", "NoVel-v")) not in gymnasium.registry:
        gymnasium.register(_hidden, functools.partial(_without_velocity, _id))
