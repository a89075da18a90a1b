"""Writes quantized operators as the float arithmetic that they stand for."""

import numpy as np
from onnx import TensorProto

from graphfix import Builder, Declined, Node, Outcome, Tensor, rule

from ..helpers.movement import on_axis, take
from ..helpers.precision import WHOLE_IN_FLOAT32

# How far an 8-bit value can be from its zero point.
_SPAN = 255


@rule("QuantizeLinear")
def quantize_by_rounding(node: Node, op: Builder) -> Outcome:
    """quantize(x) is clip(round(x / scale) + zero)."""
    if node.y.dtype.kind not in "iu":
        return f"{node.y.dtype} has no counterpart in float arithmetic"
    scale, zero = _parameters(node, op)
    return _levels(op, op.Div(op.cast(node.x, scale.dtype), scale), zero, node.y)


@rule("DequantizeLinear")
def dequantize_by_scaling(node: Node, op: Builder) -> Outcome:
    """dequantize(q) is (q - zero) * scale."""
    scale, zero = _parameters(node, op)
    return op.cast(op.Mul(op.Sub(_as_float(node, op, node.x), zero), scale), node.y.dtype)


@rule("MatMulInteger", "ConvInteger")
def integer_product_in_floats(node: Node, op: Builder) -> Outcome:
    """x @ w is int32(float(x) @ float(w)), or 16 * (high @ w) + low @ w by x's halves, so no sum passes 2^24."""
    x, w = _centred(node, op, node.x, node.input(2), node.inputs[1], node.input(3))
    summed_axes = tuple(range(1, w.rank)) if node.op == "ConvInteger" else (max(w.rank - 2, 0),)
    magnitudes = np.abs(w.values) if w.constant else np.broadcast_to(_SPAN, w.shape)
    gain = magnitudes.sum(summed_axes, dtype=float).max(initial=0)

    def product(part: Tensor) -> Tensor:
        return op.cast(_product(node, op, part, w), node.y.dtype)

    if gain * _SPAN <= WHOLE_IN_FLOAT32:
        return product(x)
    if gain * 16 > WHOLE_IN_FLOAT32:
        return "its sums may be past 2^24, where float32 skips whole numbers"
    high = op.Floor(op.Mul(x, 1 / 16))
    return op.Add(op.Mul(product(high), 16), product(op.Sub(x, op.Mul(high, 16))))


@rule("QLinearMatMul", "QLinearConv")
def quantized_product_in_floats(node: Node, op: Builder) -> Outcome:
    """qlinear(x, w) is quantize(dequantize(x) @ dequantize(w)), with the scales applied after the product."""
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = node.inputs[:8]
    total = _product(node, op, *_centred(node, op, x, x_zero, w, w_zero))
    bias = node.input(8)
    x_scale, w_scale, scale, zero = (op.cast(tensor, np.float32) for tensor in (x_scale, w_scale, scale, zero))
    if node.op == "QLinearConv":
        w_scale = on_axis(op, w_scale, 1, total.rank)
        total = total if bias is None else op.Add(total, on_axis(op, op.cast(bias, np.float32), 1, total.rank))
    return _levels(op, op.Mul(total, op.Div(op.Mul(x_scale, w_scale), scale)), zero, node.y)


def _centred(
    node: Node, op: Builder, x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Both operands as floats, less their zero points."""

    def less(values: Tensor, zero: Tensor | None) -> Tensor:
        floats = op.cast(values, np.float32)
        return floats if zero is None else op.Sub(floats, op.cast(zero, np.float32))

    if w_zero is not None and "Conv" in node.op:
        w_zero = on_axis(op, w_zero, 0, w.rank)
    return less(x, x_zero), less(w, w_zero)


def _product(node: Node, op: Builder, x: Tensor, w: Tensor) -> Tensor:
    return op.emit("Conv" if "Conv" in node.op else "MatMul", [x, w], node.attrs)[0]


def _levels(op: Builder, scaled: Tensor, zero: Tensor, like: Tensor) -> Tensor:
    if op.target.quantizes and like.consumers and not scaled.constant:  # an output's levels are the user's interface
        raise Declined("this toolchain quantizes by itself, and would round the roundings. Start from the float model")
    dtype = like.dtype
    return op.cast(op.Clip(op.Add(op.Round(scaled), zero), np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def _parameters(node: Node, op: Builder) -> list[Tensor]:
    """The scale and the zero point, as floats that broadcast against the input."""
    x, scale, block = node.x, node.inputs[1], node.attr("block_size")
    zero = node.input(2) or op.constant(np.zeros(scale.shape, np.float32))
    both = [_as_float(node, op, tensor) for tensor in (scale, zero)]
    if scale.size == 1:
        return [op.reshape(tensor, []) for tensor in both]
    if block:
        return [take(op, tensor, node.axis, np.arange(x.shape[node.axis]) // block) for tensor in both]
    return [on_axis(op, tensor, node.axis, x.rank) for tensor in both]


def _as_float(node: Node, op: Builder, x: Tensor) -> Tensor:
    """In the node's own opset, as the narrowest types are newer than the one that rules emit."""
    if x.dtype == np.float32:
        return x
    return op.emit("Cast", [x], {"to": TensorProto.FLOAT}, opset=node.opset)[0]
