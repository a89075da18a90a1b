"""Writes each quantized operator as its float operator, between DequantizeLinear and QuantizeLinear."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto, defs, helper

from graphfix.errors import Declined
from graphfix.ir.node import Node
from graphfix.ir.opsets import SOFTMAX_ON_ONE_AXIS_SINCE
from graphfix.ir.tensor import Tensor
from graphfix.rewrite.builder import Builder
from graphfix.rewrite.rule import Outcome, Rule, RuleFunction, rule

_MICROSOFT = "com.microsoft"
_QUANTIZERS = ("DynamicQuantizeLinear", "QuantizeLinear")
_UNARY = ("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax")


def in_either_domain(*ops: str) -> Callable[[RuleFunction], Rule]:
    names = [f"{_MICROSOFT}.{op}" for op in ops]
    return rule(*names, *filter(defs.has, ops), always=True, open_shapes=True, any_opset=True)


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


@rule("Mul", always=True, open_shapes=True, any_opset=True)
def scaled_integer_product_in_float(node: Node, op: Builder) -> Outcome:
    """float(matmulinteger(a, b)) * a_scale * b_scale is dequantize(a) @ dequantize(b), and so for ConvInteger."""
    factors = list(_factors(node.y))
    product = next(filter(None, map(_integer_product, factors)), None)
    if product is None:
        return None
    scales = [factor for factor in factors if not _integer_product(factor)]
    operands = []
    for index in (0, 1):
        q, zero = product.inputs[index], product.input(index + 2)
        scale = _scale_of(q)
        if scale is not None and scale in scales:
            scales.remove(scale)
        elif scale is not None and scale.constant:
            scales.append(op.Reciprocal(scale))
        elif scale is not None:  # it may be a factor of the next Mul
            return None
        axis = 0 if product.op == "ConvInteger" else -1
        operands.append(_dequantized(op, q, scale or op.constant(np.ones(zero.shape if zero else (), "f")), zero, axis))
    x, w = operands
    for scale in list(scales):
        if w.constant and scale.constant and (gain := _for_each_filter(op, scale, product, w)):
            w = op.Mul(w, gain)
            scales.remove(scale)
    [y] = op.emit("Conv" if product.op == "ConvInteger" else "MatMul", [x, w], product.attrs)
    for scale in scales:
        y = op.Mul(y, op.cast(scale, y.dtype))
    return op.cast(y, node.y.dtype)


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
    return _dequantized(op, node.inputs[levels], node.inputs[scale], node.input(zero), axis)


def _dequantized(op: Builder, q: Tensor, scale: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """`axis` is that of the channels, if each has a scale of its own."""
    if not q.constant:
        return op.DequantizeLinear(q, scale, zero, axis=axis if scale.size > 1 else None)
    shape = [-1 if other == axis % q.rank else 1 for other in range(q.rank)]
    offset = 0 if zero is None else zero.values.reshape(shape)
    return op.constant((q.values.astype(np.float32) - offset) * scale.values.reshape(shape), scale.dtype)


def _bias(op: Builder, levels: Tensor | None, x_scale: Tensor, w_scale: Tensor) -> Tensor | None:
    return levels and op.Mul(op.cast(levels, x_scale.dtype), op.Mul(x_scale, w_scale))


def _attributes(node: Node) -> dict[str, Any]:
    attrs = dict(node.attrs)
    if attrs.pop("channels_last", 0):
        raise Declined("its channels come last")
    return attrs


def _factors(x: Tensor) -> Iterator[Tensor]:
    """Through products of products, as far as a scale or a Cast of an integer product may lie."""
    node = x.producer
    assert node
    for factor in node.inputs:
        inner = factor.producer
        is_product = inner and inner.qualified_op == "Mul" and not factor.constant
        if inner and is_product and any(_is_scale(part) or _integer_product(part) for part in inner.inputs):
            yield from inner.inputs
        else:
            yield factor


def _is_scale(x: Tensor) -> bool:
    return bool(x.producer and x.producer.op == "DynamicQuantizeLinear")


def _integer_product(x: Tensor) -> Node | None:
    """The MatMulInteger or ConvInteger that x is a Cast of."""
    product = x.producer.x.producer if x.producer and x.producer.qualified_op == "Cast" else None
    return product if product and product.qualified_op in ("ConvInteger", "MatMulInteger") else None


def _scale_of(q: Tensor) -> Tensor | None:
    node = q.producer
    if node is None or q.constant or node.op not in _QUANTIZERS:
        return None
    return node.inputs[1] if node.op == "QuantizeLinear" else node.outputs[1]


def _for_each_filter(op: Builder, scale: Tensor, product: Node, w: Tensor) -> Tensor | None:
    """A factor of the product's result, shaped to scale the weights instead. None if it varies along other axes."""
    is_conv = product.op == "ConvInteger"
    channels = -(w.rank - 1) if is_conv else -1
    if scale.size > 1 and (scale.rank < -channels or scale.shape[channels] != scale.size):
        return None
    return op.cast(op.reshape(scale, [scale.size, *[1] * (w.rank - 1)] if is_conv else [scale.size]), w.dtype)


def _contrib(
    op: Builder, like: Node, name: str, inputs: Sequence[Tensor | None], attrs: Mapping[str, Any]
) -> list[Tensor]:
    """One of onnxruntime's own operators, which the exact passes take apart later."""
    given = [f"x{index}" if x else "" for index, x in enumerate(inputs)]
    results = [f"y{index}" if y.name else "" for index, y in enumerate(like.outputs)]
    entry = helper.make_node(name, given, results, domain=_MICROSOFT, **attrs)
    body = GraphProto(node=[entry], output=[ValueInfoProto(name=result) for result in results])
    return op.inline(body, {label: x for label, x in zip(given, inputs, strict=True) if x}, like.opset)
