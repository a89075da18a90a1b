"""Takes the reading of raw frames off a model again, for a vendor whose runtime does that itself."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from graphfix.files.inputs import declared_shape
from graphfix.files.load import array_of
from graphfix.files.model import Model, copy_without, nested_nodes
from graphfix.files.weights import Array

_CHANNELS_FIRST = [0, 3, 1, 2]


class Planes(NamedTuple):
    """A model that takes `(pixel - mean) / std` as float32, where the result takes frames."""

    model: Model
    channels_first: bool
    """Whether it takes N×C×H×W. Else it takes the frames' own layout."""
    mean: Array
    std: Array


def as_planes(model: Model, name: str, take_mean: bool) -> Planes | None:
    """Drops the input's Cast and Transpose, and with `take_mean`, a convolution that only shifts and scales channels.

    None if this input is not one of raw frames.
    """
    skeleton = copy_without(model.skeleton)
    graph = skeleton.graph
    port = next((port for port in graph.input if port.name == name), None)
    if port is None or port.type.tensor_type.elem_type != onnx.TensorProto.UINT8:
        return None
    shape, constants = declared_shape(port) or [], {tensor.name: tensor for tensor in graph.initializer}
    cast = _only_reader(graph, name)
    if len(shape) != len(_CHANNELS_FIRST) or cast is None or not _keeps_values(cast, constants):
        return None
    _drop(graph, cast)

    planes, channels = [shape[axis] for axis in _CHANNELS_FIRST], shape[-1] or 0
    mean, std = np.zeros(channels), np.ones(channels)
    move = _only_reader(graph, name)
    channels_first = move is not None and _gives(move, planes, constants)
    if move and channels_first:
        _drop(graph, move)
        conv = _only_reader(graph, name)
        if take_mean and conv and (normalization := _normalization(conv, constants, channels)):
            mean, std = normalization
            _drop(graph, conv)
    port.CopyFrom(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, planes if channels_first else shape))
    return Planes(Model(skeleton, model.weights, model.files), channels_first, mean, std)


def _only_reader(graph: onnx.GraphProto, name: str) -> onnx.NodeProto | None:
    """Unless it is in a body, or gives an output of the model."""
    readers = [node for node in nested_nodes(graph.node) if name in node.input]
    if len(readers) != 1 or readers[0] not in graph.node:
        return None
    return None if any(port.name in readers[0].output for port in graph.output) else readers[0]


def _drop(graph: onnx.GraphProto, first: onnx.NodeProto) -> None:
    """Those that read the node then read its input. The constants that only it read go too."""
    (x, *constants), y = first.input, first.output[0]
    graph.node.remove(first)
    for node in nested_nodes(graph.node):
        node.input[:] = [x if name == y else name for name in node.input]
    unread = set(constants).difference(*(node.input for node in nested_nodes(graph.node)))
    for entries in (graph.initializer, graph.value_info):
        for index in reversed(range(len(entries))):
            if entries[index].name in (*unread, y):
                del entries[index]


def _keeps_values(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type == "Cast":
        return _attribute(node, "to") == onnx.TensorProto.FLOAT
    return node.op_type == "DequantizeLinear" and all(
        name in constants and (array_of(constants[name]) == neutral).all()
        for name, neutral in zip(node.input[1:], (1, 0), strict=False)
    )


def _gives(node: onnx.NodeProto, planes: list[int | None], constants: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type == "Reshape" and planes[1] == 1:  # a grey frame needs no Transpose
        return node.input[1] in constants and array_of(constants[node.input[1]]).tolist() == planes
    return node.op_type == "Transpose" and _attribute(node, "perm") == _CHANNELS_FIRST


def _normalization(
    conv: onnx.NodeProto, constants: dict[str, onnx.TensorProto], channels: int
) -> tuple[Array, Array] | None:
    if conv.op_type != "Conv" or not all(name in constants for name in conv.input[1:]) or len(conv.input) < 3:
        return None
    if _attribute(conv, "strides") not in (None, [1, 1]) or _attribute(conv, "pads") not in (None, [0, 0, 0, 0]):
        return None
    weights, bias = (array_of(constants[name]).astype(np.float64) for name in conv.input[1:])
    if weights.shape != (channels, channels, 1, 1):
        return None
    scale = np.diag(weights[..., 0, 0])
    if not (scale > 0).all() or np.count_nonzero(weights) > channels:
        return None
    return -bias / scale, 1 / scale


def _attribute(node: onnx.NodeProto, name: str) -> object:
    return next((helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name), None)
