"""The settings of networks, which every algorithm has."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypeAlias

from msgspec import Meta

from canter.errors import ConfigError, unknown
from canter.fields import shaping
from canter.importing import UNWRITABLE
from canter.networks.encoders import Encoder
from canter.networks.mlp import Activation
from canter.networks.network import ENCODERS, Architecture
from canter.networks.preprocessor import Preprocessor
from canter.settings import Settings, checked, spelled

Width: TypeAlias = Annotated[int, Meta(ge=1, le=65_536)]
BUILT_IN_ONLY = (
    "net_arch",
    "activation_fn",
    "layer_norm",
    "encoder",
    "lstm_hidden_size",
    "use_sde",
    "heads",
    "initial_value",
)
"""The settings that cannot apply to the user's own network."""


class _Separate(dict[str, tuple[int, ...]]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.items()))


def _parse_net_arch(name: str, value: Any) -> Any:
    if not isinstance(value, Mapping):
        return checked(name, value, tuple[Width, ...] | None)
    return _Separate(
        {key: checked(f"{name}.{key}", x, tuple[Width, ...]) for key, x in value.items()}
    )


def _parse_module(name: str, value: Any) -> Any:
    built_in = ENCODERS if name == "encoder" else (None,)
    value = spelled(value, ENCODERS) if name == "encoder" and isinstance(value, str) else value
    if isinstance(value, Mapping) and UNWRITABLE in value:
        raise ConfigError(
            f"the {name} was a Python object ({value[UNWRITABLE]}), which this file does not hold. "
            f"Name it there, as in {name}: my_module:MyModule."
        )
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        raise ConfigError(f"{name} takes the module's class, or a function that makes one.")
    if callable(value) or value in built_in or (isinstance(value, str) and {*value} & {*":."}):
        return value
    if name == "encoder" and isinstance(value, str):
        raise unknown(name, value, ENCODERS)
    raise ConfigError(f"{name} cannot be {value!r}. Expected a class, a function or 'module:name'.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    default_net_arch: ClassVar[tuple[int, ...]]
    net_arch_after_cnn: ClassVar[tuple[int, ...]] = ()
    """The default where the observation is one image, whose CNN ends in a dense layer."""
    net_arch_keys: ClassVar[tuple[str, ...]] = ()
    """The names of the actor and the critic, if there are both."""

    net_arch: Any = shaping(None, _parse_net_arch)
    """Hidden widths: a list, or one for the actor under `pi` and one for the critic under `vf`
    (on-policy) or `qf`. Where a CNN reads the whole observation, the default is `[]`, or
    `[256, 256]` for DDPG, TD3, SAC and TQC."""
    activation_fn: Activation = "relu"
    """`tanh`, `relu`, `leaky_relu`, `elu`, `silu` or `gelu`."""
    layer_norm: bool = False
    """Standardise each of those hidden layers before its activation."""
    heads: str | None = shaping(None)
    """A Discrete or one-hot entry of the observation. For each of its values, each network has a
    last layer of its own."""
    encoder: Any = shaping("auto", _parse_module)
    """What reads images: `auto`, `nature`, `small` or `flatten`. Or your own module, for the
    whole observation."""
    network: Any = shaping(None, _parse_module)
    """Your own module, from the observation to the outputs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.net_arch, dict):
            self._check_separate(self.net_arch)
        if self.network is not None:
            for field in dataclasses.fields(self):
                if field.name in BUILT_IN_ONLY and getattr(self, field.name) != field.default:
                    raise ConfigError(
                        f"network is the whole network, so {field.name} cannot be "
                        f"{getattr(self, field.name)!r}. Set that to {field.default!r}, or give "
                        "your module as the encoder."
                    )

    def _check_separate(self, net_arch: dict[str, Any]) -> None:
        keys = self.net_arch_keys
        if not keys:
            raise ConfigError(f"{type(self).__name__} has one network, so net_arch is a list.")
        for key in net_arch:
            if key not in keys:
                raise unknown("key", key, keys, "net_arch")
        if len(net_arch) != len(keys):
            raise ConfigError(f"net_arch needs both 'pi' and {keys[1]!r}, not {net_arch!r}.")

    def architecture(self, preprocessor: Preprocessor, *, critic: bool = False) -> Architecture:
        hidden = self.net_arch
        if isinstance(hidden, dict):
            hidden = hidden[self.net_arch_keys[critic]]
        elif hidden is None:
            lone = self.encoder in ENCODERS and not preprocessor.layout.nested
            convolved = lone and Encoder("", preprocessor, self.encoder).cnns
            hidden = self.net_arch_after_cnn if convolved else self.default_net_arch
        return Architecture(
            hidden,
            self.activation_fn,
            self.layer_norm,
            encoder=self.encoder,
            network=self.network,
            heads=self.heads,
        )
