"""Estimates how much arithmetic each node does."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress

from graphfix.errors import Unrunnable
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.verify.activations import Activations

ShapeOf = Callable[[Tensor], tuple[int, ...]]


def workloads(nodes: Iterable[Node], sample: Activations) -> dict[Node, int]:
    """Each node's multiply-adds, or the size of its result. The sample shows the sizes that depend on the data."""

    def shape_of(x: Tensor) -> tuple[int, ...]:
        if not x.static and not x.container:
            with suppress(Unrunnable):
                return tuple(getattr(sample.of(x), "shape", ()))
        return _least_shape(x)

    return {node: _workload(node, shape_of) for node in nodes}


def _least_shape(x: Tensor) -> tuple[int, ...]:
    return tuple(map(abs, x.shape))


def multiply_adds(node: Node, shape_of: ShapeOf = _least_shape) -> int:
    """0 for a node that is no convolution, product or recurrent layer."""
    if node.invalid or node.y.constant:
        return 0

    def size(x: Tensor) -> int:
        return math.prod(shape_of(x))

    match "" if node.domain else node.op:
        case "Conv" | "ConvInteger" | "DeformConv":
            return size(node.y) * math.prod(shape_of(node.inputs[1])[1:])
        case "QLinearConv":
            return size(node.y) * math.prod(shape_of(node.inputs[3])[1:])
        case "ConvTranspose":
            return size(node.x) * math.prod(shape_of(node.inputs[1])[1:])
        case "Gemm" | "MatMul" | "MatMulInteger" | "QLinearMatMul":
            shape = shape_of(node.x)
            return size(node.y) * math.prod(shape[:1] if node.attr("transA") else shape[-1:])
        case "GRU" | "LSTM" | "RNN":
            return math.prod(shape_of(node.x)[:2]) * (size(node.inputs[1]) + size(node.inputs[2]))
        case "" | "Einsum":  # each result is taken to read the shorter side of each weight
            weights = [x for x in node.inputs if x.constant and x.rank > 1 and x.size]
            return size(node.y) * sum(x.size // max(x.shape) for x in weights)
    return 0


def _workload(node: Node, shape_of: ShapeOf) -> int:
    """A body counts once, and work on constants not at all."""
    if node.y.constant:
        return 0
    inside = sum(_workload(inner, _least_shape) for body in node.bodies for inner in body.nodes)
    return inside or multiply_adds(node, shape_of) or math.prod(shape_of(node.y))
