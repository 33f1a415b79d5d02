"""Stable-Baselines3's names, translated onto canter. None of them needs torch.

Names are imported on first use, so that a worker that builds an env does not load JAX.
"""

import importlib
from typing import Any

_NAMES_BY_MODULE = {
    "arguments": [
        "HerReplayBuffer",
        "NormalActionNoise",
        "OrnsteinUhlenbeckActionNoise",
        "RMSpropTFLike",
        "nn",
    ],
    "callbacks": ["BaseCallback", "CallbackList", "EventCallback", "EveryNTimesteps"],
    "evaluation": ["evaluate_policy"],
    "making": ["check_env", "make_atari_env", "make_vec_env", "set_random_seed"],
    "models": ["A2C", "DDPG", "DQN", "PPO", "QRDQN", "SAC", "TD3", "TQC", "RecurrentPPO"],
    "monitor": ["Monitor"],
    "recorders": ["CheckpointCallback", "EvalCallback"],
    "stops": [
        "StopTrainingOnMaxEpisodes",
        "StopTrainingOnNoModelImprovement",
        "StopTrainingOnRewardThreshold",
    ],
    "vec_env": ["DummyVecEnv", "SubprocVecEnv", "VecEnv"],
    "vec_wrappers": ["VecFrameStack", "VecMonitor", "VecNormalize", "VecTransposeImage"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'canter.sb3' has no attribute {name!r}")
    return getattr(importlib.import_module(f"canter.sb3.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
