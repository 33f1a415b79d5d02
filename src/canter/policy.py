"""A trained policy and its file. Acting needs NumPy alone."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from canter import spaces
from canter.arrays import Array, Leaves, all_finite
from canter.errors import ConfigError, DivergedError, PolicyFileError
from canter.files import write_atomically
from canter.networks.actors import ACTORS, Actor
from canter.networks.decoder import Decoder
from canter.networks.encoder import Encoder
from canter.networks.mlp import Activation
from canter.networks.weights import Weights
from canter.settings import Count, checked
from canter.spaces import Layout

FORMAT_VERSION = 1
_HEADER_KEY = "canter"
_SCALE, _OFFSET = "action.scale", "action.offset"


class Policy:
    """Raw observation in, env-ready action out. It never changes once it is made."""

    def __init__(self, actor: Actor, weights: Weights, origin: Mapping[str, Any]) -> None:
        self.actor = actor
        self.weights = {name: np.array(weights[name], order="C") for name in actor.policy_shapes}
        for array in self.weights.values():
            array.flags.writeable = False
        self.origin = dict(origin)
        """The `algorithm`, `env` settings and `steps` that trained it."""
        self.observation_space = actor.encoder.layout.space
        self.action_space = actor.decoder.layout.space
        self._rng = np.random.default_rng()

    def __call__(
        self,
        observation: Any,
        *,
        deterministic: bool = True,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """The action for one observation, or the actions for a batch along the first axis."""
        leaves, single = as_batch(self.actor.encoder.layout, observation)
        layout = self.actor.decoder.layout
        action = self.act(leaves, None if deterministic else rng or self._rng)
        typed = map(np.ndarray.astype, action, layout.dtypes)
        return layout.join([leaf[0] for leaf in typed] if single else list(typed))

    def act(self, observation: Leaves, rng: np.random.Generator | None = None) -> Leaves:
        """On batches of leaves, unchecked. With `rng`, the actions are sampled."""
        actor, output = self.actor, self.output(observation)
        if rng is None:
            return actor.decoder(actor.mode(output))
        noise = actor.numpy_noise(rng, (len(output),))
        return actor.decoder(actor.sample(self.weights, output, noise))

    def output(self, observation: Leaves) -> Array:
        return self.actor.network(self.weights, self.actor.encoder(self.weights, observation))

    def check_fits(self, observations: Layout, actions: Layout, env_name: str) -> None:
        """Refuse an env whose spaces are not those that the policy was trained on."""
        own_observations, own_actions = self.actor.encoder.layout, self.actor.decoder.layout
        if not own_observations.fits(observations):
            raise ConfigError(
                f"the policy observes {own_observations}, but {env_name} gives {observations}. "
                "Use the env, wrappers and frame stack that it was trained with."
            )
        if not (own_actions.fits(actions) and own_actions.leaves == actions.leaves):
            raise ConfigError(f"the policy acts in {own_actions}, but {env_name} takes {actions}.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically."""
        actor = self.actor
        tensors = {**self.weights, _SCALE: actor.decoder.scale, _OFFSET: actor.decoder.offset}
        if not all(map(all_finite, tensors.values())):
            raise DivergedError(f"the policy's weights are not finite, so {path} was not written.")
        header = {
            "format": FORMAT_VERSION,
            "actor": actor.kind,
            "hidden": actor.network.sizes[1:-1],
            "activation": actor.network.activation,
            "normalize": actor.encoder.normalize,
            "observation_space": spaces.describe(self.observation_space),
            "action_space": spaces.describe(self.action_space),
            "origin": self.origin,
        }
        text = json.dumps(header)
        metadata = {_HEADER_KEY: text, "crc32": _checksum(text, tensors)}
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(path), safetensors.numpy.save(tensors, metadata))


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Open a policy file. No code runs, and nothing that the file names is imported."""
    if not Path(path).is_file():
        hint = "It is a folder" if Path(path).is_dir() else "There is no such file"
        raise PolicyFileError(f"cannot open the policy {path}. {hint}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _HEADER_KEY not in metadata:
                raise PolicyFileError(f"{path} is a safetensors file, but not a canter policy.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header = json.loads(metadata[_HEADER_KEY])
        if header["format"] > FORMAT_VERSION:
            raise PolicyFileError(
                f"{path} has policy format {header['format']}, and this canter reads up to "
                f"{FORMAT_VERSION}. Upgrade canter."
            )
        if metadata["crc32"] != _checksum(metadata[_HEADER_KEY], tensors):
            raise ValueError("its checksum does not match")
        return _restore(header, tensors)
    except PolicyFileError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
        raise PolicyFileError(f"{path} is damaged or not a policy file: {error}") from None


def _restore(header: dict[str, Any], tensors: Weights) -> Policy:
    encoder = Encoder(Layout(spaces.restore(header["observation_space"])), header["normalize"])
    scaling = tensors.pop(_SCALE), tensors.pop(_OFFSET)
    decoder = Decoder(Layout(spaces.restore(header["action_space"])), scaling)
    hidden = checked("hidden", header["hidden"], tuple[Count, ...])
    activation = checked("activation", header["activation"], Activation)
    actor = ACTORS[header["actor"]](encoder, decoder, hidden, activation)
    if {name: array.shape for name, array in tensors.items()} != actor.policy_shapes:
        raise ValueError("its arrays do not match its network")
    return Policy(actor, tensors, header["origin"])


def _checksum(header: str, tensors: Weights) -> str:
    value = zlib.crc32(header.encode())
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].tobytes(), value)
    return f"{value:08x}"


def as_batch(layout: Layout, observation: Any) -> tuple[Leaves, bool]:
    """The checked leaves of one observation or a batch, as a batch, and whether it was just one."""
    try:
        leaves = [np.asarray(leaf) for leaf in layout.split(observation)]
    except (LookupError, TypeError, ValueError) as error:
        raise ConfigError(
            f"the observation does not have the form of {layout} ({error}). "
            "Note that env.reset() returns (observation, info)."
        ) from None
    single = leaves[0].shape == layout.shapes[0]
    batch = () if single else leaves[0].shape[:1]
    for index, (leaf, shape) in enumerate(zip(leaves, layout.shapes, strict=True)):
        if leaf.shape != batch + shape or leaf.dtype.kind not in "biuf":
            raise ConfigError(
                f"the {layout.label(index, 'observation')} is {leaf.dtype} of shape {leaf.shape}. "
                f"Expected numbers of shape {shape}, or a batch of them along a first axis."
            )
        if leaf.dtype.kind == "f" and not all_finite(leaf):
            raise ConfigError(f"the {layout.label(index, 'observation')} holds NaN or infinity.")
    return tuple([leaf[None] for leaf in leaves] if single else leaves), single
