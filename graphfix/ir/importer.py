"""Builds the graph of a model. graphsurgeon's own importer drops metadata and misreads some tensors."""

from collections.abc import Mapping, Sequence

import onnx

from graphfix.errors import InputError
from graphfix.files.inputs import input_dtypes
from graphfix.files.model import Model, bodies, copy_without, nested_nodes, opsets_of, standard
from graphfix.ir.graph import Graph
from graphfix.ir.infer import refuse_if_huge
from graphfix.ir.loops import refuse_endless_loops
from graphfix.ir.reader import defined_names, read_nodes
from graphfix.ir.runtime import differ_only_in_ones
from graphfix.ir.tensor import Constant, Tensor, Variable
from graphfix.ir.types import read_type, take_declared_types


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
    shell.graph.CopyFrom(copy_without(proto.graph, "node", "initializer", "value_info"))
    graph = Graph(shell, _checked_names(proto, model))

    shapes = {**shapes, **_with_other_ones(model, shapes)}
    tensors: dict[str, Tensor] = {name: Constant(name, weight) for name, weight in model.weights.items()}
    for name, dtype in input_dtypes(model).items():
        if name in earlier:
            tensors[name] = earlier[name]
            continue
        port = tensors[name] = Variable(name, dtype, shapes[name])
        port.is_input = True
        refuse_if_huge(port)
        graph.inputs.append(port)

    own_inputs = [port for port in model.inputs if port.name not in earlier]
    resized = any(read_type(port.type).shape != shapes.get(port.name) for port in own_inputs)
    if resized:
        proto = _with_open_sizes_in_bodies(proto)
    graph.nodes, graph.outputs = read_nodes(proto.graph, tensors, opsets_of(proto))
    graph.sort()
    if earlier:  # sorting has drawn in the earlier parts' nodes
        graph.nodes = [node for node in graph.nodes if node.stale]

    take_declared_types(proto.graph, tensors, with_shapes=not resized)
    graph.infer()
    return graph


def _with_other_ones(model: Model, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """`shapes` may be an original's, whose inputs have gained or lost axes of size 1 in this model."""
    declared = {port.name: read_type(port.type).shape for port in model.inputs if port.name in shapes}
    return {
        name: shape
        for name, shape in declared.items()
        if shape is not None and differ_only_in_ones(shape, shapes[name])
    }


def _checked_names(proto: onnx.ModelProto, model: Model) -> list[str]:
    opsets = opsets_of(proto)
    names = [*model.weights, *defined_names(proto.graph)]
    labels = []
    for node in nested_nodes(proto.graph.node):
        labels += [node.name, node.op_type, node.domain, *(attribute.name for attribute in node.attribute)]
        names += [name for body in bodies(node) for name in defined_names(body)]
        if standard(node.domain) not in opsets:
            raise InputError(f"A {node.op_type} node is from domain {node.domain!r}, which the model does not import.")
    # protobuf hands over bytes where text is not UTF-8.
    if not all(isinstance(text, str) for text in (*names, *labels)):
        raise InputError("The model is damaged: it holds a name that is not text. Copy or export it again.")
    return names


def _with_open_sizes_in_bodies(proto: onnx.ModelProto) -> onnx.ModelProto:
    """onnxruntime holds a body to the sizes that it declares, which were meant for other inputs."""
    if not any(body for node in proto.graph.node for body in bodies(node)):
        return proto
    proto = copy_without(proto)
    for body in (body for node in nested_nodes(proto.graph.node) for body in bodies(node)):
        for info in (*body.input, *body.value_info, *body.output):
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()
    return proto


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
