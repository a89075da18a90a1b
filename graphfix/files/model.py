"""A model as a light skeleton, with its large weights beside it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import helper, numpy_helper

from graphfix.files.weights import Weight, values_of

AnyMessage = TypeVar("AnyMessage", bound=Message)


@dataclass(frozen=True)
class Model:
    skeleton: onnx.ModelProto
    weights: dict[str, Weight]
    files: list[Path] = field(default_factory=list)
    """Those that no output may replace: what it was read from, and the other files of its run."""

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        """What a caller feeds. Old exporters list the weights as inputs too."""
        graph = self.skeleton.graph
        constants = {tensor.name for tensor in graph.initializer} | self.weights.keys()
        return [port for port in graph.input if port.name not in constants]

    @property
    def opset(self) -> int:
        return opsets_of(self.skeleton).get("", 0)

    def whole(self) -> onnx.ModelProto:
        proto = copy_without(self.skeleton)
        for name, weight in self.weights.items():
            proto.graph.initializer.add().CopyFrom(numpy_helper.from_array(values_of(weight), name))
        return proto


def standard(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(model: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {standard(entry.domain): entry.version for entry in model.opset_import}


def dtype_of(element_type: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))


def element_type_of(dtype: np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def copy_without(message: AnyMessage, *left_out: str) -> AnyMessage:
    """A copy that never touches the fields left out, however large they are."""
    return type(message)(**{key.name: value for key, value in message.ListFields() if key.name not in left_out})


def bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those inside their bodies."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from nested_nodes(body.node)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those of the graph and of its local functions, at any depth."""
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        yield from nested_nodes(nodes)
