"""Turns the graph, or a part of it, back into a model."""

import re
from collections.abc import Sequence

import onnx
from onnx import helper, numpy_helper

from graphfix.files.model import Model, bodies, copy_without, nested_nodes, opsets_of
from graphfix.files.weights import Weight, is_large
from graphfix.ir.graph import Graph
from graphfix.ir.infer import type_proto
from graphfix.ir.node import Node
from graphfix.ir.part import Part
from graphfix.ir.tensor import OPEN, UNKNOWN_TYPE, Constant, Tensor

_NODE_METADATA_SINCE_IR = 10
# Vendors turn names into identifiers of their own, and some fail on anything but these characters.
_UNSAFE = re.compile(r"[^A-Za-z0-9_./:-]")


def export_graph(graph: Graph, opset: int, ir_version: int, part: Part | None = None) -> Model:
    """Every standard node must already be in the form that `opset` defines."""
    part = part or Part(graph.nodes, graph.inputs, graph.outputs)
    proto = copy_without(graph.shell, "graph", "opset_import")
    proto.ir_version = ir_version
    proto.graph.CopyFrom(copy_without(graph.shell.graph, "input", "output", "quantization_annotation"))
    proto.graph.name = proto.graph.name or "main"
    domains = {domain for node in part.nodes for domain in node.custom_domains}
    versions = {"": opset} | {domain: opsets_of(graph.shell)[domain] for domain in sorted(domains)}
    proto.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())

    tensors = dict.fromkeys([*part.inputs, *(t for node in part.nodes for t in node.tensors), *part.outputs])
    for tensor in tensors:
        if _UNSAFE.search(tensor.name) and not tensor.is_port and not (tensor.producer and tensor.producer.domain):
            tensor.name = graph.fresh_name(_UNSAFE.sub("_", tensor.name))
    node_names: set[str] = set()
    for node in part.nodes:
        node.name = _UNSAFE.sub("_", node.name)
        while node.name in node_names:
            node.name += f"_{len(node_names)}"
        node_names.add(node.name)
        proto.graph.node.append(_node(node, ir_version))

    weights: dict[str, Weight] = {}
    ports = {*part.inputs, *part.outputs}
    for tensor in tensors:
        if isinstance(tensor, Constant) and is_large(tensor.dtype, tensor.shape):
            weights[tensor.name] = tensor.weight
        elif isinstance(tensor, Constant):
            proto.graph.initializer.append(numpy_helper.from_array(tensor.values, tensor.name))
        elif tensor.ranked and tensor not in ports:
            proto.graph.value_info.add(name=tensor.name, type=type_proto(tensor))
    proto.graph.input.extend(_port(x, graph.shell.graph.input) for x in part.inputs)
    proto.graph.output.extend(_port(y, graph.shell.graph.output) for y in part.outputs)
    return Model(proto, weights)


def _node(node: Node, ir_version: int) -> onnx.NodeProto:
    entry = node.proto([x.name for x in node.operands], [y.name for y in node.outputs])
    entry.name = node.name
    while entry.input and not entry.input[-1]:  # means the same, and some importers stumble over it
        del entry.input[-1]
    if node.captured:
        _rename_inside(entry, {inner: x.name for inner, x in node.scope.items()})
    if node.source and node.source.doc_string:
        entry.doc_string = node.source.doc_string
    if node.source and ir_version >= _NODE_METADATA_SINCE_IR:
        entry.metadata_props.extend(node.source.metadata_props)
    return entry


def _rename_inside(entry: onnx.NodeProto, renamed: dict[str, str]) -> None:
    for node in nested_nodes([entry]):
        if node is not entry:
            node.input[:] = [renamed.get(name, name) for name in node.input]
        for port in (port for body in bodies(node) for port in body.output):
            port.name = renamed.get(port.name, port.name)


def _port(tensor: Tensor, declared: Sequence[onnx.ValueInfoProto]) -> onnx.ValueInfoProto:
    """The port as the user declared it, with what is now known of its type and shape."""
    port = copy_without(next((p for p in declared if p.name == tensor.name), onnx.ValueInfoProto(name=tensor.name)))
    if tensor.dtype == UNKNOWN_TYPE:
        if tensor.container and not port.HasField("type"):
            port.type.CopyFrom(tensor.container)
        return port
    kind, inferred = port.type.tensor_type, type_proto(tensor).tensor_type
    kind.elem_type = inferred.elem_type
    if tensor.ranked and (len(kind.shape.dim) != tensor.rank or not tensor.rank):
        kind.shape.CopyFrom(inferred.shape)
    for dim, size in zip(kind.shape.dim, tensor.shape, strict=False):
        if size != OPEN:
            dim.dim_value = size
        elif dim.HasField("dim_value"):  # a size seen while tracing, which other data need not give
            dim.ClearField("dim_value")
    return port
