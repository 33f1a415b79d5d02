"""The arguments of SB3's constructors as canter's settings. None is dropped in silence."""

import math
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from canter.algorithms import find_algorithm
from canter.algorithms.exploration import NormalNoise, OrnsteinUhlenbeckNoise
from canter.errors import ConfigError, unknown
from canter.networks.decoder import Decoder
from canter.sb3.names import ACTIVATIONS, activation_of, as_options, name_of
from canter.schedules import Curve, Linear
from canter.spaces import Layout, is_image


class Variant(NamedTuple):
    algorithm: str
    defaults: dict[str, Any]
    """Where they are not canter's."""


VARIANTS = {name: Variant(name, {}) for name in ("a2c", "ppo", "dqn", "ddpg", "td3", "sac", "tqc")}
VARIANTS["ppo_lstm"] = Variant("ppo", {"n_steps": 128, "batch_size": 128, "lstm_hidden_size": 256})
VARIANTS["qrdqn"] = Variant(
    "dqn",
    {
        "learning_rate": 5e-5,
        "exploration_fraction": 0.005,
        "exploration_final_eps": 0.01,
        "max_grad_norm": None,
        "n_quantiles": 200,
    },
)
nn = types.SimpleNamespace(**ACTIVATIONS)
"""Stands in for `torch.nn`, as in `activation_fn=nn.ReLU`."""
HerReplayBuffer, RMSpropTFLike = "HerReplayBuffer", "RMSpropTFLike"

_ENCODERS = {"Mlp": "flatten", "Cnn": "nature", "MultiInput": "auto"}
_OWN_MODULE = "Write it as an Equinox module, and pass encoder=MyModule or network=MyModule."
_FIXED: dict[str, tuple[tuple[Any, ...], str]] = {
    "features_extractor_class": ((None,), _OWN_MODULE),
    "features_extractor_kwargs": ((None, {}), _OWN_MODULE),
    "rollout_buffer_class": ((None,), "For a learner of your own, use canter.Sampler."),
    "rollout_buffer_kwargs": ((None, {}), "For a learner of your own, use canter.Sampler."),
    "optimize_memory_usage": ((False, True), ""),  # Each frame is always stored once.
    "handle_timeout_termination": ((True,), "To end at the time limit, have the env terminate."),
    "copy_info_dict": (
        (False,),
        "compute_reward gets an empty info: put what it needs in the goals.",
    ),
    "normalize_images": ((True,), "Bytes are always divided by 255, so give the images as floats."),
    "squash_output": ((False,), "PPO and A2C clip their actions. SAC squashes them."),
    "full_std": ((True,), "gSDE has a spread for each feature and action element."),
    "clip_mean": ((2.0,), "With gSDE, the mean is kept within 2."),
    "n_lstm_layers": ((1,), "An LSTM has one layer. Raise lstm_hidden_size."),
    "shared_lstm": ((False,), "For one LSTM, set enable_critic_lstm=False."),
    "lstm_kwargs": ((None, {}), "An LSTM has no other options."),
}
"""Arguments that canter has no setting for: the values that it behaves as, and the way out."""
_SCHEDULED = "learning_rate", "clip_range", "clip_range_vf"
_POINTS = 1001


def NormalActionNoise(mean: Any, sigma: Any, dtype: Any = None) -> NormalNoise:
    return NormalNoise(_sigma(mean, sigma))


def OrnsteinUhlenbeckActionNoise(
    mean: Any,
    sigma: Any,
    theta: float = 0.15,
    dt: float = 1e-2,
    initial_noise: Any = None,
    dtype: Any = None,
) -> NormalNoise:
    if np.any(initial_noise):
        raise ConfigError("initial_noise cannot be set: the noise starts each episode at 0.")
    return OrnsteinUhlenbeckNoise(_sigma(mean, sigma), theta, dt)


def _sigma(mean: Any, sigma: Any) -> Any:
    if np.any(mean):
        raise ConfigError(f"action noise has a mean of 0, not {mean}. Shift actions in a wrapper.")
    return np.ravel(sigma).tolist() if np.size(sigma) > 1 else np.ravel(sigma)[0].item()


def translate(
    variant: str, policy: Any, arguments: Mapping[str, Any], spaces: tuple[Space[Any], Space[Any]]
) -> dict[str, Any]:
    """Every setting of the algorithm. One of canter's own may be among the arguments."""
    name, defaults = VARIANTS[variant]
    cls, given = find_algorithm(name), dict(arguments)
    of_policy, of_replay = (
        as_options(key, given.pop(key, None)) for key in ("policy_kwargs", "replay_buffer_kwargs")
    )
    if not any(map(is_image, Layout(spaces[0]).leaves)):  # Then it has nothing to apply to.
        of_policy.pop("normalize_images", None)
    for group in (given, of_policy, of_replay):
        _drop_fixed(group)
    settings = defaults | _network(policy, name, of_policy, spaces)
    settings |= _replay(given.pop("replay_buffer_class", None), of_replay)
    optimizer = of_policy.pop("optimizer_class", None), of_policy.pop("optimizer_kwargs", None)
    settings |= of_policy | given
    if variant == "qrdqn":
        settings.setdefault("adam_eps", 0.01 / settings.get("batch_size", 32))
    settings |= _optimizer(name, *optimizer, settings)
    if settings.get("network") is not None:
        settings.pop("encoder")
    if "activation_fn" in settings:
        settings["activation_fn"] = activation_of(settings["activation_fn"])
    if name in ("ppo", "a2c") and "log_std_init" not in given:
        settings["log_std_init"] = settings.get("log_std_init", 0.0) - _log_scale(spaces[1])
    for key, value in settings.items():
        if key not in cls.names():
            raise unknown("argument", key, [*cls.names(), *_FIXED], variant.upper())
        if key in _SCHEDULED and callable(value):
            settings[key] = _schedule(key, value)
    return vars(cls(**settings)).copy()


