"""Finds the channels whose long tails leave them too few levels, even with a scale of their own."""

from collections.abc import Mapping

import numpy as np

from graphfix.ir.layers import Layer
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.quantize.budget import PRODUCTS_PER_ELEMENT, Budget
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.network import Operation
from graphfix.quantize.noise import VARIANCE
from graphfix.rewrite.equalization import Equalization, Tail

_HARD_SWISH_BEND = 3
_BODY_SHARE = 1 / 6
"""Of a Relu's peak."""
_WIDEST_DEPTHWISE = 64
"""The rewrite makes such a convolution dense."""
_ROUNDINGS = 3
"""About how often each value is rounded between the two layers."""
_NEW_OPERATIONS = 6


def tails(calibration: Calibration, budget: Budget) -> Equalization:
    """Each channel's tail must remove as much noise for its work as any other new node."""
    if not budget.most_work:
        return Equalization()
    calibration.weigh_thoroughly()
    network, plan = calibration.network, Equalization()
    ending_in = {operation.y: operation for operation in network.operations}
    for node, reader in network.layers.items():
        y, between = node.x, list[Node]()
        while y.uses == 1 and (earlier := _before_linear_step(y, ending_in)):
            y, between = earlier, [*ending_in[y].nodes, *between]
        activation = ending_in.get(y)
        if not _can_be_dense(reader) or _only_scales(node) or not activation or len(activation.inputs) != 1:
            continue
        x = activation.inputs[0]
        writer = network.layers.get(x.producer) if x.producer else None
        if not writer or not _can_be_dense(writer) or x.is_output or set(x.consumers) - set(activation.nodes):
            continue
        if y not in calibration.moments or calibration.moments[y].gain.size != y.shape[1]:
            continue
        spans = calibration.ranges[y].span.ravel()
        if activation.name == "Relu":
            floor, start = 0, _BODY_SHARE * spans
        elif _is_hard_swish(activation):
            floor, start = -_HARD_SWISH_BEND, np.full(len(spans), _HARD_SWISH_BEND)
        else:
            continue
        noise = _ROUNDINGS * VARIANCE * calibration.moments[y].rounding_gain.ravel() * (spans**2 - (start - floor) ** 2)
        products = writer.matrix[0, 0].size * writer.groups + reader.matrix[0, :, 0].size * reader.groups
        plane = y.size / len(spans)
        profits = noise - budget.price * plane * (1 + len(between) + products / PRODUCTS_PER_ELEMENT)
        loud = np.flatnonzero(profits > 0)
        if profits[loud].sum() > budget.price * _NEW_OPERATIONS * budget.operation_size:
            plan.tails[node] = Tail(activation.nodes, between, loud, floor, start[loud])
    return plan


def _is_hard_swish(operation: Operation) -> bool:
    inputs = np.array([-20, -3, 3, 20], np.float32)
    is_spelt_so = operation.name in ("Add Relu6 Mul Div", "HardSwish")
    return is_spelt_so and np.allclose(operation.applied_to(inputs), np.maximum(inputs, 0))


def _before_linear_step(y: Tensor, ending_in: Mapping[Tensor, Operation]) -> Tensor | None:
    """Through a scale, a shift or a gate for each channel, a body and its tail can go side by side."""
    operation = ending_in.get(y)
    if operation is None or not operation.inputs or y.rank != 4:
        return None
    x = max(operation.inputs, key=lambda x: x.size)
    if _only_scales(operation.nodes[0]):
        return x
    others = [other for node in operation.nodes for other in node.inputs if other.size < x.size]
    by_channel = all(other.size == 1 or other.shape[-3:] == (y.shape[1], 1, 1) for other in others)
    names = ("Add", "Mul", "Mul Add") if all(other.constant for other in others) else ("Mul",)
    fits = x.shape == y.shape and len(others) == len(operation.nodes) and by_channel
    return (
        x if fits and operation.name in names and all(other.constant or other.rank == 4 for other in others) else None
    )


def _can_be_dense(layer: Layer) -> bool:
    node = layer.node
    if node.op != "Conv" or node.x.rank != 4:
        return False
    return layer.groups == 1 or layer.groups == node.x.shape[1] == node.y.shape[1] <= _WIDEST_DEPTHWISE


def _only_scales(node: Node) -> bool:
    is_layer = node.op == "Conv" and Layer.of(node) is not None
    return is_layer and node.x.shape == node.y.shape and node.inputs[1].size == node.y.shape[1]
