"""The policy file: one safetensors file, whose metadata describes the network and the spaces."""

import contextlib
import dataclasses
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from canter import spaces
from canter.arrays import all_finite
from canter.errors import CanterError, DivergedError, PolicyFileError
from canter.networks.actors import Actor, Deterministic, Greedy
from canter.networks.advisers import Adviser
from canter.networks.critic import CriticForm
from canter.networks.decoder import Decoder
from canter.networks.gaussian import GaussianCategorical, SquashedGaussian
from canter.networks.graph import GraphForm
from canter.networks.hierarchical import Hierarchical
from canter.networks.mlp import Activation
from canter.networks.network import ENCODERS, MODULE_ROLES, Architecture
from canter.networks.preprocessor import Preprocessor
from canter.networks.weights import Weights
from canter.settings import Count, Natural, Positive, checked
from canter.spaces import Layout

FORMAT_VERSION = 4
_ACTORS: dict[str, type[Actor]] = {
    cls.kind: cls
    for cls in (GaussianCategorical, SquashedGaussian, Deterministic, Greedy, Hierarchical)
}
_HEADER_KEY = "canter"
_SCALE, _OFFSET, _ADVISER = "action.scale", "action.offset", "adviser."
_SINCE_FORMAT_1 = {
    "options": {},
    "layer_norm": False,
    "lstm_hidden_size": None,
    "encoder": "flatten",
    "modules": {},
    "masked": False,
    "clip": 10.0,
    "heads": None,
    "graph": None,
    "critic": None,
    "advisers": [],
    "robust": False,
    "image_axes": None,
    "offsets": {},
}
"""Keys of the header, with what a file of an earlier format means by leaving them out."""


def policy_bytes(
    path: str | os.PathLike[str], actor: Actor, weights: Weights, origin: Mapping[str, Any]
) -> bytes:
    """What is to be written to `path`."""
    header, tensors = _describe(actor, weights)
    if not all(map(all_finite, tensors.values())):
        raise DivergedError(f"the policy's weights are not finite, so {path} was not written.")
    text = json.dumps({"format": FORMAT_VERSION, **header, "origin": origin})
    metadata = {_HEADER_KEY: text, "crc32": _checksum(text, tensors)}
    return safetensors.numpy.save(tensors, metadata)


def _describe(actor: Actor, weights: Weights) -> tuple[dict[str, Any], Weights]:
    tensors = {**weights, _SCALE: actor.decoder.scale, _OFFSET: actor.decoder.offset}
    architecture = dict(vars(actor.architecture))
    makers = {"network": architecture.pop("network")}
    if architecture["encoder"] not in ENCODERS:
        makers["encoder"], architecture["encoder"] = architecture["encoder"], None
    header = {
        "actor": actor.kind,
        "options": actor.options,
        **architecture,
        "modules": {role: _label(maker) for role, maker in makers.items() if maker},
        "normalize": actor.preprocessor.normalize,
        "clip": actor.preprocessor.limit,
        "masked": actor.preprocessor.masked,
        "robust": actor.preprocessor.robust,
        "image_axes": actor.preprocessor.image_axes,
        "offsets": {leaf: x.ravel().tolist() for leaf, x in actor.preprocessor.offsets.items()},
        "observation_space": spaces.describe(actor.preprocessor.layout.space),
        "action_space": spaces.describe(actor.decoder.layout.space),
        "advisers": [],
    }
    for index, adviser in enumerate(actor.preprocessor.advisers):
        described, own = _describe(adviser.actor, adviser.weights)
        header["advisers"].append(described)
        tensors |= {f"{_ADVISER}{index}.{name}": array for name, array in own.items()}
    return header, tensors


