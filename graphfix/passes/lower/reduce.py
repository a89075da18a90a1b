"""Brings the Reduce family, ArgMax, TopK and CumSum to their plainest forms."""

import math

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule
from graphfix.families import REDUCE_OPS

from ..helpers.movement import along, inverse, to_position, with_size
from ..helpers.parameters import reduced_axes


@rule(*REDUCE_OPS)
def keep_reduced_axes(node: Node, op: Builder) -> Outcome:
    """Positive axes that stay in the result, and a Reshape after."""
    axes = reduced_axes(node)
    if not axes:  # each value is reduced on its own
        return op.reshape(op.emit(node.op, [op.reshape(node.x, [1, node.x.size, 1]), [2]])[0], node.y.shape)
    if node.x.dtype == bool:
        return op.Greater(op.like(node, [op.cast(node.x, np.float32), node.input(1)])[0], 0)
    if node.attr("keepdims") and node.ints(1) == axes:
        return None
    return op.reshape(op.emit(node.op, [node.x, axes])[0], node.y.shape)


@rule("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
def reduce_by_sum(node: Node, op: Builder) -> Outcome:
    x, axes = node.x, reduced_axes(node)
    if node.op == "ReduceLogSumExp":
        largest = np.finfo(x.dtype).max
        peak = op.Clip(op.ReduceMax(x, axes), -largest, largest)
        return op.reshape(op.Add(op.Log(op.ReduceSum(op.Exp(op.Sub(x, peak)), axes)), peak), node.y.shape)
    terms = op.Abs(x) if node.op == "ReduceL1" else x if node.op == "ReduceLogSum" else op.Mul(x, x)
    total = op.reshape(op.ReduceSum(terms, axes), node.y.shape)
    return op.Sqrt(total) if node.op == "ReduceL2" else op.Log(total) if node.op == "ReduceLogSum" else total


@rule("ReduceMin")
def min_by_max(node: Node, op: Builder) -> Outcome:
    return (
        op.Neg(op.emit("ReduceMax", [op.Neg(node.x), node.input(1)], node.attrs)[0])
        if node.x.dtype.kind == "f"
        else None
    )


@rule("ArgMax", "ArgMin")
def first_index_of_max(node: Node, op: Builder) -> Outcome:
    x, axis = node.x, node.axis
    size = x.shape[axis]
    if node.op == "ArgMin":
        x = op.Neg(x) if x.dtype.kind == "f" else op.BitwiseNot(x)
    if node.attr("select_last_index"):
        index = op.Sub(size - 1, op.ArgMax(op.slice(x, {axis: range(size - 1, -1, -1)}), axis=axis, keepdims=0))
    else:
        index = op.ArgMax(x, axis=axis, keepdims=0)
    return op.reshape(index, node.y.shape)


@rule("Hardmax")
def hardmax_by_comparing(node: Node, op: Builder) -> Outcome:
    x, axis = node.x, node.axis
    return op.cast(op.Equal(op.ArgMax(x, axis=axis), along(range(x.shape[axis]), axis, x.rank)), x.dtype)


@rule("TopK")
def largest_on_last_axis(node: Node, op: Builder) -> Outcome:
    last, largest = node.x.rank - 1, node.attr("largest")
    perm = to_position(node.x.rank, node.axis, last)
    reverse = (lambda x: x) if largest else op.Neg if node.x.dtype.kind == "f" else op.BitwiseNot
    values, indices = op.emit("TopK", [op.transpose(reverse(node.x), perm), node.inputs[1]], {"axis": last}, outputs=2)
    return reverse(op.transpose(values, inverse(perm))), op.transpose(indices, inverse(perm))


@rule("CumSum", "CumProd")
def cumulate_in_steps(node: Node, op: Builder) -> Outcome:
    """Each step doubles how far back a value reaches."""
    x, axis = node.x, node.ints(1)[0] % node.x.rank
    size, summing = x.shape[axis], node.op == "CumSum"

    def shifted(distance: int) -> Tensor:
        filler = op.constant(np.full(with_size(x.shape, axis, distance), 0 if summing else 1, x.dtype))
        if node.attr("reverse"):
            return op.concat([op.slice(x, {axis: range(distance, size)}), filler], axis)
        return op.concat([filler, op.slice(x, {axis: range(size - distance)})], axis)

    if node.attr("exclusive"):
        x = shifted(1)
    for step in range(math.ceil(math.log2(max(size, 1)))):
        x = (op.Add if summing else op.Mul)(x, shifted(1 << step))
    return x
