"""Writes quantized operators as the float arithmetic that they stand for."""

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor, rule

from ..helpers.movement import on_axis, take


@rule("QuantizeLinear")
def quantize_by_rounding(node: Node, op: Builder) -> Outcome:
    if node.y.dtype.kind not in "iu":
        return f"{node.y.dtype} has no counterpart in float arithmetic"
    scale, zero = _parameters(node, op)
    return _levels(op, op.Div(op.cast(node.x, scale.dtype), scale), zero, node.y.dtype)


@rule("DequantizeLinear")
def dequantize_by_scaling(node: Node, op: Builder) -> Outcome:
    scale, zero = _parameters(node, op)
    return op.cast(op.Mul(op.Sub(op.cast(node.x, scale.dtype), zero), scale), node.y.dtype)


@rule("MatMulInteger", "ConvInteger")
def integer_product_in_floats(node: Node, op: Builder) -> Outcome:
    """Exact while the sums stay below 2**24."""
    return op.cast(_product(node, op, node.x, node.input(2), node.inputs[1], node.input(3)), node.y.dtype)


@rule("QLinearMatMul", "QLinearConv")
def quantized_product_in_floats(node: Node, op: Builder) -> Outcome:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = node.inputs[:8]
    total, bias = _product(node, op, x, x_zero, w, w_zero), node.input(8)
    x_scale, w_scale, scale, zero = (op.cast(tensor, np.float32) for tensor in (x_scale, w_scale, scale, zero))
    if node.op == "QLinearConv":
        w_scale = on_axis(op, w_scale, 1, total.rank)
        total = total if bias is None else op.Add(total, on_axis(op, op.cast(bias, np.float32), 1, total.rank))
    return _levels(op, op.Mul(total, op.Div(op.Mul(x_scale, w_scale), scale)), zero, node.y.dtype)


def _product(node: Node, op: Builder, x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None) -> Tensor:
    convolving = "Conv" in node.op
    if w_zero is not None and convolving:
        w_zero = on_axis(op, w_zero, 0, w.rank)
    centred = [
        op.Sub(op.cast(t, np.float32), op.cast(z, np.float32) if z else 0) for t, z in ((x, x_zero), (w, w_zero))
    ]
    return op.emit("Conv" if convolving else "MatMul", centred, node.attrs)[0]


def _levels(op: Builder, scaled: Tensor, zero: Tensor, dtype: np.dtype) -> Tensor:
    if op.target.quantizes and not scaled.constant:
        raise Declined("this toolchain quantizes by itself, and would round the roundings. Start from the float model")
    return op.cast(op.Clip(op.Add(op.Round(scaled), zero), np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def _parameters(node: Node, op: Builder) -> list[Tensor]:
    """The scale and the zero point, as floats that broadcast against the input."""
    x, scale, block = node.x, node.inputs[1], node.attr("block_size")
    both = [op.cast(tensor, np.float32) for tensor in (scale, node.input(2) or op.constant(np.zeros(scale.shape)))]
    if scale.size == 1:
        return [op.reshape(tensor, []) for tensor in both]
    if block:
        return [take(op, tensor, node.axis, np.arange(x.shape[node.axis]) // block) for tensor in both]
    return [on_axis(op, tensor, node.axis, x.rank) for tensor in both]
