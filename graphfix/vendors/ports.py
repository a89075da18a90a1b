"""The ports of the NPU's part, as the vendors' tools want them and as their binaries have them."""

import re
from collections.abc import Mapping
from dataclasses import replace

import onnx

from graphfix.files.inputs import Sample, declared_shape
from graphfix.files.model import Model, copy_without, dtype_of, nested_nodes
from graphfix.ir.runtime import fitted
from graphfix.records.boards import Port

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
_PLAIN_NAME = re.compile(r"[\w/][\w./]*", re.ASCII)


def declared(port: onnx.ValueInfoProto) -> Port:
    shape = tuple(size or 0 for size in declared_shape(port) or ())
    return Port(port.name, shape, dtype_of(port.type.tensor_type.elem_type).name)


def feeds_for(model: Model, sample: Sample) -> Sample:
    """In the order, types and shapes of the model's inputs."""
    return {
        port.name: fitted(sample[port.name], dtype_of(port.type.tensor_type.elem_type), declared_shape(port))
        for port in model.inputs
    }


def with_layout(port: Port, model: Model) -> Port:
    """ONNX's convolutions are NCHW, so a port is too, unless it is transposed on the way."""
    if len(port.shape) != 4:
        return port
    last = next((node for node in model.skeleton.graph.node if port.name in node.output), None)
    interleaved = bool(_way_to_planes(model, port.name)) or (last is not None and _permutes(last, TO_NHWC))
    return replace(port, layout="NHWC" if interleaved else "NCHW")


class Planar:
    """The model with its NHWC inputs made NCHW and float, which is how both vendors' SDKs take an image.

    Their runtimes rearrange and convert a frame as they copy it in. Inside the model, that would be slow.
    """

    def __init__(self, model: Model) -> None:
        self._original = model
        self.model = replace(model, skeleton=copy_without(model.skeleton))
        self.changed: list[int] = []
        """The positions of those inputs."""
        for index, port in enumerate(self.model.inputs):
            if way := _way_to_planes(self.model, port.name):
                self._skip(port, way)
                self.changed.append(index)

    def _skip(self, port: onnx.ValueInfoProto, way: list[onnx.NodeProto]) -> None:
        graph, end, shape = self.model.skeleton.graph, way[-1].output[0], declared(port).shape
        for node in way:
            graph.node.remove(node)
        _rename(graph, {end: port.name})
        planes = [shape[axis] for axis in TO_NCHW]
        port.CopyFrom(onnx.helper.make_tensor_value_info(port.name, onnx.TensorProto.FLOAT, planes))

    def feeds(self, sample: Sample) -> Sample:
        """Frames stay uint8."""
        feeds = feeds_for(self._original, sample).items()
        return {name: x.transpose(TO_NCHW).copy() if i in self.changed else x for i, (name, x) in enumerate(feeds)}


def with_plain_names(model: Model) -> Model:
    """The SDKs take the ports' names in lists on a command line, and hand those on to a shell."""
    renamed = replace(model, skeleton=copy_without(model.skeleton))
    graph, names = renamed.skeleton.graph, {}
    taken = {*model.weights, *(name for node in nested_nodes(graph.node) for name in (*node.input, *node.output))}
    for number, port in enumerate([*renamed.inputs, *graph.output]):
        if not _PLAIN_NAME.fullmatch(port.name):
            name = f"port{number}"
            while name in taken:
                name += "_"
            names[port.name] = name
    _rename(graph, names)
    return renamed


def _way_to_planes(model: Model, name: str) -> list[onnx.NodeProto]:
    """The Transpose to NCHW that alone reads this tensor, perhaps after a Cast to float."""
    graph = model.skeleton.graph
    readers = [node for node in nested_nodes(graph.node) if name in node.input]
    if len(readers) != 1 or any(port.name in (name, *readers[0].output) for port in graph.output):
        return []
    (node,) = readers
    if node.op_type == "Cast" and any(a.name == "to" and a.i == onnx.TensorProto.FLOAT for a in node.attribute):
        rest = _way_to_planes(model, node.output[0])
        return [node, *rest] if rest else []
    return [node] if _permutes(node, TO_NCHW) else []


def _permutes(node: onnx.NodeProto, order: list[int]) -> bool:
    return node.op_type == "Transpose" and any(list(attribute.ints) == order for attribute in node.attribute)


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    del graph.value_info[:]
    for port in (*graph.input, *graph.output):
        port.name = names.get(port.name, port.name)
    for node in nested_nodes(graph.node):
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
