"""Builds the graph of a model. graphsurgeon's own importer drops metadata and misreads some tensors."""

from collections.abc import Iterator, Mapping, Sequence

import onnx

from graphfix.errors import InputError
from graphfix.files.inputs import input_dtypes
from graphfix.files.load import array_of, literal
from graphfix.files.model import Model, bodies, copy_without, nested_nodes, opsets_of, standard
from graphfix.ir.graph import Graph
from graphfix.ir.infer import read_type, refuse_if_huge
from graphfix.ir.loops import refuse_endless_loops
from graphfix.ir.node import Node
from graphfix.ir.schemas import plain_value
from graphfix.ir.tensor import Constant, Tensor, Variable, absent


def import_chain(models: Sequence[Model], shapes: Mapping[str, tuple[int, ...]]) -> Graph:
    """The parts of a split model, as one graph."""
    whole = import_graph(models[0], shapes)
    for model in models[1:]:
        part = import_graph(model, shapes, {tensor.name: tensor for tensor in (*whole.inputs, *whole.outputs)})
        whole.nodes += part.nodes
        whole.inputs += part.inputs
        whole.outputs += part.outputs
    return whole


def import_graph(model: Model, shapes: Mapping[str, tuple[int, ...]], earlier: Mapping[str, Tensor] = {}) -> Graph:
    """Inputs that an `earlier` part has given are taken from there."""
    proto = _with_functions_inlined(model.skeleton)
    refuse_endless_loops(proto.graph)
    shell = copy_without(proto, "graph", "functions", "training_info")
    shell.graph.CopyFrom(copy_without(proto.graph, "node", "initializer", "sparse_initializer", "value_info"))
    graph = Graph(shell, _checked_names(proto, model))

    tensors: dict[str, Tensor] = {name: Constant(name, weight) for name, weight in model.weights.items()}
    tensors |= {tensor.name: Constant(tensor.name, array_of(tensor)) for tensor in proto.graph.initializer}
    for name, dtype in input_dtypes(model).items():
        if name in earlier:
            tensors[name] = earlier[name]
            continue
        port = tensors[name] = Variable(name, dtype, shapes[name])
        port.is_input = True
        refuse_if_huge(port)
        graph.inputs.append(port)

    sparse = proto.graph.sparse_initializer
    entries = [onnx.helper.make_node("Constant", [], [s.values.name], sparse_value=s) for s in sparse]
    computing = [entry for entry in (*entries, *proto.graph.node) if _define_outputs(entry, tensors)]
    opsets = opsets_of(proto)
    graph.nodes = [_node(entry, tensors, opsets) for entry in computing]
    graph.outputs = [_defined(port.name, tensors, "The graph's output list") for port in proto.graph.output]
    for y in graph.outputs:
        y.is_output = True
    graph.sort()
    graph.nodes = [node for node in graph.nodes if not earlier or node.stale]  # less the earlier parts' own

    # ONNX cannot infer through a custom operator, so there the file's word is taken, at least for the type.
    resized = any(
        read_type(port.type).shape != shapes.get(port.name) for port in model.inputs if port.name not in earlier
    )
    for info in (*proto.graph.value_info, *proto.graph.output):
        y = tensors.get(info.name, absent())
        if isinstance(y, Variable) and y.producer and y.producer.schema is None:
            declared = read_type(info.type)
            y.set_type(declared.dtype, None if resized else declared.shape)
    graph.infer()
    return graph


def captured_names(node: onnx.NodeProto) -> tuple[str, ...]:
    """The outer tensors that the node's bodies read."""
    names: dict[str, None] = {}
    for body in bodies(node):
        local = {"", *_defined_names(body)}
        read = [name for inner in body.node for name in (*inner.input, *captured_names(inner))]
        names |= dict.fromkeys(name for name in (*read, *(port.name for port in body.output)) if name not in local)
    return tuple(names)


def _defined_names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (port.name for port in graph.input)
    yield from (tensor.name for tensor in graph.initializer)
    yield from (name for node in graph.node for name in node.output)


def _checked_names(proto: onnx.ModelProto, model: Model) -> list[str]:
    names = [*model.weights, *_defined_names(proto.graph)]
    labels = []
    for node in nested_nodes(proto.graph.node):
        labels += [node.name, node.op_type, node.domain, *(attribute.name for attribute in node.attribute)]
        names += [name for body in bodies(node) for name in _defined_names(body)]
    # protobuf hands over bytes where text is not UTF-8.
    if not all(isinstance(text, str) for text in (*names, *labels)):
        raise InputError("The model is damaged: it holds a name that is not text. Copy or export it again.")
    return names


def _with_functions_inlined(proto: onnx.ModelProto) -> onnx.ModelProto:
    if not proto.functions:
        return proto
    from onnx import inliner

    try:
        inlined = inliner.inline_local_functions(proto)
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise InputError(f"The model's local functions cannot be inlined: {error}") from None
    if inlined.functions:
        name = inlined.functions[0].name
        raise InputError(f"Local function {name!r} has another opset than the model. Export the model again.")
    return inlined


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
    if domain not in opsets:
        raise InputError(f"Node {name!r} is from domain {domain!r}, which the model does not import.")
    captured = captured_names(entry)
    inputs = [_defined(x, tensors, f"Node {name!r}") if x else absent() for x in (*entry.input, *captured)]
    outputs = [tensors[y] if y else absent() for y in entry.output]
    attrs = {attribute.name: plain_value(attribute) for attribute in entry.attribute}
    node = Node(entry.op_type, name, attrs, inputs, outputs, opsets[domain], domain)
    node.captured, node.source = captured, entry
    return node
