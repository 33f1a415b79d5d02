"""The policy file: one safetensors file, whose metadata describes the network and the spaces."""

import contextlib
import dataclasses
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy

from canter import spaces
from canter.arrays import all_finite
from canter.errors import DivergedError, PolicyFileError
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
from canter.storage import sizes
from canter.storage.formats import POLICY
from canter.storage.limits import TooLargeError, one_line, parse_json
from canter.storage.tensors import all_tensors, metadata_of, open_tensors

_ACTORS: dict[str, type[Actor]] = {
    cls.kind: cls
    for cls in (GaussianCategorical, SquashedGaussian, Deterministic, Greedy, Hierarchical)
}
_HEADER_KEY = "canter"
_SCALE, _OFFSET, _ADVISER = "action.scale", "action.offset", "adviser."
_SPARE_FOR_MODULES = 2**26
"""The user's own module may read a large observation with few weights."""


def policy_bytes(
    path: str | os.PathLike[str], actor: Actor, weights: Weights, origin: Mapping[str, Any]
) -> bytes:
    """What is to be written to `path`."""
    header, tensors = _describe(actor, weights)
    if not all(map(all_finite, tensors.values())):
        raise DivergedError(f"the policy's weights are not finite, so {path} was not written.")
    text = json.dumps({"format": POLICY.version, **header, "origin": origin})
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

    def __init__(self, path: str | os.PathLike[str], source: Path | None = None) -> None:
        """Errors name `source`, if the file was taken out of that."""
        self.path = source or Path(path)
        with open_tensors(POLICY, Path(path), source) as file:
            text = metadata_of(file, _HEADER_KEY)
            header = parse_json(text)
            self._header = header = POLICY.read(header, header["format"], self.path)
            self._tensors = all_tensors(file)
            if metadata_of(file, "crc32") != _checksum(text, self._tensors):
                raise ValueError("its checksum does not match")
            if any(x.dtype.kind != "f" for x in self._tensors.values()):  # No checksum covers it.
                raise ValueError("it has an array of other than floating-point numbers")
            self.origin = checked("origin", header["origin"], dict[str, Any])
            self.modules: dict[str, str] = checked(
                "modules", header["modules"], dict[Literal["encoder", "network"], str]
            )
            """What the user's own `encoder` or `network` was called."""
            weights = sum(x.nbytes for x in self._tensors.values()) // 4
            spare = _SPARE_FOR_MODULES if self.modules else sizes.SPARE_ELEMENTS
            sizes.require_backed(_size(header), weights, spare)
            _check_origin(self.origin, header["observation_space"])

    def restore(self, makers: Mapping[str, Any]) -> tuple[Actor, Weights]:
        """`makers` has one for each of `modules`."""
        for role in MODULE_ROLES:
            if role in self.modules and makers.get(role) is None:
                raise PolicyFileError(
                    f"{self.path} was trained with your own {role}, "
                    f"{one_line(self.modules[role])}, and a policy file holds no code. Pass it as "
                    f"load_policy(path, {role}=...), or on the command line as "
                    f"--set {role}=my_module:Name."
                )
            if role not in self.modules and makers.get(role) is not None:
                raise PolicyFileError(f"{self.path} was not trained with a custom {role}.")
        with POLICY.reading(self.path):
            actor = _actor(self._header, self._tensors, {x: makers[x] for x in self.modules})
        with contextlib.nullcontext() if self.modules else POLICY.reading(self.path):
            misfit = _misfit(actor, self._tensors)
        if misfit:
            cause = "does not fit the module given" if self.modules else "is damaged"
            raise PolicyFileError(f"{self.path} {cause}: {one_line(misfit)}.")
        return actor, self._tensors


def _size(header: Mapping[str, Any]) -> int:
    """About how many elements are made when the actor and its critics and advisers are built."""
    observations = sizes.space_cost(header["observation_space"])

    def network(hidden: list[int]) -> int:
        return observations + sum(sizes.PART + sizes.elements([width]) for width in hidden)

    critic = checked("critic", header["critic"], CriticForm | None) or CriticForm()
    own = network(header["hidden"]) + critic.copies * network(list(critic.hidden))
    return own + sizes.space_cost(header["action_space"]) + sum(map(_size, header["advisers"]))


