"""Writes MatMulInteger and ConvInteger, with the scales that follow them, as float products."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from graphfix.errors import Declined
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.rewrite.builder import Builder
from graphfix.rewrite.rule import Outcome, rule

from .shared import dequantized

_PRODUCTS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}


class _IntegerSum(NamedTuple):
    product: Node
    bias: Tensor | None


@rule("Mul", always=True, open_shapes=True, any_opset=True)
def scaled_integer_product_in_float(node: Node, op: Builder) -> Outcome:
    """float(matmulinteger(a, b)) * a_scale * b_scale is dequantize(a) @ dequantize(b), and so for ConvInteger."""
    factors = list(_factors(node))
    sums = [found for found in map(_integer_sum, factors) if found]
    if len(sums) != 1:
        return None
    [(product, bias)], scales = sums, [factor for factor in factors if not _integer_sum(factor)]
    y = _scaled_product(op, product, scales)
    if bias is not None:
        y = op.Add(y, _real_bias(op, bias, scales))
    return op.cast(y, node.y.dtype)


def _scaled_product(op: Builder, product: Node, scales: list[Tensor]) -> Tensor:
    """Each scale goes into the operand that it belongs to, and any other is applied afterwards."""
    left, operands = list(scales), []
    for index in (0, 1):
        q, zero = product.inputs[index], product.input(index + 2)
        scale = _scale_of(q)
        if scale is None:
            scale = op.constant(np.ones(zero.shape if zero else (), np.float32))
        elif scale in left:
            left.remove(scale)
        elif scale.constant:
            left.append(op.Reciprocal(scale))
        else:  # it may be a factor of the next Mul
            raise Declined("")
        operands.append(dequantized(op, q, scale, zero, axis=0 if product.op == "ConvInteger" else -1))
    x, w = operands
    for scale in list(left):
        if w.constant and scale.constant and (gain := _for_each_filter(op, scale, product, w)):
            w = op.Mul(w, gain)
            left.remove(scale)
    [y] = op.emit(_PRODUCTS[product.op], [x, w], product.attrs)
    return reduce(op.Mul, [op.cast(scale, y.dtype) for scale in left], y)


def _real_bias(op: Builder, levels: Tensor, scales: list[Tensor]) -> Tensor:
    """Older quantizers compute the levels at run time, as floor(bias / scale)."""
    source = levels
    while source.producer and source.producer.qualified_op in ("Cast", "Floor", "Reshape", "Round"):
        source = source.producer.x
    if levels.static and not levels.constant and (division := _made_by(source, "Div")) and division.x.constant:
        return op.Reshape(division.x, levels.shape)
    return reduce(op.Mul, [op.cast(scale, np.float32) for scale in scales], op.cast(levels, np.float32))


def _made_by(x: Tensor, *ops: str) -> Node | None:
    """In any opset, and with any shapes."""
    return x.producer if x.producer and x.producer.qualified_op in ops else None


def _factors(node: Node) -> Iterator[Tensor]:
    """With those of an inner product that holds a run-time scale or the integer sum."""
    for factor in node.inputs:
        inner = _made_by(factor, "Mul")
        if inner and any(_made_by(x, "DynamicQuantizeLinear") or _integer_sum(x) for x in inner.inputs):
            yield from inner.inputs
        else:
            yield factor


def _integer_sum(x: Tensor) -> _IntegerSum | None:
    """What x is a Cast of."""
    cast = _made_by(x, "Cast")
    if cast is None:
        return None
    if product := _made_by(cast.x, *_PRODUCTS):
        return _IntegerSum(product, None)
    addition = _made_by(cast.x, "Add")
    if addition and (product := _made_by(addition.x, *_PRODUCTS)):
        return _IntegerSum(product, addition.inputs[1])
    return None


def _scale_of(q: Tensor) -> Tensor | None:
    node = _made_by(q, "DynamicQuantizeLinear", "QuantizeLinear")
    if node is None or q.constant:
        return None
    return node.inputs[1] if node.op == "QuantizeLinear" else node.outputs[1]


def _for_each_filter(op: Builder, scale: Tensor, product: Node, w: Tensor) -> Tensor | None:
    """A factor of the product's result, shaped to scale the weights instead. None if it varies along other axes."""
    is_conv = product.op == "ConvInteger"
    channels = -(w.rank - 1) if is_conv else -1
    if scale.size > 1 and (scale.rank < -channels or scale.shape[channels] != scale.size):
        return None
    return op.cast(op.reshape(scale, [scale.size, *[1] * (w.rank - 1)] if is_conv else [scale.size]), w.dtype)
