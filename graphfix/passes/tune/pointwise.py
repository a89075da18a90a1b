"""Turns products with constant weights into 1×1 convolutions, which the compiler would otherwise transpose around."""

import math

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.layers import has_constant_weights
from ..helpers.parameters import either_order


@rule("MatMul", "Gemm", always=True)
def product_as_conv(node: Node, op: Builder) -> Outcome:
    """x·W is a 1×1 convolution with the rows of x as positions.

    It lies between Transposes, which cancel against their neighbours'.
    """
    bias_follows = node.y.uses == 1 and any(_product_and_bias(reader) for reader in node.y.consumers)
    return None if bias_follows else _as_conv(op, node, node.input(2))


@rule("Add", always=True)
def biased_product_as_conv(node: Node, op: Builder) -> Outcome:
    """x·W + b is a 1×1 convolution with bias b and the rows of x as positions."""
    found = _product_and_bias(node)
    return _as_conv(op, *found) if found else None


def _product_and_bias(node: Node) -> tuple[Node, Tensor] | None:
    if node.op != "Add":
        return None
    for y, bias in either_order(node):
        product = y.made_by("MatMul")
        if product and y.uses == 1 and y.shape == node.y.shape and _is_row(bias, y):
            return product, bias
    return None


def _is_row(bias: Tensor, y: Tensor) -> bool:
    return bias.constant and bias.shape[-1:] == (bias.size,) == y.shape[-1:]


def _as_conv(op: Builder, product: Node, bias: Tensor | None) -> Tensor | None:
    x, weights, y = product.x, product.inputs[1], product.y
    rows = math.prod(x.shape[:-1])
    if not has_constant_weights(product) or rows < op.target.tuning.min_product_rows:
        return None
    if product.attr("alpha", 1) != 1 or product.attr("beta", 1) != 1 or product.attr("transA"):
        return None
    if bias is not None and not _is_row(bias, y):
        return None
    kernel = weights if product.attr("transB") else op.transpose(weights, [1, 0])
    image = x.shape if x.rank == 4 and x.shape[0] == 1 else (1, 1, rows, x.shape[-1])
    offsets = [0] * y.shape[-1] if bias is None else op.reshape(bias, y.shape[-1:])
    planes = op.transpose(op.reshape(x, image), [0, 3, 1, 2])
    result = op.Conv(planes, op.reshape(kernel, [*kernel.shape, 1, 1]), offsets, kernel_shape=[1, 1])
    return op.reshape(op.transpose(result, [0, 2, 3, 1]), y.shape)