def _check_origin(origin: Mapping[str, Any], observation_space: Mapping[str, Any]) -> None:
    """The env that it names is built for an evaluation, and cannot outgrow what it observes."""
    env = checked("origin.env", origin.get("env"), dict[str, Any] | str | None)
    if isinstance(env, dict):
        frames = checked("frame_stack", env.get("frame_stack"), Count | None) or 1
        sides = checked("resize", env.get("resize"), tuple[Count, Count] | None) or ()
        if sizes.elements([frames, *sides]) > sizes.space_size(observation_space)[1]:
            raise TooLargeError(
                f"its env has frame_stack {frames} and resize {sides or None}, which give more "
                "than its observation space holds"
            )


def _misfit(actor: Actor, tensors: Weights) -> str | None:
    """How the arrays differ from those that the actor needs, if they do."""
    found = {name: x.shape for name, x in tensors.items() if not name.startswith(_ADVISER)}
    expected = actor.policy_shapes | dict.fromkeys((_SCALE, _OFFSET), (actor.n_continuous,))
    for name in sorted(found.keys() | expected.keys()):
        if found.get(name) != expected.get(name):
            return (
                f"its array {name} is {found.get(name, 'missing')}, "
                f"and the network's is {expected.get(name, 'missing')}"
            )
    return None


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
    advisers = tuple(
        _adviser(described, tensors, f"{_ADVISER}{index}.", observations)
        for index, described in enumerate(header["advisers"])
    )
    normalize, masked = (checked(key, header[key], bool) for key in ("normalize", "masked"))
    if any(adviser.actor.preprocessor.masked > masked for adviser in advisers):
        raise ValueError("an adviser needs action masks, and the policy has none")
    inputs = normalize, masked, checked("clip", header["clip"], Positive)
    images = bool(header["robust"]), checked("image_axes", header["image_axes"], Natural | None)
    offsets = {
        leaf: np.reshape(values, observations.shapes[leaf])
        for leaf, values in checked(
            "offsets", header["offsets"], dict[Natural, list[float]]
        ).items()
    }
    kind = _ACTORS[header["actor"]]
    types = {field.name: field.type for field in dataclasses.fields(kind)}
    actor = kind(
        Preprocessor(observations, *inputs, advisers, *images, offsets),
        Decoder(actions, (tensors[_SCALE], tensors[_OFFSET])),
        dataclasses.replace(architecture, **makers),
        **{name: checked(name, x, types[name]) for name, x in header["options"].items()},
    )
    _check_form(actor)
    return actor


def _adviser(header: Mapping[str, Any], tensors: Weights, prefix: str, seen: Layout) -> Adviser:
    own = {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}
    actor = _actor(header, own, {})
    if misfit := _misfit(actor, own):
        raise ValueError(f"in an adviser, {misfit}")
    if not (actor.critic and actor.preprocessor.layout.fits(seen)):
        raise ValueError("an adviser has no critic, or reads other observations")
    return Adviser(actor, own)


def _check_form(actor: Actor) -> None:
    """Refuse what the shapes of the arrays would not show, and would fail at the first action."""
    choices, graph = actor.decoder.choices, actor.architecture.graph
    if isinstance(actor, Greedy):
        suits = len(choices) == 1 and not actor.n_continuous
    else:
        suits = isinstance(actor, GaussianCategorical) or not choices
    if not suits:
        raise ValueError(f"its {actor.kind} actor cannot act in {actor.decoder.layout}")
    if graph and not 0 < len(graph.functions) == len(set(graph.functions)):
        raise ValueError("its graph has no function, or has one twice")
    if graph and graph.nodes < actor.network.head.size:
        raise ValueError("its graph has fewer nodes than outputs")
    if actor.architecture.critic and actor.architecture.critic.takes_actions and choices:
        raise ValueError("its critic takes actions, and those are not continuous")
    if isinstance(actor, Hierarchical):
        modes = range(actor.preprocessor.sizes[actor.leaf])
        if not actor.modes or not all(mode in modes for mode in actor.modes):
            raise ValueError("its options are for modes that its observation does not have")


def _label(maker: Any) -> str:
    named = getattr(maker, "func", maker)
    return named if isinstance(named, str) else getattr(named, "__name__", type(named).__name__)


def _checksum(header: str, tensors: Weights) -> str:
    value = zlib.crc32(header.encode())
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].ravel().data, value)
    return f"{value:08x}"
