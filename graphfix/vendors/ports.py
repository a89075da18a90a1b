"""The ports of the NPU's part, as the vendors' tools want them and as their binaries have them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx

from graphfix.files.inputs import Sample, declared_shape
from graphfix.files.model import Model, copy_without, dtype_of, nested_nodes
from graphfix.files.planes import as_planes
from graphfix.ir.runtime import fitted
from graphfix.records.boards import Port
from graphfix.vendors.toolchains import Board

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
_PLAIN_NAME = re.compile(r"[\w/][\w./]*", re.ASCII)


class Normalization(NamedTuple):
    """For each channel of an NCHW input, which the model takes as (pixel - mean) / std."""

    mean: list[float]
    std: list[float]

    def applied(self, sample: Sample) -> Sample:
        mean, std = (np.reshape(numbers, (-1, 1, 1)) for numbers in self)
        return {name: (pixels - mean) / std for name, pixels in sample.items()}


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
    """ONNX's convolutions are NCHW, so a port is too, unless it holds frames or is transposed on the way."""
    if len(port.shape) != len(TO_NHWC):
        return port
    nodes = model.skeleton.graph.node
    transposed = any(
        _permutes(node, TO_NCHW) if port.name in node.input else _permutes(node, TO_NHWC)
        for node in nodes
        if port.name in (*node.input, *node.output)
    )
    return replace(port, layout="NHWC" if transposed or as_planes(model, port.name, False) else "NCHW")


class Planar:
    """The NPU's part as the vendors' SDKs take it: with float planes in place of raw frames.

    Their runtimes convert a frame as they copy it in. Inside the model, that would be slow.
    """

    def __init__(self, model: Model, board: Board | None) -> None:
        self._original = self.model = model
        self.transposed: list[int] = []
        """The positions of the inputs that are now NCHW."""
        self.normalization: Normalization | None = None
        """What the runtime is to do to the only input."""
        if board is None:
            return
        for index, port in enumerate(model.inputs):
            planes = as_planes(self.model, port.name, take_mean=board.normalizes and len(model.inputs) == 1)
            if planes is None:
                continue
            self.model = planes.model
            if planes.channels_first:
                self.transposed.append(index)
            if planes.mean.any() or (planes.std != 1).any():
                self.normalization = Normalization(planes.mean.tolist(), planes.std.tolist())

    def feeds(self, sample: Sample) -> Sample:
        """Frames stay raw, and uint8."""
        feeds = feeds_for(self._original, sample).items()
        return {name: x.transpose(TO_NCHW).copy() if i in self.transposed else x for i, (name, x) in enumerate(feeds)}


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


def _permutes(node: onnx.NodeProto, order: list[int]) -> bool:
    return node.op_type == "Transpose" and any(list(attribute.ints) == order for attribute in node.attribute)


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    del graph.value_info[:]
    for port in (*graph.input, *graph.output):
        port.name = names.get(port.name, port.name)
    for node in nested_nodes(graph.node):
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
