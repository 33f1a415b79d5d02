"""An SB3 agent's actor as a canter policy that gives the same actions."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from canter.errors import PolicyFileError
from canter.networks.actors import Actor, Deterministic, Greedy
from canter.networks.critic import CriticForm, named_for_a_policy
from canter.networks.decoder import Decoder
from canter.networks.gaussian import LOG_STD, GaussianCategorical, SquashedGaussian
from canter.networks.network import Architecture
from canter.networks.preprocessor import CLIP, Preprocessor
from canter.networks.weights import Weights
from canter.policy import Policy
from canter.sb3 import pickles
from canter.sb3.archive import Archive
from canter.sb3.names import activation_of
from canter.sb3.statistics import Statistics
from canter.spaces import Layout, describe, is_image
from canter.storage import sizes
from canter.storage.limits import one_line
from canter.storage.pickled import Record

_UNLIMITED = 1e30
_SHRINK = 2.0**-40
"""Keeps an input that SB3 did not normalise clear of the clip. The next layer undoes it exactly."""


class Layer(NamedTuple):
    weight: np.ndarray
    """Of shape (inputs, outputs)."""
    bias: np.ndarray


class Head(NamedTuple):
    algorithm: str
    extractor: str
    """What the names of its features extractor's tensors start with."""
    layers: list[Layer]
    kind: type[Actor]
    options: dict[str, Any]
    log_std: np.ndarray | None = None


class Critics(NamedTuple):
    form: CriticForm
    extractor: str
    copies: list[list[Layer]]


class Inputs(NamedTuple):
    """The place of each of SB3's features among canter's `size`, and the factor between them."""

    places: np.ndarray
    factors: np.ndarray
    size: int

    def rearranged(self, weight: np.ndarray) -> np.ndarray:
        """Any further rows, which are for a critic's action, stay last."""
        rows, count = np.zeros((self.size, weight.shape[1])), len(self.places)
        rows[self.places] = weight[:count] * self.factors[:, None]
        return np.concatenate([rows, weight[count:]])


def _named(name: str, layers: list[Layer]) -> Weights:
    return {
        f"{name}.{index}.{part}": array
        for index, layer in enumerate(layers)
        for part, array in layer._asdict().items()
    }


def _without_optimizer(policy_kwargs: Any) -> dict[str, Any]:
    """It may be any class, and has no effect on the actions."""
    names = "optimizer_class", "optimizer_kwargs"
    return {name: x for name, x in (policy_kwargs or {}).items() if name not in names}


def convert(
    archive: Archive,
    statistics: Statistics | None,
    env: Mapping[str, Any] | None,
    *,
    with_critic: bool = False,
) -> Policy:
    with pickles.blamed(archive.path):
        return _Conversion(archive).policy(statistics, env, with_critic)


