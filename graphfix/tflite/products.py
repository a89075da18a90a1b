"""Matrix products, and the weights that they share with convolutions."""

import math
from dataclasses import replace

import numpy as np

from graphfix.errors import Declined
from graphfix.files.weights import Array
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.tflite.grid import Grid
from graphfix.tflite.writer import Value, Writer, constant, translates

_LARGEST_BIAS = 2**30


def weights_and_bias(x: Value, weights: Array, bias: Array) -> list[Value]:
    """The bias is in int32, in steps of the input's times the weights'. Those are widened if it would not fit."""
    assert x.grid
    grid = Grid.covering(float(weights.min()), float(weights.max()))
    finest = float(np.float32(np.abs(bias).max() / (x.grid.scale * _LARGEST_BIAS)))
    grid = replace(grid, scale=max(grid.scale, finest))
    return [constant(weights, grid), constant(bias, Grid(x.grid.scale * grid.scale, 0, "int32"))]


def _dense(x: Tensor, weights: Array, bias: Array | float, y: Tensor, w: Writer) -> Value:
    """`weights` has a row for each output."""
    rows = w.arranged(w.reshaped(w.quantized(x), (x.size // x.shape[-1], x.shape[-1])))
    operands = weights_and_bias(rows, weights, np.broadcast_to(np.ravel(bias), len(weights)))
    product = w.emit("FULLY_CONNECTED", [rows, *operands], (rows.shape[0], len(weights)), to=w.grid(y))
    return w.reshaped(product, y.shape)


def _has_weights(node: Node) -> bool:
    return node.op == "MatMul" and node.inputs[1].constant and node.inputs[1].rank == 2


def biased_product(node: Node, w: Writer) -> Value | None:
    """An Add of a vector to a product with weights is that product's bias."""
    for x, bias in (node.inputs, node.inputs[::-1]):
        product = x.producer
        if not product or not _has_weights(product) or x.uses > 1 or x.shape != node.y.shape:
            continue
        if bias.constant and bias.size == math.prod(bias.shape[-1:]):
            return _dense(product.x, product.inputs[1].values.T, bias.values, node.y, w)
    return None


@translates("Gemm")
def gemm(node: Node, w: Writer) -> Value:
    weights, bias = node.inputs[1].values * node.attr("alpha"), node.input(2)
    if node.attr("transA") or (bias is not None and bias.size != math.prod(bias.shape[-1:])):
        raise Declined("its input is transposed, or its bias is a matrix")
    offsets = 0.0 if bias is None else bias.values * node.attr("beta")
    return _dense(node.x, weights if node.attr("transB") else weights.T, offsets, node.y, w)


@translates("MatMul")
def matmul(node: Node, w: Writer) -> Value:
    if _has_weights(node):
        return _dense(node.x, node.inputs[1].values.T, 0, node.y, w)
    if min(x.rank for x in node.inputs) < 2:
        raise Declined("one operand is a vector")
    operands = []
    for x in node.inputs:
        value = w.arranged(w.reshaped(w.quantized(x), (1,) * (node.y.rank - x.rank) + x.shape))
        assert value.grid
        operands.append(w.on_grid(value, value.grid.signed))  # LiteRT has this kernel for int8 alone
    grid = w.grid(node.y)
    return w.on_grid(w.emit("BATCH_MATMUL", operands, node.y.shape, to=grid.signed), grid)
