"""Writes QuantizeLinear and DequantizeLinear as the float arithmetic that they stand for."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from .arranging import on_axis, take


@rule("QuantizeLinear")
def quantize_by_rounding(node: Node, op: Builder) -> Outcome:
    if node.y.dtype.kind not in "iu":
        return f"{node.y.dtype} has no counterpart in float arithmetic"
    scale, zero = _parameters(node, op)
    limits = np.iinfo(node.y.dtype)
    levels = op.Add(op.Round(op.Div(op.cast(node.x, scale.dtype), scale)), zero)
    return op.cast(op.Clip(levels, limits.min, limits.max), node.y.dtype)


@rule("DequantizeLinear")
def dequantize_by_scaling(node: Node, op: Builder) -> Outcome:
    scale, zero = _parameters(node, op)
    return op.cast(op.Mul(op.Sub(op.cast(node.x, scale.dtype), zero), scale), node.y.dtype)


def _parameters(node: Node, op: Builder) -> list[Tensor]:
    """The scale and the zero point, as floats that broadcast against the input."""
    x, scale, block = node.x, node.inputs[1], node.attr("block_size")
    both = [op.cast(tensor, np.float32) for tensor in (scale, node.input(2) or op.constant(np.zeros(scale.shape)))]
    if scale.size == 1:
        return [op.reshape(tensor, []) for tensor in both]
    if block:
        return [take(op, tensor, node.axis, np.arange(x.shape[node.axis]) // block) for tensor in both]
    return [on_axis(op, tensor, node.axis, x.rank) for tensor in both]