class _Conversion:
    def __init__(self, archive: Archive) -> None:
        self.archive, self.tensors = archive, archive.tensors
        module = archive.data["policy_class"].get("__module__", "stable_baselines3")
        if not module.startswith(("stable_baselines3", "sb3_contrib")):
            raise self.refusal(f"a policy class from {module}")
        self.masked = "maskable" in module
        self.options = archive.attribute("policy_kwargs", _without_optimizer)
        names = "observation_space", "action_space"
        spaces = [pickles.space(archive.attribute(name)) for name in names]
        count = sum(tensor.size for tensor in self.tensors.values())
        sizes.require_backed(sum(sizes.space_cost(describe(space)) for space in spaces), count)
        self.observations, self.decoder = Layout(spaces[0]), Decoder(Layout(spaces[1]))

    def refusal(self, what: str) -> PolicyFileError:
        return PolicyFileError(
            f"{self.archive.path} has {one_line(what)}, which canter cannot import."
        )

    def policy(
        self, statistics: Statistics | None, env: Mapping[str, Any] | None, with_critic: bool
    ) -> Policy:
        head = self.head()
        on_policy = head.algorithm in ("ppo", "a2c")
        default = "Tanh" if on_policy else "ReLU"
        given = self.options.get("activation_fn", default)
        activation = activation_of(given.name if isinstance(given, Record) else given)
        memory = self.tensors.get("lstm_actor.weight_hh_l0")
        convolved = any(name.startswith(head.extractor) for name in self.tensors)
        architecture = Architecture(
            tuple(len(layer.bias) for layer in head.layers[:-1]),
            activation,
            lstm_hidden_size=None if memory is None else memory.shape[1],
            encoder=("auto" if self.observations.nested else "nature") if convolved else "flatten",
        )
        limit = min(statistics.clip, _UNLIMITED) if statistics else CLIP
        preprocessor = Preprocessor(self.observations, bool(statistics), self.masked, limit)
        critics = self.critics(head) if with_critic and memory is None else None
        architecture = dataclasses.replace(architecture, critic=critics and critics.form)
        actor = head.kind(preprocessor, self.decoder, architecture, **head.options)
        weights, inputs = self.encoder(actor, head.extractor, statistics)
        weights |= _named("actor", head.layers) | ({} if memory is None else self.lstm())
        first = "actor.0.weight" if memory is None else "actor.lstm.weight"
        if len(weights[first]) != len(inputs.places):
            raise self.refusal("a features extractor of its own")
        weights[first] = inputs.rearranged(weights[first])
        if critics:
            own, inputs = self.encoder(actor, critics.extractor, statistics)
            heads = [
                _named("critic", [first._replace(weight=inputs.rearranged(first.weight)), *rest])
                for first, *rest in critics.copies
            ]
            weights |= named_for_a_policy(own if heads else {}, heads)
        if head.log_std is not None:
            weights[LOG_STD] = np.broadcast_to(head.log_std, actor.shapes[LOG_STD])
        if {name: x.shape for name, x in weights.items()} != actor.policy_shapes:
            raise self.refusal("a network of its own")
        steps = int(self.archive.data.get("num_timesteps", 0))
        origin = {"algorithm": head.algorithm, "env": env, "steps": steps}
        weights = {name: np.float32(x) for name, x in weights.items()}
        if not all(np.isfinite(x).all() for x in weights.values()):
            raise self.refusal("weights or statistics beyond the range of float32")
        return Policy(actor, weights, origin)

    def layers(self, *prefixes: str) -> list[Layer]:
        """Each prefix is one linear layer, or a sequence of them."""
        found = []
        for prefix in prefixes:
            pattern = re.compile(rf"({re.escape(prefix)}(\.\d+)?)\.weight")
            for match in filter(None, map(pattern.fullmatch, self.tensors)):
                if (weight := self.tensors[match[0]].T).ndim != 2:
                    raise self.refusal(f"a layer of its own in {prefix}")
                found.append(Layer(weight, self.tensors.get(f"{match[1]}.bias", 0 * weight[0])))
        return found

    def head(self) -> Head:
        data, options = self.archive.data, self.options
        for net in ("q_net", "quantile_net"):
            if layers := self.layers(f"{net}.{net}"):
                weight, bias = layers[-1]
                choices = self.decoder.choices[0]
                if (count := len(bias) // choices) > 1:  # SB3 has the quantiles as the outer axis.
                    order = np.arange(len(bias)).reshape(count, choices).T.ravel()
                    layers[-1] = Layer(weight[:, order], bias[order])
                return Head(
                    "dqn", f"{net}.features_extractor.", layers, Greedy, {"n_quantiles": count}
                )
        noise = {"use_sde": bool(data.get("use_sde")), "use_expln": bool(options.get("use_expln"))}
        if "log_std" in self.tensors or self.layers("value_net"):
            return self.on_policy_head(noise)
        if not (layers := self.layers("actor.latent_pi", "actor.mu")):
            raise self.refusal("a kind of policy other than PPO's, A2C's, DQN's, TD3's or SAC's")
        extractor = "actor.features_extractor."
        if not any(name.startswith("actor.log_std") for name in self.tensors):
            name = "td3" if self.layers("critic.qf1") else "ddpg"
            return Head(name, extractor, layers, Deterministic, {})
        name = "tqc" if "top_quantiles_to_drop_per_net" in data else "sac"
        if noise["use_sde"]:
            noise |= {"clip_mean": float(options.get("clip_mean", 2.0)) or _UNLIMITED}  # type: ignore[dict-item]
            log_std = self.tensors["actor.log_std"]
            return Head(name, extractor, layers, SquashedGaussian, noise, log_std)
        both = zip(layers[-1], *self.layers("actor.log_std"), strict=True)
        layers[-1] = Layer(*(np.concatenate(pair, axis=-1) for pair in both))
        return Head(name, extractor, layers, SquashedGaussian, noise)

    def on_policy_head(self, noise: dict[str, Any]) -> Head:
        """Its Gaussian is in the env's units, and canter's where the bounds are -1 and 1."""
        layers = self.layers("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net")
        name = "ppo" if "clip_range" in self.archive.data else "a2c"
        own = any(name.startswith("pi_features_extractor.") for name in self.tensors)
        extractor, log_std = "pi_" * own + "features_extractor.", self.tensors.get("log_std")
        (weight, bias), decoder = layers[-1], self.decoder
        if self.options.get("squash_output"):
            noise |= {"clip_mean": _UNLIMITED}
            return Head(name, extractor, layers, SquashedGaussian, noise, log_std)
        if isinstance(decoder.layout.space, MultiBinary):  # A logit for 1, against 0 for 0.
            layers[-1] = Layer(*(np.kron(x, [0, 1]) for x in (weight, bias)))
        elif log_std is not None:
            scale = np.where(decoder.scale, decoder.scale, 1)
            layers[-1] = Layer(weight / scale, (bias - decoder.offset) / scale)
            if noise["use_sde"] and noise["use_expln"]:
                log_std = np.where(log_std > 0, np.log1p(np.log1p(abs(log_std))), log_std)
            log_std, noise["use_expln"] = log_std - np.log(scale), False
        return Head(name, extractor, layers, GaussianCategorical, noise, log_std)

    def critics(self, head: Head) -> Critics | None:
        if head.kind is Greedy:
            return Critics(CriticForm(), head.extractor, [])
        if head.algorithm in ("ppo", "a2c"):
            if self.options.get("share_features_extractor") is False:
                return None
            extractor = head.extractor
            copies = [
                self.layers("mlp_extractor.shared_net", "mlp_extractor.value_net", "value_net")
            ]
        else:
            each = (self.layers(f"critic.qf{number}") for number in itertools.count())
            extractor, copies = "critic.features_extractor.", list(itertools.takewhile(bool, each))
        *hidden, outputs = (len(layer.bias) for layer in copies[0])
        kind = extractor != head.extractor, head.algorithm != "tqc"
        return Critics(CriticForm(tuple(hidden), len(copies), outputs, *kind), extractor, copies)

    def lstm(self) -> Weights:
        if "lstm_actor.weight_hh_l1" in self.tensors:
            raise self.refusal("an LSTM of several layers")
        own = {
            part: self.tensors[f"lstm_actor.{part}_l0"].T
            for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        }
        return {
            "actor.lstm.weight": own["weight_ih"],
            "actor.lstm.loop": own["weight_hh"],
            "actor.lstm.bias": own["bias_ih"] + own["bias_hh"],
        }

    def encoder(
        self, actor: Actor, prefix: str, statistics: Statistics | None
    ) -> tuple[Weights, Inputs]:
        layout, preprocessor = self.observations, actor.preprocessor
        moments = statistics.by_leaf(layout) if statistics else {}
        if moments.keys() - preprocessor.normalized.keys():
            raise self.refusal("statistics of an image")
        weights: Weights = {}
        places, factors, start = [], [], 0
        unused = {name for name in self.tensors if name.startswith(prefix)}
        for index, leaf in enumerate(layout.leaves):
            divided = len(layout.shapes[index]) == 3 and self.options.get("normalize_images", True)
            factor = 255.0 if is_image(leaf) and not divided else 1.0
            room = size = preprocessor.sizes[index]
            if names := preprocessor.normalized.get(index):
                mean, scale = moments.get(index, (np.zeros(size), np.full(size, _SHRINK)))
                weights |= {names[0]: mean.ravel(), names[1]: scale.ravel()}
                factor = 1.0 if index in moments else 1 / _SHRINK
            if cnn := actor.network.encoder.cnns.get(index):
                own = prefix + "".join(f"extractors.{key}." for key in layout.paths[index])
                assert isinstance(leaf, Box)
                if f"{own}cnn.4.weight" not in self.tensors or cnn.image[0] != leaf.shape[0]:
                    raise self.refusal(
                        f"another encoder of {layout.label(index, 'the observation')}"
                    )
                parts, size = self.nature_cnn(own, cnn, factor)
                weights, room, factor = weights | parts, cnn.size, 1.0
                layers = "cnn.0", "cnn.2", "cnn.4", "linear.0"
                unused -= {f"{own}{x}.{part}" for x in layers for part in ("weight", "bias")}
            places.append(start + np.arange(size))
            factors.append(np.full(size, factor))
            start += room
        if unused:
            raise self.refusal("a features extractor of its own")
        return weights, Inputs(np.concatenate(places), np.concatenate(factors), start)

    def nature_cnn(self, prefix: str, cnn: Any, factor: float) -> tuple[Weights, int]:
        """With its number of features. Those that it has fewer than canter's are zeros."""
        weights = {}
        for index in range(3):
            kernel = self.tensors[f"{prefix}cnn.{2 * index}.weight"].transpose(2, 3, 1, 0)
            weights[f"{cnn.name}.{index}.weight"] = kernel * (1 if index else factor)
            weights[f"{cnn.name}.{index}.bias"] = self.tensors[f"{prefix}cnn.{2 * index}.bias"]
        [(weight, bias)] = self.layers(f"{prefix}linear")
        if (spare := cnn.size - len(bias)) < 0:
            raise self.refusal(f"a CNN of over {cnn.size} features")
        by_pixel = (
            weight.reshape(kernel.shape[3], -1, len(bias)).swapaxes(0, 1).reshape(weight.shape)
        )
        weights[f"{cnn.name}.3.weight"] = np.pad(by_pixel, [(0, 0), (0, spare)])
        weights[f"{cnn.name}.3.bias"] = np.pad(bias, (0, spare))
        return weights, len(bias)
