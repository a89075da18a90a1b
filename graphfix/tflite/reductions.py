"""Reductions, and the normalizations that are made of them."""

from collections.abc import Iterable

import numpy as np

from graphfix.errors import Declined
from graphfix.ir.node import Node
from graphfix.tflite.elementwise import PROBABILITIES, converted, suits
from graphfix.tflite.grid import Grid
from graphfix.tflite.program import INT32
from graphfix.tflite.writer import Value, Writer, constant, translates

# What is done to each element first, the reduction, and what is done to its result.
_COMPOSED = {
    "ReduceL1": ("ABS", "SUM", ""),
    "ReduceL2": ("SQUARE", "SUM", "SQRT"),
    "ReduceProd": ("", "REDUCE_PROD", ""),
    "ReduceSum": ("", "SUM", ""),
    "ReduceSumSquare": ("SQUARE", "SUM", ""),
}


def _axes(node: Node) -> list[int]:
    if node.op.startswith("Global"):
        return list(range(2, node.x.rank))
    return [axis % node.x.rank for axis in node.attr("axes") or node.ints(1) or range(node.x.rank)]


def _reduced(op: str, x: Value, axes: Iterable[int], w: Writer, to: Grid | None = None) -> Value:
    stored = sorted(x.order.index(axis) for axis in axes)
    shape = [1 if x.order.index(axis) in stored else size for axis, size in enumerate(x.shape)]
    return w.emit(op, [x, stored], shape, x.order, to, keepDims=True)


def _log_sum_exp(x: Value, axes: list[int], w: Writer) -> Value:
    peak = _reduced("REDUCE_MAX", x, axes, w)
    return w.apply("ADD", w.apply("LOG", _reduced("SUM", w.apply("EXP", w.apply("SUB", x, peak)), axes, w)), peak)


@translates("GlobalAveragePool", "ReduceMean")
def mean(node: Node, w: Writer) -> Value:
    x = w.stored(node.x)
    return w.reshaped(_reduced("MEAN", x, _axes(node), w, w.grid(node.y) if x.grid else None), node.y.shape)


@translates("GlobalMaxPool", "ReduceMax", "ReduceMin")
def extreme(node: Node, w: Writer) -> Value:
    op = "REDUCE_MIN" if node.op == "ReduceMin" else "REDUCE_MAX"
    return w.reshaped(_reduced(op, w.stored(node.x), _axes(node), w), node.y.shape)


@translates(*_COMPOSED)
def composed(node: Node, w: Writer) -> Value:
    x, (before, op, after) = w.plain(node.x), _COMPOSED[node.op]
    total = _reduced(op, w.apply(before, x) if before else x, _axes(node), w)
    return w.reshaped(w.apply(after, total) if after else total, node.y.shape)


@translates("ReduceLogSumExp")
def log_sum_exp(node: Node, w: Writer) -> Value:
    return w.reshaped(_log_sum_exp(w.plain(node.x), _axes(node), w), node.y.shape)


@translates("LogSoftmax", "Softmax")
def softmax(node: Node, w: Writer) -> Value:
    axis = node.axis
    if axis != node.x.rank - 1:
        raise Declined("it is not over the last axis")
    if node.op == "LogSoftmax":
        return w.apply("SUB", w.plain(node.x), _log_sum_exp(w.plain(node.x), [axis], w))
    x = w.stored(node.x)
    x = w.arranged(x, [*(other for other in x.order if other != axis), axis])
    if suits(PROBABILITIES, x, node.y, w):
        return w.apply("SOFTMAX", x, to=PROBABILITIES, beta=1.0)
    return w.apply("SOFTMAX", w.on_grid(x, None), beta=1.0)


@translates("InstanceNormalization")
def instance_normalization(node: Node, w: Writer) -> Value:
    x, axes = w.plain(node.x), range(2, node.x.rank)
    scale, bias = (constant(tensor.values.reshape(-1, *[1] * len(axes))) for tensor in node.inputs[1:])
    centred = w.apply("SUB", x, _reduced("MEAN", x, axes, w))
    variance = _reduced("MEAN", w.apply("SQUARE", centred), axes, w)
    gain = w.apply("MUL", w.apply("RSQRT", w.apply("ADD", variance, node.attr("epsilon"))), scale)
    return w.apply("ADD", w.apply("MUL", centred, gain), bias)


@translates("ArgMax")
def arg_max(node: Node, w: Writer) -> Value:
    if node.attr("select_last_index"):
        raise Declined("it selects the last index")
    x, axis = w.stored(node.x), node.axis
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    order = tuple(other if other < axis else other - 1 for other in x.order if other != axis)
    found = w.emit("ARG_MAX", [x, [x.order.index(axis)]], shape, order, "int32", outputType=INT32)
    return w.reshaped(found, node.y.shape)


@translates("CumSum")
def cumulative_sum(node: Node, w: Writer) -> Value:
    """A product with a triangle of ones."""
    x, axis = w.plain(node.x), node.ints(1)[0] % node.x.rank
    length = x.shape[axis]
    triangle = np.triu(np.ones((length, length), np.float32), node.attr("exclusive"))
    moved = w.arranged(converted(x, "float32", w), [*(other for other in x.order if other != axis), axis])
    rows = w.copy(moved, (node.x.size // length, length))
    sums = w.emit("BATCH_MATMUL", [rows, constant(triangle.T if node.attr("reverse") else triangle)], rows.shape)
    return converted(w.copy(sums, x.shape, moved.order), x.buffer.dtype, w)
