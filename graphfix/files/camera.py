"""Puts the preprocessing in front of a model, so that its image input takes raw frames."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from graphfix.errors import InputError
from graphfix.files.model import Model, bodies, copy_without, nested_nodes
from graphfix.files.weights import Array
from graphfix.records.images import FRAME_LAYOUT, ImageInput


def takes_frames(model: Model, image: ImageInput) -> bool:
    port = next(port for port in model.inputs if port.name == image.name).type.tensor_type
    return port.elem_type == TensorProto.UINT8 and tuple(dim.dim_value for dim in port.shape.dim) == image.frame_shape


def with_camera_input(model: Model, image: ImageInput) -> Model:
    """These nodes only define the result. The passes fold them away, and are checked against them."""
    skeleton = copy_without(model.skeleton)
    graph = skeleton.graph
    if any(port.name == image.name for port in graph.output):
        raise InputError(f"Input {image.name!r} is also an output, so it must keep its type. Leave out --camera.")
    port = next(port for port in graph.input if port.name == image.name).type.tensor_type
    chain = _Chain(image.name, {*model.weights, *_names_in(graph)})

    chain.add("Cast", to=TensorProto.FLOAT)
    if image.layout != FRAME_LAYOUT:
        chain.add("Transpose", perm=image.axes)
    channel_axis = image.axes.index(FRAME_LAYOUT.index("C"))
    per_channel = [-1 if axis == channel_axis else 1 for axis in range(len(FRAME_LAYOUT))]
    if image.bgr:
        chain.add("Gather", np.array([2, 1, 0], np.int64), axis=channel_axis)
    if any(image.mean):
        chain.add("Sub", np.array(image.mean, np.float32).reshape(per_channel))
    if any(std != 1 for std in image.std):
        chain.add("Div", np.array(image.std, np.float32).reshape(per_channel))
    if "N" not in image.layout:
        chain.add("Reshape", np.array(image.shape, np.int64))
    if port.elem_type != TensorProto.FLOAT:
        chain.add("Cast", to=port.elem_type)

    _rename(graph, image.name, chain.end)
    for node in reversed(chain.nodes):
        graph.node.insert(0, node)
    graph.initializer.extend(chain.constants)
    _declare_frames(port, image)
    return Model(skeleton, model.weights, model.files)


class _Chain:
    """Nodes that each read the one before."""

    def __init__(self, start: str, taken: set[str]) -> None:
        self.end = start
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._taken = taken

    def add(self, op: str, constant: Array | None = None, **attributes: Any) -> None:
        name, inputs = self._fresh(f"camera/{op}"), [self.end]
        if constant is not None:
            inputs.append(self._fresh(f"{name}/constant"))
            self.constants.append(numpy_helper.from_array(constant, inputs[-1]))
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        self.end = name

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _names_in(graph: onnx.GraphProto) -> set[str]:
    """All that the nodes use, and the inputs and constants that they may not."""
    names = {name for node in nested_nodes(graph.node) for name in (node.name, *node.input, *node.output)}
    return names | {port.name for port in graph.input} | {tensor.name for tensor in graph.initializer}


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    """Has all that reads `old` read `new`, but for a body that has an input of that name itself."""
    for info in [*graph.value_info, *graph.output]:
        if info.name == old:
            info.name = new
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
        for body in bodies(node):
            if all(port.name != old for port in body.input):
                _rename(body, old, new)


def _declare_frames(port: onnx.TypeProto.Tensor, image: ImageInput) -> None:
    """Keeps the declared sizes. Where they differ from those that are fed, the shapes inside are known to be stale."""
    dims = dict(zip(image.layout, map(copy_without, port.shape.dim), strict=False))
    port.elem_type = TensorProto.UINT8
    if dims:
        dims.setdefault("N", onnx.TensorShapeProto.Dimension(dim_value=1))
        port.shape.CopyFrom(onnx.TensorShapeProto(dim=[dims[axis] for axis in FRAME_LAYOUT]))
