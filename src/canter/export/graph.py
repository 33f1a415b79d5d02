"""Arrays that write what is done to them into an ONNX graph.

Networks are written against the array API, so the code that acts is also the code that is exported.
Each array carries a NumPy example with a batch of one, which gives the shape and dtype of results.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 18


class Graph:
    """It is also the namespace of its arrays."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[Traced] = []

    def input(self, name: str, shape: tuple[int, ...], dtype: Any) -> "Traced":
        self._inputs.append(Traced(self, name, np.zeros((1, *shape), dtype)))
        return self._inputs[-1]

    def model(self, outputs: dict[str, "Traced"]) -> onnx.ModelProto:
        """Without the nodes and constants that no output needs."""
        named = [self.node("Identity", [x], x.example, name) for name, x in outputs.items()]
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [constant for constant in self._constants if constant.name in needed]
        ends = [[x.declaration() for x in each] for each in (self._inputs, named)]
        graph = helper.make_graph(nodes[::-1], "policy", ends[0], ends[1], constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="canter")

    def node(
        self, op: str, inputs: Sequence[Any], example: Any, name: str = "", **attributes: Any
    ) -> "Traced":
        name = name or f"{op}_{len(self._nodes)}"
        names = [x.name if isinstance(x, Traced) else self._constant(x) for x in inputs]
        self._nodes.append(helper.make_node(op, names, [name], **attributes))
        return Traced(self, name, example)

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, order="C"), name))
        return name

    def elementwise(self, op: str, function: Callable[..., Any], *operands: Any) -> "Traced":
        with np.errstate(all="ignore"):
            return self.node(op, _promoted(operands), function(*map(_example, operands)))

    tanh = functools.partialmethod(elementwise, "Tanh", np.tanh)
    sqrt = functools.partialmethod(elementwise, "Sqrt", np.sqrt)
    exp = functools.partialmethod(elementwise, "Exp", np.exp)
    log = functools.partialmethod(elementwise, "Log", np.log)
    sin = functools.partialmethod(elementwise, "Sin", np.sin)
    minimum = functools.partialmethod(elementwise, "Min", np.minimum)

    def maximum(self, x: "Traced", other: Any) -> "Traced":
        if type(other) is int and other == 0:
            return self.node("Relu", [x], x.example)
        return self.elementwise("Max", np.maximum, x, other)

    def expm1(self, x: "Traced") -> "Traced":
        return self.exp(x) - 1

    def where(self, condition: "Traced", *options: Any) -> "Traced":
        example = np.where(condition.example, *map(_example, options))
        return self.node("Where", [condition, *_promoted(options)], example)

    def concat(self, parts: Sequence["Traced"], axis: int) -> "Traced":
        if len(parts) == 1:
            return parts[0]
        example = np.concatenate([part.example for part in parts], axis)
        return self.node("Concat", parts, example, axis=axis)

    def ones(self, shape: tuple[int, ...], dtype: Any) -> "Traced":
        """The first axis is the batch."""
        batch = self.node("Shape", self._inputs[:1], None, end=1)
        full = self.node("Concat", [batch, np.array(shape[1:], np.int64)], None, axis=0)
        return self.node("Expand", [np.ones((), dtype), full], np.ones(shape, dtype))


def _operator(op: str, function: Callable[..., Any]) -> tuple[Any, Any]:
    """A method, and its reflection."""
    return (
        lambda x, other: x.graph.elementwise(op, function, x, other),
        lambda x, other: x.graph.elementwise(op, function, other, x),
    )


class Traced:
    __array_ufunc__ = None  # So that `array * traced` comes here.

    def __init__(self, graph: Graph, name: str, example: Any) -> None:
        self.graph, self.name, self.example = graph, name, np.asarray(example)
        self.shape, self.dtype, self.ndim = self.example.shape, self.example.dtype, np.ndim(example)

    def declaration(self) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, ["batch", *self.shape[1:]])

    def __array_namespace__(self) -> Graph:
        return self.graph

    def __len__(self) -> int:
        return 1

    __add__, __radd__ = _operator("Add", np.add)
    __sub__, __rsub__ = _operator("Sub", np.subtract)
    __mul__, __rmul__ = _operator("Mul", np.multiply)
    __truediv__, __rtruediv__ = _operator("Div", np.divide)
    __gt__ = _operator("Greater", np.greater)[0]
    __eq__ = _operator("Equal", np.equal)[0]
    __matmul__ = dot = _operator("MatMul", np.matmul)[0]

    def __neg__(self) -> "Traced":
        return self._apply("Neg", self.example)

    def __ne__(self, other: object) -> Any:
        equal: Any = self == other
        return equal._apply("Not", equal.example)

    def _apply(self, op: str, example: Any, *integers: Any, **attributes: Any) -> "Traced":
        inputs = [self, *(np.array(value, np.int64) for value in integers)]
        return self.graph.node(op, inputs, example, **attributes)

    def astype(self, dtype: Any) -> "Traced":
        if self.dtype == dtype:
            return self
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self._apply("Cast", np.zeros(self.shape, dtype), to=kind)

    def round(self) -> "Traced":
        return self._apply("Round", self.example)

    def reshape(self, *shape: Any) -> "Traced":
        """The first axis stays the batch."""
        example = self.example.reshape(*shape)
        if example.shape == self.shape:
            return self
        return self._apply("Reshape", example, [-1, *example.shape[1:]])

    def transpose(self, *axes: int) -> "Traced":
        return self._apply("Transpose", self.example.transpose(axes), perm=axes)

    def mean(self, axis: int, keepdims: bool = False) -> "Traced":
        example = self.example.sum(axis, keepdims=keepdims)
        return self._apply("ReduceMean", example, [axis], keepdims=int(keepdims))

    def argmax(self, axis: int) -> "Traced":
        return self._apply("ArgMax", self.example.argmax(axis), axis=axis, keepdims=0)

    def convolve(self, kernel: np.ndarray, stride: int) -> "Traced":
        """As in `networks.convolution`, with the channels last."""
        sides = [(self.shape[1 + axis] - kernel.shape[axis]) // stride + 1 for axis in (0, 1)]
        inputs = self.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1)
        example = np.zeros((1, kernel.shape[3], *sides), np.float32)
        return self.graph.node("Conv", inputs, example, strides=[stride] * 2).transpose(0, 2, 3, 1)

    def __getitem__(self, key: tuple[Any, ...]) -> "Traced":
        """One axis at a time. The batch is never cut."""
        if key[0] is Ellipsis:
            key = (*[slice(None)] * (self.ndim - len(key) + 1), *key[1:])
        x, axis = self, 0
        for index in key:
            example = x.example[(*[slice(None)] * axis, index)]
            if index is None:
                x = x._apply("Unsqueeze", example, [axis])
            elif not isinstance(index, slice):
                x = x._apply("Gather", example, index, axis=axis)
            elif example.shape != x.shape:
                start, stop, _ = index.indices(x.shape[axis])
                x = x._apply("Slice", example, [start], [stop], [axis])
            axis += not isinstance(index, int)
        return x


def _example(value: Any) -> Any:
    return value.example if isinstance(value, Traced) else value


def _promoted(operands: Sequence[Any]) -> list[Any]:
    """In one dtype, as NumPy would have them. Runtimes lack most kernels for narrow integers."""
    dtype = np.result_type(*map(_example, operands))
    dtype = dtype if dtype.kind == "f" else np.dtype(np.int64)
    return [x.astype(dtype) if isinstance(x, Traced) else np.asarray(x, dtype) for x in operands]
