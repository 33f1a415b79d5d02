"""The names of torch's and SB3's classes and options, which are all that canter knows of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from canter.errors import ConfigError, unknown
from canter.settings import spelled

ACTIVATIONS = {
    "Tanh": "tanh",
    "ReLU": "relu",
    "LeakyReLU": "leaky_relu",
    "ELU": "elu",
    "SiLU": "silu",
    "GELU": "gelu",
}
_ATARI_OPTIONS = {
    "noop_max": "noop_max",
    "frame_skip": "frameskip",
    "terminal_on_life_loss": "episodic_life",
    "clip_reward": "reward_clipping",
    "action_repeat_probability": "repeat_action_probability",
}
_KNOWN_PACKAGES = "torch.", "stable_baselines3.", "sb3_contrib.", "canter.sb3."


def name_of(value: Any) -> str:
    """Of a class, or of text such as `nn.ReLU`. A class of the user's own matches no known name."""
    if isinstance(value, str):
        return value.rpartition(".")[2]
    if isinstance(value, type) and value.__module__.startswith(_KNOWN_PACKAGES):
        return value.__name__
    return repr(value)


def activation_of(value: Any) -> Any:
    name = spelled(name_of(value), ACTIVATIONS)
    if name not in ACTIVATIONS:
        raise ConfigError(
            f"activation_fn cannot be {name}. Give one of {', '.join(ACTIVATIONS.values())}, or "
            "write the network as an Equinox module and pass network=MyModule."
        )
    return ACTIVATIONS[name]


def as_options(name: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise ConfigError(f"{name} cannot be {given!r}. Expected a dict.")
    return dict(given or {})


def known_only(name: str, given: Mapping[str, Any] | None, known: Sequence[str]) -> dict[str, Any]:
    for key in (options := as_options(name, given)):
        if key not in known:
            raise unknown("option", key, known, name)
    return options


def atari_kwargs(wrapper_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """The options of canter's Atari envs that those of SB3's `AtariWrapper` stand for."""
    given = known_only("AtariWrapper", wrapper_kwargs, [*_ATARI_OPTIONS, "screen_size"])
    size = dict.fromkeys(("img_height", "img_width"), given.pop("screen_size", 84))
    return {"stack_num": 1, **size} | {_ATARI_OPTIONS[name]: x for name, x in given.items()}