class PolicyFile:
    """An opened and checked file. No code runs, and nothing that it names is imported."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        if not Path(path).is_file():
            hint = "It is a folder" if Path(path).is_dir() else "There is no such file"
            raise PolicyFileError(f"cannot open the policy {path}. {hint}.")
        with self._blamed(), safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _HEADER_KEY not in metadata:
                raise PolicyFileError(f"{path} is a safetensors file, but not a canter policy.")
            self._tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            self._header = header = _SINCE_FORMAT_1 | json.loads(metadata[_HEADER_KEY])
            if header["format"] > FORMAT_VERSION:
                raise PolicyFileError(
                    f"{path} has policy format {header['format']}, and this canter reads up to "
                    f"{FORMAT_VERSION}. Upgrade canter."
                )
            if metadata["crc32"] != _checksum(metadata[_HEADER_KEY], self._tensors):
                raise ValueError("its checksum does not match")
            self.origin = dict(header["origin"])
            self.modules: dict[str, str] = dict(header["modules"])
            """What the user's own `encoder` or `network` was called."""

    def restore(self, makers: Mapping[str, Any]) -> tuple[Actor, Weights]:
        """`makers` has one for each of `modules`."""
        for role in MODULE_ROLES:
            if role in self.modules and makers.get(role) is None:
                raise PolicyFileError(
                    f"{self.path} was trained with your own {role}, {self.modules[role]}, and a "
                    f"policy file holds no code. Pass it as load_policy(path, {role}=...), or on "
                    f"the command line as --set {role}=my_module:Name."
                )
            if role not in self.modules and makers.get(role) is not None:
                raise PolicyFileError(f"{self.path} was not trained with a custom {role}.")
        with self._blamed():
            tensors = self._tensors
            actor = _actor(self._header, tensors, {role: makers[role] for role in self.modules})
            found = {
                name: x.shape
                for name, x in tensors.items()
                if not name.startswith((_SCALE, _OFFSET, _ADVISER))
            }
        with contextlib.nullcontext() if self.modules else self._blamed():
            expected = actor.policy_shapes
        for name in sorted(found.keys() | expected.keys()):
            if found.get(name) != expected.get(name):
                cause = "does not fit the module given" if self.modules else "is damaged"
                raise PolicyFileError(
                    f"{self.path} {cause}: its array {name} is {found.get(name, 'missing')}, "
                    f"and the network's is {expected.get(name, 'missing')}."
                )
        return actor, tensors

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except PolicyFileError:
            raise
        except (
            CanterError,
            safetensors.SafetensorError,
            OSError,
            ValueError,
            LookupError,
            TypeError,
        ) as error:
            raise PolicyFileError(f"{self.path} is damaged or not a policy file: {error}") from None


def _actor(header: Mapping[str, Any], tensors: Weights, makers: Mapping[str, Any]) -> Actor:
    observations, actions = (
        Layout(spaces.restore(header[key])) for key in ("observation_space", "action_space")
    )
    if "encoder" not in makers and header["encoder"] not in ENCODERS:
        raise ValueError(f"it has the unknown encoder {header['encoder']!r}")
    architecture = Architecture(
        checked("hidden", header["hidden"], tuple[Count, ...]),
        checked("activation", header["activation"], Activation),
        bool(header["layer_norm"]),
        checked("lstm_hidden_size", header["lstm_hidden_size"], Count | None),
        header["encoder"],
        heads=checked("heads", header["heads"], str | None),
        graph=checked("graph", header["graph"], GraphForm | None),
        critic=checked("critic", header["critic"], CriticForm | None),
    )
    advisers = []
    for index, described in enumerate(header["advisers"]):
        prefix = f"{_ADVISER}{index}."
        own = {
            name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)
        }
        advisers.append(Adviser(_actor(_SINCE_FORMAT_1 | described, own, {}), own))
    inputs = header["normalize"], header["masked"], checked("clip", header["clip"], Positive)
    images = bool(header["robust"]), checked("image_axes", header["image_axes"], Natural | None)
    offsets = {
        leaf: np.reshape(values, observations.shapes[leaf])
        for leaf, values in checked(
            "offsets", header["offsets"], dict[Natural, list[float]]
        ).items()
    }
    return _ACTORS[header["actor"]](
        Preprocessor(observations, *inputs, tuple(advisers), *images, offsets),
        Decoder(actions, (tensors[_SCALE], tensors[_OFFSET])),
        dataclasses.replace(architecture, **makers),
        **header["options"],
    )


def _label(maker: Any) -> str:
    named = getattr(maker, "func", maker)
    return named if isinstance(named, str) else getattr(named, "__name__", type(named).__name__)


def _checksum(header: str, tensors: Weights) -> str:
    value = zlib.crc32(header.encode())
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].ravel().data, value)
    return f"{value:08x}"
