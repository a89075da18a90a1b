"""Writes each quantized operator as its float operator, between DequantizeLinear and QuantizeLinear."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper

from graphfix.errors import Declined
from graphfix.ir.node import Node
from graphfix.ir.opsets import SOFTMAX_ON_ONE_AXIS_SINCE
from graphfix.ir.tensor import Tensor
from graphfix.rewrite.builder import Builder
from graphfix.rewrite.rule import Outcome

from .shared import MICROSOFT, dequantized, in_either_domain

_UNARY = ("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax")


@in_either_domain("QLinearConv", "QLinearMatMul")
def product_in_float(node: Node, op: Builder) -> Outcome:
    """qlinearconv(x, w, b) is quantize(conv(dequantize(x), dequantize(w), b * x_scale * w_scale))."""
    x, w = _real(op, node, 0, 1, 2), _real(op, node, 3, 4, 5, axis=0 if node.op == "QLinearConv" else -1)
    if node.op == "QLinearMatMul":
        return op.QuantizeLinear(op.MatMul(x, w), *node.inputs[6:8])
    bias = _bias(op, node.input(8), node.inputs[1], node.inputs[4])
    return op.QuantizeLinear(op.Conv(x, w, bias, **_attributes(node)), *node.inputs[6:8])


@in_either_domain("QGemm")
def gemm_in_float(node: Node, op: Builder) -> Outcome:
    """qgemm(a, b, c) is gemm(dequantize(a), dequantize(b), c * a_scale * b_scale), quantized if it has a scale."""
    a, b = _real(op, node, 0, 1, 2), _real(op, node, 3, 4, 5, axis=0 if node.attr("transB") else 1)
    y = op.Gemm(a, b, _bias(op, node.input(6), node.inputs[1], node.inputs[4]), beta=node.attr("alpha"), **node.attrs)
    return op.QuantizeLinear(y, node.input(7), node.input(8)) if node.input(7) else y


@in_either_domain(*_UNARY, "QLinearAdd", "QLinearMul", "QLinearWhere")
def elementwise_in_float(node: Node, op: Builder) -> Outcome:
    """qlinearf(x) is quantize(f(dequantize(x)))."""
    first = int(node.op == "QLinearWhere")
    last = first + (3 if node.op in _UNARY else 6)
    operands = [*node.inputs[:first], *(_real(op, node, i, i + 1, i + 2) for i in range(first, last, 3))]
    attrs = _attributes(node)
    if attrs.pop("opset", SOFTMAX_ON_ONE_AXIS_SINCE) < SOFTMAX_ON_ONE_AXIS_SINCE:
        [y] = op.emit("Softmax", operands, {"axis": -1} | attrs, opset=node.attr("opset"))
    else:
        [y] = op.emit(node.op.removeprefix("QLinear"), operands, attrs)
    return op.QuantizeLinear(y, node.input(last), node.input(last + 1) or np.zeros((), node.y.dtype))


@in_either_domain("QLinearConcat")
def concat_in_float(node: Node, op: Builder) -> Outcome:
    """qlinearconcat(a, b) is quantize(concat(dequantize(a), dequantize(b)))."""
    parts = [_real(op, node, i, i + 1, i + 2) for i in range(2, len(node.inputs), 3)]
    return op.QuantizeLinear(op.Concat(*parts, **node.attrs), *node.inputs[:2])


@in_either_domain("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def dynamic_product_in_float(node: Node, op: Builder) -> Outcome:
    """dynamicquantizematmul(x, w, b) is x @ dequantize(w) + b."""
    if node.op == "DynamicQuantizeMatMul":
        x, w, bias = node.x, _real(op, node, 1, 2, 3), node.input(4)
    else:
        x, w, bias = _real(op, node, 0, 2, 4), _real(op, node, 1, 3, 5), node.input(6)
    y = op.MatMul(x, w)
    return y if bias is None else op.Add(y, bias)


@in_either_domain("DynamicQuantizeLSTM")
def lstm_in_float(node: Node, op: Builder) -> Outcome:
    """dynamicquantizelstm(x, w, r) is lstm(x, dequantize(w)', dequantize(r)')."""

    def weights(index: int, scale: int) -> Tensor:
        levels = node.inputs[index].values.astype(np.float32).transpose(0, 2, 1)
        gain, zero = (x.values.reshape(len(levels), -1, 1) for x in node.inputs[scale : scale + 2])
        return op.constant((levels - zero) * gain)

    inputs = [node.x, weights(1, 8), weights(2, 10), *node.inputs[3:8]]
    return op.emit("LSTM", inputs, node.attrs, [bool(y.name) for y in node.outputs])


@in_either_domain("QAttention")
def attention_in_float(node: Node, op: Builder) -> Outcome:
    """qattention(x, w) is attention(dequantize(x), dequantize(w))."""
    inputs = [_real(op, node, 0, 3, 6), _real(op, node, 1, 4, 7), node.inputs[2], node.input(5), node.input(8)]
    return _contrib(op, node, "Attention", inputs, node.attrs)


@in_either_domain("QEmbedLayerNormalization")
def embedding_in_float(node: Node, op: Builder) -> Outcome:
    """qembedlayernorm(ids, tables) is embedlayernorm(ids, dequantize(tables))."""
    tables = [_real(op, node, i, i + 6, i + 11) if node.input(i) else None for i in range(2, 7)]
    return _contrib(op, node, "EmbedLayerNormalization", [node.x, node.input(1), *tables, node.input(7)], node.attrs)


@in_either_domain("MatMulNBits")
def few_bits_with_a_float_input(node: Node, op: Builder) -> Outcome:
    """matmulnbits(x, w), with x no longer rounded to 8 bits."""
    if not node.attr("accuracy_level"):
        return None
    inputs = [node.input(index) for index in range(len(node.inputs))]
    return _contrib(op, node, node.op, inputs, node.attrs | {"accuracy_level": 0})


def _real(op: Builder, node: Node, levels: int, scale: int, zero: int, axis: int = -1) -> Tensor:
    """What the node's inputs at these three indices stand for."""
    return dequantized(op, node.inputs[levels], node.inputs[scale], node.input(zero), axis)


def _bias(op: Builder, levels: Tensor | None, x_scale: Tensor, w_scale: Tensor) -> Tensor | None:
    return levels and op.Mul(op.cast(levels, x_scale.dtype), op.Mul(x_scale, w_scale))


def _attributes(node: Node) -> dict[str, Any]:
    attrs = dict(node.attrs)
    if attrs.pop("channels_last", 0):
        raise Declined("its channels come last")
    return attrs


def _contrib(
    op: Builder, like: Node, name: str, inputs: Sequence[Tensor | None], attrs: Mapping[str, Any]
) -> list[Tensor]:
    """One of onnxruntime's own operators, which the exact passes take apart later."""
    given = [f"x{index}" if x else "" for index, x in enumerate(inputs)]
    results = [f"y{index}" if y.name else "" for index, y in enumerate(like.outputs)]
    entry = helper.make_node(name, given, results, domain=MICROSOFT, **attrs)
    body = GraphProto(node=[entry], output=[ValueInfoProto(name=result) for result in results])
    return op.inline(body, {label: x for label, x in zip(given, inputs, strict=True) if x}, like.opset)
