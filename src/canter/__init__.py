"""Fast reinforcement learning on ordinary Gymnasium environments.

Names are imported on first use, so that JAX is loaded only by what trains.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from canter.algorithms.a2c import A2C as A2C
    from canter.algorithms.dqn import DQN as DQN
    from canter.algorithms.exploration import NormalNoise as NormalNoise
    from canter.algorithms.exploration import OrnsteinUhlenbeckNoise as OrnsteinUhlenbeckNoise
    from canter.algorithms.ppo import PPO as PPO
    from canter.algorithms.sac import SAC as SAC
    from canter.algorithms.td3 import DDPG as DDPG
    from canter.algorithms.td3 import TD3 as TD3
    from canter.algorithms.tqc import TQC as TQC
    from canter.compiled.protocol import CompiledEnv as CompiledEnv
    from canter.envs.config import EnvConfig as EnvConfig
    from canter.envs.vector.make import make_vec as make_vec
    from canter.errors import CanterError as CanterError
    from canter.errors import CheckpointError as CheckpointError
    from canter.errors import ConfigError as ConfigError
    from canter.errors import DivergedError as DivergedError
    from canter.errors import EnvError as EnvError
    from canter.errors import ExportError as ExportError
    from canter.errors import MissingExtraError as MissingExtraError
    from canter.errors import PolicyFileError as PolicyFileError
    from canter.errors import WorkerError as WorkerError
    from canter.evaluation import Evaluation as Evaluation
    from canter.evaluation import evaluate as evaluate
    from canter.export.model import export_onnx as export_onnx
    from canter.playing import play as play
    from canter.policy import Distribution as Distribution
    from canter.policy import Policy as Policy
    from canter.policy import load_policy as load_policy
    from canter.replay.hindsight import Hindsight as Hindsight
    from canter.replay.prioritized import Prioritized as Prioritized
    from canter.rollouts import Decision as Decision
    from canter.rollouts import Sampler as Sampler
    from canter.schedules import Curve as Curve
    from canter.schedules import Linear as Linear
    from canter.training.agent import Agent as Agent
    from canter.training.callbacks import Callback as Callback
    from canter.training.callbacks import Every as Every
    from canter.training.callbacks import EveryStep as EveryStep
    from canter.training.callbacks import OnEvaluation as OnEvaluation
    from canter.training.callbacks import OnNewBest as OnNewBest
    from canter.training.recorders import Evaluate as Evaluate
    from canter.training.recorders import SaveEvery as SaveEvery
    from canter.training.reports import Report as Report
    from canter.training.reports import StepReport as StepReport
    from canter.training.stops import StopAfterEpisodes as StopAfterEpisodes
    from canter.training.stops import StopAfterSeconds as StopAfterSeconds
    from canter.training.stops import StopOnNoImprovement as StopOnNoImprovement
    from canter.training.stops import StopOnScore as StopOnScore
    from canter.trajectories import Trajectory as Trajectory
    from canter.tuning.tune import tune as tune

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "algorithms.a2c": ["A2C"],
    "algorithms.dqn": ["DQN"],
    "algorithms.exploration": ["NormalNoise", "OrnsteinUhlenbeckNoise"],
    "algorithms.ppo": ["PPO"],
    "algorithms.sac": ["SAC"],
    "algorithms.td3": ["DDPG", "TD3"],
    "algorithms.tqc": ["TQC"],
    "compiled.protocol": ["CompiledEnv"],
    "envs.config": ["EnvConfig"],
    "envs.vector.make": ["make_vec"],
    "errors": [
        "CanterError",
        "CheckpointError",
        "ConfigError",
        "DivergedError",
        "EnvError",
        "ExportError",
        "MissingExtraError",
        "PolicyFileError",
        "WorkerError",
    ],
    "evaluation": ["Evaluation", "evaluate"],
    "policy": ["Distribution", "Policy", "load_policy"],
    "replay.hindsight": ["Hindsight"],
    "replay.prioritized": ["Prioritized"],
    "rollouts": ["Decision", "Sampler"],
    "trajectories": ["Trajectory"],
    "schedules": ["Curve", "Linear"],
    "training.agent": ["Agent"],
    "training.callbacks": ["Callback", "Every", "EveryStep", "OnEvaluation", "OnNewBest"],
    "training.recorders": ["Evaluate", "SaveEvery"],
    "training.reports": ["Report", "StepReport"],
    "training.stops": [
        "StopAfterEpisodes",
        "StopAfterSeconds",
        "StopOnNoImprovement",
        "StopOnScore",
    ],
    "export.model": ["export_onnx"],
    "playing": ["play"],
    "tuning.tune": ["tune"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name in ("sb3", "search", "tasks"):
        return importlib.import_module(f"canter.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'canter' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"canter.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
