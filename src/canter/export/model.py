"""Writing a policy as an ONNX model."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canter.envs.registry import needs_extra
from canter.errors import ConfigError
from canter.networks.network import ENCODERS
from canter.policy import Policy, with_observed_mask
from canter.spaces import Layout, describe
from canter.storage.atomic import write_atomically

BUILT_IN_ONLY = "only canter's built-in networks can be exported, and not your own modules."


class Export(NamedTuple):
    inputs: list[str]
    """The name, dtype and shape of each, as are the outputs."""
    outputs: list[str]
    difference: float
    """The largest between ONNX Runtime's results and the policy's."""


def export_onnx(policy: Policy, path: str | os.PathLike[str]) -> Export:
    """Write the deterministic policy, from batches of raw observations to the env's actions.

    The file is written only if ONNX Runtime agrees with `policy` on 1,000 observations.
    """
    if not isinstance(policy, Policy):
        raise ConfigError(f"export_onnx takes a policy, such as agent.policy, not {policy!r}.")
    architecture = policy.actor.architecture
    if architecture.network is not None or architecture.encoder not in ENCODERS:
        raise ConfigError(BUILT_IN_ONLY)
    with needs_extra("Export", "onnx"):
        from canter.export.agreement import largest_difference

        model = _trace(policy)
    difference = largest_difference(policy, data := model.SerializeToString())
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_atomically(Path(path), data)
    return Export([*map(_text, model.graph.input)], [*map(_text, model.graph.output)], difference)


def _text(end: Any) -> str:
    from onnx.helper import tensor_dtype_to_np_dtype

    tensor = end.type.tensor_type
    shape = ", ".join(str(axis.dim_param or axis.dim_value) for axis in tensor.shape.dim)
    return f"{end.name}: {tensor_dtype_to_np_dtype(tensor.elem_type)} ({shape})"


def _trace(policy: Policy) -> Any:
    import onnx

    from canter.export.graph import Graph

    actor, graph = policy.actor, Graph()
    observations, actions, lstm = (
        actor.preprocessor.layout,
        actor.decoder.layout,
        actor.network.lstm,
    )
    names = _names(observations, "observation")
    inputs = [*map(graph.input, names, observations.shapes, observations.dtypes)]
    if policy.masked and not policy.observes_its_mask:
        inputs.append(graph.input("action_mask", (sum(actor.decoder.choices),), np.int8))
    memory = graph.input("memory", (2 * lstm.size,), np.float32) if lstm else None
    leaves, memory = policy.act(with_observed_mask(actor, tuple(inputs)), memory)
    typed = [leaf.astype(dtype) for leaf, dtype in zip(leaves, actions.dtypes, strict=True)]
    outputs = dict(zip(_names(actions, "action"), typed, strict=True))
    model = graph.model(outputs | ({"next_memory": memory} if memory is not None else {}))
    spaces = {"observation_space": observations.space, "action_space": actions.space}
    onnx.helper.set_model_props(model, {k: json.dumps(describe(x)) for k, x in spaces.items()})
    onnx.checker.check_model(model, full_check=True)
    return model


def _names(layout: Layout, noun: str) -> list[str]:
    names = [".".join(map(str, (noun, *path))) for path in layout.paths]
    if len(set(names)) < len(names):
        raise ConfigError(f"two parts of the {noun} would have the same name, among {names}.")
    return names
