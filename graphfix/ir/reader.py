"""Turns ONNX's nodes into ours, for a model's graph and for a body alike."""

from collections.abc import Iterator, Mapping

import onnx

from graphfix.errors import InputError
from graphfix.files.load import array_of, literal
from graphfix.files.model import bodies, standard
from graphfix.ir.node import Node
from graphfix.ir.schemas import plain_value
from graphfix.ir.tensor import Constant, Tensor, Variable, absent


def read_nodes(
    proto: onnx.GraphProto, tensors: dict[str, Tensor], opsets: Mapping[str, int]
) -> tuple[list[Node], list[Tensor]]:
    """The graph's nodes and outputs. `tensors` holds its inputs, and gets all that the graph defines."""
    tensors |= {tensor.name: Constant(tensor.name, array_of(tensor)) for tensor in proto.initializer}
    computing = [entry for entry in proto.node if _define_outputs(entry, tensors)]
    nodes = [_node(entry, tensors, opsets) for entry in computing]
    outputs = [_defined(port.name, tensors, "The graph's output list") for port in proto.output]
    for y in outputs:
        y.is_output = True
    return nodes, outputs


def captured_names(node: onnx.NodeProto) -> tuple[str, ...]:
    """The outer tensors that the node's bodies read."""
    return tuple(dict.fromkeys(name for body in bodies(node) for name in free_names(body)))


def free_names(graph: onnx.GraphProto) -> list[str]:
    """What the graph reads, at any depth, and does not define."""
    local = {"", *defined_names(graph)}
    read = [name for node in graph.node for name in (*node.input, *captured_names(node))]
    read += [port.name for port in graph.output]
    return [name for name in dict.fromkeys(read) if name not in local]


def defined_names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (port.name for port in graph.input)
    yield from (tensor.name for tensor in graph.initializer)
    yield from (name for node in graph.node for name in node.output)


def _define_outputs(entry: onnx.NodeProto, tensors: dict[str, Tensor]) -> bool:
    """Returns whether the node has anything left to compute."""
    values = literal(entry)
    for name in filter(None, entry.output):
        if name in tensors:
            raise InputError(f"Tensor {name!r} is defined twice. Export the model again.")
        tensors[name] = Variable(name) if values is None else Constant(name, values)
    return values is None and any(entry.output)


def _defined(name: str, tensors: Mapping[str, Tensor], reader: str) -> Tensor:
    if name not in tensors:
        raise InputError(f"{reader} reads {name!r}, which nothing defines. Export the model again.")
    return tensors[name]


def _node(entry: onnx.NodeProto, tensors: Mapping[str, Tensor], opsets: Mapping[str, int]) -> Node:
    name, domain = entry.name or next(filter(None, entry.output)), standard(entry.domain)
    captured = captured_names(entry)
    inputs = [_defined(x, tensors, f"Node {name!r}") if x else absent() for x in (*entry.input, *captured)]
    outputs = [tensors[y] if y else absent() for y in entry.output]
    attrs = {attribute.name: plain_value(attribute) for attribute in entry.attribute}
    node = Node(entry.op_type, name, attrs, inputs, outputs, opsets[domain], domain)
    node.captured, node.source = captured, entry
    return node
