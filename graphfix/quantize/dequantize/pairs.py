"""Removes each QuantizeLinear with its DequantizeLinear, and keeps of it only the clipping that the model relies on."""

import math

import numpy as np

from graphfix.errors import Declined
from graphfix.families import MOVEMENT_OPS
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.rewrite.builder import Builder
from graphfix.rewrite.rule import Outcome

from .shared import in_either_domain

# These give the same on levels as on the values that the levels stand for.
_ORDER_KEEPING_OPS = MOVEMENT_OPS | {"Clip", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Resize"}
_LAYERS = ("Add", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul")
# Values this far past a calibrated range, as a share of it, are no mere outliers.
_WELL_PAST = 0.5


@in_either_domain("DequantizeLinear")
def drop_rounding(node: Node, op: Builder) -> Outcome:
    """dequantize(quantize(x)) is about x, clipped to what the levels can hold. Weights keep their rounded values."""
    if node.y.constant:
        return op.constant(node.y.values)
    source = node.x.producer
    if source is None or not (source.op.endswith("QuantizeLinear") or _keeps_order(source)):
        return None
    return _real(op, node.x, node)


def _real(op: Builder, q: Tensor, reader: Node) -> Tensor:
    """What these levels stand for, by the scale and the zero point of the DequantizeLinear that reads them."""
    source, scale, zero = q.producer, reader.inputs[1], reader.input(2)
    if source and not q.constant:
        if source.op == "DynamicQuantizeLinear" and scale is source.outputs[1]:
            return source.x
        if source.op == "QuantizeLinear":
            return _unrounded(op, source, reader)
        if _keeps_order(source) and scale.size == 1:
            return _in_float(op, source, reader)[source.outputs.index(q)]
    if q is reader.x:
        raise Declined("")
    y = op.DequantizeLinear(q, scale, zero)
    return op.constant(y.values) if y.constant else y


def _keeps_order(node: Node) -> bool:
    if node.qualified_op == "Cast":
        return node.x.dtype == node.y.dtype
    return node.qualified_op in _ORDER_KEEPING_OPS and node.attr("reduction", "none") == "none"


def _in_float(op: Builder, node: Node, reader: Node) -> list[Tensor]:
    if node.op == "Cast":
        return [_real(op, node.x, reader)]
    assert node.schema
    inputs = list(node.inputs)
    if node.op == "Pad" and not node.input(2):  # it pads with the level 0
        inputs[2:3] = [op.constant(0, node.x.dtype)]
    group = node.schema.output(0).group
    for index, x in enumerate(inputs):
        if x.name and node.schema.input(index).group == group:
            inputs[index] = _real(op, x, reader)
    return op.like(node, inputs)


def _unrounded(op: Builder, quantizer: Node, reader: Node) -> Tensor:
    scale, zero = _grid(quantizer)
    y = op.cast(_clipped(op, quantizer, scale, zero), reader.y.dtype)
    read_scale, read_zero = _grid(reader)
    if read_scale != scale:
        y = op.Mul(y, read_scale / scale)
    return y if read_zero == zero else op.Add(y, (zero - read_zero) * read_scale)


def _grid(node: Node) -> tuple[float, float]:
    scale, zero = node.inputs[1], node.input(2)
    if scale.size > 1:
        raise Declined("its activations have a scale for each channel")
    return float(scale.values.item()), 0.0 if zero is None else float(zero.values.item())


def _clipped(op: Builder, quantizer: Node, scale: float, zero: float) -> Tensor:
    """Quantizers leave out a Relu or a Relu6, as the range does its work. Most other ends were merely calibrated."""
    x = quantizer.x
    if quantizer.y.dtype.kind not in "iu":
        raise Declined(f"it rounds to {quantizer.y.dtype}")
    levels, seen = np.iinfo(quantizer.y.dtype), op.statistics(x)
    low, high = (_tidy((level - zero) * scale) for level in (levels.min, levels.max))
    after_layer = bool(x.producer and x.producer.op in _LAYERS)

    def is_needed(end: float, overshoot: float) -> bool:
        if float(end).is_integer():
            return after_layer or overshoot > scale
        return overshoot > _WELL_PAST * (high - low)

    clips_low = is_needed(low, low - float(seen.minimum))
    if is_needed(high, float(seen.maximum) - high) or (clips_low and low):
        return op.Clip(x, low, high)
    return op.Relu(x) if clips_low else x


def _tidy(end: float) -> float:
    """255 steps of 6 / 255 miss 6 by a rounding."""
    return round(end) if math.isclose(end, round(end), rel_tol=1e-5) else end
