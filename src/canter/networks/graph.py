"""A network of nodes that are wired in any way without a cycle, such as evolution finds."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from msgspec import Meta

from canter.arrays import Array, clip
from canter.networks.layers import affine_shapes, product
from canter.networks.mlp import ACTIVATIONS
from canter.networks.weights import Shapes, Weights

Function: TypeAlias = Literal[
    "tanh", "relu", "elu", "sigmoid", "identity", "clamped", "abs", "sin", "gauss"
]
_FUNCTIONS: dict[str, Callable[[Any, Array], Array]] = ACTIVATIONS | {
    "sigmoid": lambda xp, x: 0.5 + 0.5 * xp.tanh(0.5 * x),
    "identity": lambda xp, x: x,
    "clamped": lambda xp, x: clip(x, -1.0, 1.0),
    "abs": lambda xp, x: xp.maximum(x, -x),
    "sin": lambda xp, x: xp.sin(x),
    "gauss": lambda xp, x: xp.exp(-x * x),
}


class GraphForm(NamedTuple):
    nodes: int
    depth: Annotated[int, Meta(ge=1, le=10_000)]
    """The most nodes on a path."""
    functions: tuple[Function, ...]


@dataclasses.dataclass(frozen=True)
class Graph:
    """All nodes are updated at once, `depth` times. The first are the outputs.

    For each function, a mask says which nodes have it. A node that has none stays at 0.
    """

    name: str
    inputs: int
    size: int
    form: GraphForm

    @property
    def shapes(self) -> Shapes:
        nodes = self.form.nodes
        masks = {f"{self.name}.{function}": (nodes,) for function in self.form.functions}
        links = {f"{self.name}.links": (nodes, nodes)}
        return affine_shapes(self.name, (self.inputs, nodes)) | links | masks

    def __call__(self, weights: Weights, x: Array) -> Array:
        xp, name = x.__array_namespace__(), self.name
        total = drive = product(x, weights[f"{name}.weight"]) + weights[f"{name}.bias"]
        for left in reversed(range(self.form.depth)):
            each = [_FUNCTIONS[f](xp, total) * weights[f"{name}.{f}"] for f in self.form.functions]
            nodes = sum(each[1:], each[0])
            if left:
                total = drive + product(nodes, weights[f"{name}.links"])
        return nodes[:, : self.size]
