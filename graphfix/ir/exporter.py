"""Turns the graph, or a part of it, back into a model."""

import re
from collections.abc import Sequence

import onnx
from onnx import helper, numpy_helper

from graphfix.files.model import Model, bodies, copy_without, nested_nodes, opsets_of, standard
from graphfix.files.weights import Weight, is_large
from graphfix.ir.graph import Graph
from graphfix.ir.node import Body, Node
from graphfix.ir.part import Part
from graphfix.ir.reader import free_names
from graphfix.ir.tensor import OPEN, UNKNOWN_TYPE, Constant, Tensor
from graphfix.ir.types import type_proto

_NODE_METADATA_SINCE_IR = 10
_UNLISTED_WEIGHTS_SINCE_IR = 4
# Vendors turn names into identifiers of their own, and some fail on anything but these characters.
_UNSAFE = re.compile(r"[^A-Za-z0-9_./:-]")


def export_graph(graph: Graph, opset: int, ir_version: int, part: Part | None = None) -> Model:
    """Every standard node, in bodies too, must already be in the form that `opset` defines."""
    part = part or Part(graph.nodes, graph.inputs, graph.outputs)
    proto = copy_without(graph.shell, "graph", "opset_import")
    proto.ir_version = max(ir_version, _UNLISTED_WEIGHTS_SINCE_IR)
    for tensor in part.tensors:
        is_custom = tensor.producer and tensor.producer.domain
        if _UNSAFE.search(tensor.name) and not tensor.is_port and not is_custom:
            tensor.name = graph.fresh_name(_UNSAFE.sub("_", tensor.name))

    writer = _Writer(graph, proto.ir_version, {tensor.name for tensor in part.tensors})
    declared = graph.shell.graph
    proto.graph.CopyFrom(copy_without(declared, "input", "output", "quantization_annotation"))
    proto.graph.name = proto.graph.name or "main"
    proto.graph.input.extend(_port(x, _named(x.name, declared.input)) for x in part.inputs)
    proto.graph.output.extend(_port(y, _named(y.name, declared.output)) for y in part.outputs)
    writer.fill(proto.graph, part, part.tensors)

    domains = {standard(node.domain) for node in nested_nodes(proto.graph.node)} - {""}
    versions = {"": opset} | {domain: opsets_of(graph.shell)[domain] for domain in sorted(domains)}
    proto.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())
    return Model(proto, writer.weights)


class _Writer:
    """Writes the graphs of one model. No name occurs twice in them, since many importers keep one table for all."""

    def __init__(self, graph: Graph, ir_version: int, tensor_names: set[str]) -> None:
        self.weights: dict[str, Weight] = {}
        self._graph, self._ir_version = graph, ir_version
        self._tensor_names = tensor_names
        self._node_names: set[str] = set()

    def fill(self, proto: onnx.GraphProto, part: Part, tensors: Sequence[Tensor]) -> None:
        """Adds the nodes, and the values or types of `tensors`, to a graph that has its ports."""
        proto.node.extend(self._node(node) for node in part.nodes)
        # A rewritten body may no longer read a constant that it captured.
        needed = set(free_names(proto))
        ports = {port.name for port in (*proto.input, *proto.output)}
        for tensor in tensors:
            if not isinstance(tensor, Constant):
                if tensor.ranked and tensor.name not in ports:
                    proto.value_info.add(name=tensor.name, type=type_proto(tensor))
            elif tensor.name in needed and is_large(tensor.dtype, tensor.shape):
                self.weights[tensor.name] = tensor.weight
            elif tensor.name in needed:
                proto.initializer.append(numpy_helper.from_array(tensor.values, tensor.name))

    def _node(self, node: Node) -> onnx.NodeProto:
        node.name = _UNSAFE.sub("_", node.name)
        while node.name in self._node_names:
            node.name += f"_{len(self._node_names)}"
        self._node_names.add(node.name)
        entry = node.proto([x.name for x in node.operands], [y.name for y in node.outputs])
        entry.name = node.name
        fewest = node.schema.definition.min_input if node.schema else 0
        while len(entry.input) > fewest and not entry.input[-1]:  # means the same, and some importers stumble over it
            del entry.input[-1]
        for body in node.bodies:
            attribute = next(attribute for attribute in entry.attribute if attribute.name == body.name)
            attribute.g.CopyFrom(self._body(node, body))
        if node.captured and not node.bodies:  # a custom operator's bodies are carried as they are
            _rename_inside(entry, {inner: x.name for inner, x in node.scope.items()})
        if node.source and node.source.doc_string:
            entry.doc_string = node.source.doc_string
        if node.source and self._ir_version >= _NODE_METADATA_SINCE_IR:
            entry.metadata_props.extend(node.source.metadata_props)
        return entry

    def _body(self, node: Node, body: Body) -> onnx.GraphProto:
        scope, part = node.scope, Part(body.nodes, body.inputs, body.outputs)
        for name, stand_in in body.captured.items():
            stand_in.name = scope[name].name
        captured = set(body.captured.values())
        own = [tensor for tensor in part.tensors if tensor not in captured]
        for tensor in own:
            if tensor.name in self._tensor_names or _UNSAFE.search(tensor.name):
                tensor.name = self._graph.fresh_name(_UNSAFE.sub("_", tensor.name))
            self._tensor_names.add(tensor.name)

        proto = copy_without(body.shell, "input", "output", "quantization_annotation")
        proto.name = proto.name or body.name
        proto.input.extend(map(_port, body.inputs, body.shell.input))
        proto.output.extend(map(_port, body.outputs, body.shell.output))
        self.fill(proto, part, own)
        # onnxruntime wants each output of a body to be a node's, and no other output's.
        for index, (y, port) in enumerate(zip(body.outputs, proto.output, strict=True)):
            if not y.producer or y in body.outputs[:index]:
                port.name = self._graph.fresh_name(f"{y.name}/Identity")
                proto.node.add(op_type="Identity", name=port.name, input=[y.name], output=[port.name])
        return proto


def _rename_inside(entry: onnx.NodeProto, renamed: dict[str, str]) -> None:
    for node in nested_nodes([entry]):
        if node is not entry:
            node.input[:] = [renamed.get(name, name) for name in node.input]
        for port in (port for body in bodies(node) for port in body.output):
            port.name = renamed.get(port.name, port.name)


def _named(name: str, ports: Sequence[onnx.ValueInfoProto]) -> onnx.ValueInfoProto:
    return next((port for port in ports if port.name == name), onnx.ValueInfoProto())


def _port(tensor: Tensor, declared: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """The port as the user declared it, with what is now known of its type and shape."""
    port = copy_without(declared)
    port.name = tensor.name
    if tensor.container:
        port.type.CopyFrom(tensor.container)
    if tensor.dtype == UNKNOWN_TYPE:
        return port
    kind, inferred = port.type.tensor_type, type_proto(tensor).tensor_type
    kind.elem_type = inferred.elem_type
    if not tensor.ranked:
        kind.ClearField("shape")
    elif len(kind.shape.dim) != tensor.rank or not tensor.rank:
        kind.shape.CopyFrom(inferred.shape)
    for dim, size in zip(kind.shape.dim, tensor.shape, strict=True):
        if size != OPEN:
            dim.dim_value = size
        elif dim.HasField("dim_value"):  # a size seen while tracing, which other data need not give
            dim.ClearField("dim_value")
    return port