def _drop_fixed(arguments: dict[str, Any]) -> None:
    for name in arguments.keys() & _FIXED.keys():
        if (value := arguments.pop(name)) not in _FIXED[name][0]:
            raise ConfigError(f"{name}={value!r} does not carry over to canter. {_FIXED[name][1]}")


def _network(
    policy: Any, algorithm: str, arguments: dict[str, Any], spaces: tuple[Space[Any], Space[Any]]
) -> dict[str, Any]:
    kind = name_of(policy).removesuffix("Policy").removesuffix("Lstm")
    if kind not in _ENCODERS:
        raise ConfigError(
            f"the policy is 'MlpPolicy', 'CnnPolicy' or 'MultiInputPolicy', not {policy!r}. "
            f"Is it your own? {_OWN_MODULE}"
        )
    convolved = kind != "Mlp" and any(map(is_image, Layout(spaces[0]).leaves))
    shared = algorithm in ("ppo", "a2c")
    if arguments.pop("share_features_extractor", shared) != shared and convolved:
        raise ConfigError(
            f"share_features_extractor is always {shared} for {algorithm.upper()} in canter."
        )
    widths = arguments.get("net_arch")
    if isinstance(widths, list) and len(widths) == 1 and isinstance(widths[0], dict):
        widths = widths[0]  # As SB3 wrote it before 1.8.
    if isinstance(widths, dict):
        arguments["net_arch"] = {"pi": [], "vf" if shared else "qf": []} | widths
    return {"encoder": _ENCODERS[kind]}


def _replay(buffer: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    if name_of(buffer) == HerReplayBuffer:
        if "goal_selection_strategy" in arguments:
            strategy = arguments["goal_selection_strategy"]
            arguments["goal_selection_strategy"] = str(getattr(strategy, "name", strategy)).lower()
        return {"replay": {"kind": "hindsight", **arguments}}
    if name_of(buffer) not in ("None", "ReplayBuffer", "DictReplayBuffer") or arguments:
        raise ConfigError(
            f"the replay buffer {buffer!r} with {arguments} does not carry over to canter. "
            "There is HerReplayBuffer, replay=canter.Prioritized(), and n_steps."
        )
    return {}


def _optimizer(
    algorithm: str, given: Any, arguments: Any, settings: Mapping[str, Any]
) -> dict[str, Any]:
    if given is None and not arguments:
        return {}
    rms = algorithm == "a2c" and settings.get("use_rms_prop", True)
    name, options = name_of(given or ("RMSprop" if rms else "Adam")), dict(arguments or {})
    options = {
        k: v for k, v in options.items() if (k, v) not in (("alpha", 0.99), ("weight_decay", 0))
    }
    if algorithm == "a2c" and name in ("RMSprop", RMSpropTFLike) and options.keys() <= {"eps"}:
        like_tf, eps = name == RMSpropTFLike, options.get("eps", 1e-8)
        return {"use_rms_prop": True, "rms_prop_like_tf": like_tf, "rms_prop_eps": eps}
    if name == "Adam" and algorithm == "dqn" and options.keys() <= {"eps"}:
        return {"adam_eps": options.get("eps", 1e-8)}
    if name == "Adam" and options in ({}, {"eps": 1e-5 if algorithm in ("ppo", "a2c") else 1e-8}):
        return {"use_rms_prop": False} if algorithm == "a2c" else {}
    raise ConfigError(
        f"the optimizer {name} with {options} does not carry over to canter, which has Adam, and "
        "for A2C also RMSprop. Leave out optimizer_class and optimizer_kwargs."
    )


def _log_scale(actions: Space[Any]) -> float:
    """SB3's spread is in the env's units, and canter's where the bounds are -1 and 1."""
    scale = Decoder(Layout(actions)).scale if isinstance(actions, Box) else np.ones(1)
    return float(np.log(np.where(scale, scale, 1)).mean())


def _schedule(name: str, function: Callable[[float], float]) -> Any:
    """From a function of the share of the run that is left."""
    values = np.array([float(function(left)) for left in np.linspace(1, 0, _POINTS).tolist()])
    if not math.isclose(float(function(1.0)), values[0]):
        raise ConfigError(f"{name} must be a function of progress_remaining alone, but it changes.")
    line = np.linspace(values[0], values[-1], _POINTS)
    if not np.allclose(values, line, rtol=0, atol=1e-9 * abs(values).max()):
        return Curve(tuple(values.tolist()))
    return values[0] if values[0] == values[-1] else Linear(values[0], values[-1])
