"""Brings the Reduce family, ArgMax, TopK and CumSum to their plainest forms."""

import math
from itertools import accumulate

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, bounds, limits, rule
from graphfix.families import REDUCE_OPS

from ..helpers.factors import safe_factors
from ..helpers.movement import along, expand, inverse, pad, to_position, with_size
from ..helpers.parameters import reduced_axes
from ..helpers.stable import over_peak, widened

_CUMPROD_OPSET = 26
_LONGEST_BLOCK = 4096


@rule(*REDUCE_OPS)
def keep_reduced_axes(node: Node, op: Builder) -> Outcome:
    """reduce(x, keepdims=0) is reshape(reduce(x, keepdims=1)), with the axes counted from the front."""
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
    """l2(x) is sqrt(sum(x * x)), logsumexp(x) is max + log(sum(exp(x - max))), and likewise for their kin."""
    x, axes = node.x, reduced_axes(node)
    if node.op == "ReduceL1":
        y = op.ReduceSum(op.Abs(x), axes)
    elif node.op == "ReduceSumSquare":
        y = op.ReduceSum(op.Mul(x, x), axes)
    elif x.dtype.kind != "f":
        return f"it would take a root or a logarithm of {x.dtype}"
    elif node.op == "ReduceLogSum":
        y = op.Log(op.ReduceSum(x, axes))
    elif node.op == "ReduceLogSumExp":
        largest = np.finfo(x.dtype).max
        peak = op.Clip(op.ReduceMax(x, axes), -largest, largest)  # an infinite one would give Inf - Inf
        y = op.Add(op.Log(op.ReduceSum(op.Exp(op.Sub(x, peak)), axes)), peak)
    elif x.dtype == np.float16:  # its squares overflow at 256
        scaled, peak = over_peak(op, x, axes)
        y = op.Mul(op.Sqrt(op.ReduceSum(op.Mul(scaled, scaled), axes)), peak)
    else:
        y = op.Sqrt(op.ReduceSum(op.Mul(x, x), axes))
    return op.reshape(y, node.y.shape)


@rule("ReduceMin")
def min_by_max(node: Node, op: Builder) -> Outcome:
    """min(x) is -max(-x)."""
    if node.x.dtype.kind != "f":
        return None
    return op.Neg(op.emit("ReduceMax", [op.Neg(node.x), node.input(1)], node.attrs)[0])


@rule("ArgMax", "ArgMin")
def first_index_of_max(node: Node, op: Builder) -> Outcome:
    """argmin(x) is argmax(-x), and the last index of a maximum is length - 1 - argmax(reversed(x))."""
    x, axis = node.x, node.axis
    size = x.shape[axis]
    if node.op == "ArgMin":
        x = _in_opposite_order(op, x)
    if node.attr("select_last_index"):
        index = op.Sub(size - 1, op.ArgMax(op.slice(x, {axis: range(size - 1, -1, -1)}), axis=axis, keepdims=0))
    else:
        index = op.ArgMax(x, axis=axis, keepdims=0)
    return op.reshape(index, node.y.shape)


@rule("Hardmax")
def hardmax_by_comparing(node: Node, op: Builder) -> Outcome:
    """hardmax(x) is argmax(x) == position."""
    x, axis = node.x, node.axis
    return op.cast(op.Equal(op.ArgMax(x, axis=axis), along(range(x.shape[axis]), axis, x.rank)), x.dtype)


@rule("TopK")
def largest_on_last_axis(node: Node, op: Builder) -> Outcome:
    """smallest(x, k) is -largest(-x, k), and any axis is the last one of a Transpose."""
    last, largest = node.x.rank - 1, node.attr("largest")
    perm = to_position(node.x.rank, node.axis, last)
    x = node.x if largest else _in_opposite_order(op, node.x)
    ranked = op.emit("TopK", [op.transpose(x, perm), node.inputs[1]], {"axis": last}, outputs=2)
    values, indices = (op.transpose(y, inverse(perm)) for y in ranked)
    return values if largest else _in_opposite_order(op, values), indices


@rule("ReduceProd", fixes="operator")
def product_by_running_product(node: Node, op: Builder) -> Outcome:
    """prod(x) is cumprod(x)[-1]."""
    if not node.x.size:
        return None
    x = widened(op, safe_factors(op, node))
    for axis in reduced_axes(node):
        running = op.emit("CumProd", [x, axis], opset=_CUMPROD_OPSET)[0]
        x = op.slice(running, {axis: range(x.shape[axis] - 1, x.shape[axis])})
    return op.reshape(op.cast(x, node.y.dtype), node.y.shape)


@rule("CumSum")
def cumulate_in_blocks(node: Node, op: Builder) -> Outcome:
    """cumsum(x) is the cumsum within each block, plus the totals of the blocks before it.

    Few steps then work on a long axis, which chips cut badly.
    """
    x, axis = node.x, node.ints(1)[0] % node.x.rank
    size, reverse = x.shape[axis], node.attr("reverse")
    if size <= _LONGEST_BLOCK or not x.size:
        return None
    root = math.isqrt(size)
    length = min(range(root, 4 * root), key=lambda length: -size % length)
    padded = pad(op, x, {axis: (0, -size % length)})
    shape = [math.prod(x.shape[:axis]), padded.shape[axis] // length, length, math.prod(x.shape[axis + 1 :])]
    blocks = op.reshape(padded, shape if shape[-1] > 1 else shape[:-1])
    last = 0 if reverse else length - 1
    totals = op.slice(op.CumSum(blocks, 2, reverse=reverse), {2: range(last, last + 1)})
    within = op.CumSum(blocks, 2, reverse=reverse, exclusive=node.attr("exclusive") or None)
    y = op.Add(within, op.CumSum(totals, 1, reverse=reverse, exclusive=1))
    return op.slice(op.reshape(y, padded.shape), {axis: range(size)})


@rule("CumSum", "CumProd")
def cumulate_in_steps(node: Node, op: Builder) -> Outcome:
    """cumsum(x) is x after x[d:] += x[:-d] for d = 1, 2, 4 and so on.

    A triangular matrix would grow with the square of the length, and spread a NaN backwards.
    """
    x, axis = _terms(node, op)
    low, high = bounds(x)
    if node.op == "CumProd" and x.size and x.dtype.kind not in "iu" and max(-low, high) > 1:
        return None  # the product of a stretch could overflow although none from the start does
    size, combine = x.shape[axis], op.Add if node.op == "CumSum" else op.Mul
    for step in range(max(size - 1, 0).bit_length()):
        distance = 1 << step
        pairs = combine(op.slice(x, {axis: range(distance, size)}), op.slice(x, {axis: range(size - distance)}))
        if node.attr("reverse"):
            x = op.concat([pairs, op.slice(x, {axis: range(size - distance, size)})], axis)
        else:
            x = op.concat([op.slice(x, {axis: range(distance)}), pairs], axis)
    return op.cast(x, node.y.dtype)


@rule("CumSum", "CumProd")
def cumulate_in_order(node: Node, op: Builder) -> Outcome:
    """cumsum(x)[i] is cumsum(x)[i - 1] + x[i], which rounds just as the operator does."""
    x, axis = _terms(node, op)
    size = x.shape[axis]
    if size > limits.UNROLLED_STEPS:
        return f"it has {size} steps, and at most {limits.UNROLLED_STEPS} are unrolled"
    order = -1 if node.attr("reverse") else 1
    terms = [op.slice(x, {axis: range(index, index + 1)}) for index in range(size)]
    totals = list(accumulate(terms[::order], op.Add if node.op == "CumSum" else op.Mul))
    return op.cast(op.concat(totals[::order], axis), node.y.dtype)


def _terms(node: Node, op: Builder) -> tuple[Tensor, int]:
    """What an inclusive CumSum or CumProd would read to give the node's result, and its axis."""
    x, axis = widened(op, node.x), node.ints(1)[0] % node.x.rank
    if not node.attr("exclusive") or not x.size:
        return x, axis
    size = x.shape[axis]
    neutral = expand(op, op.scalar(0 if node.op == "CumSum" else 1, like=x), with_size(x.shape, axis, 1))
    if node.attr("reverse"):
        return op.concat([op.slice(x, {axis: range(1, size)}), neutral], axis), axis
    return op.concat([neutral, op.slice(x, {axis: range(size - 1)})], axis), axis


def _in_opposite_order(op: Builder, x: Tensor) -> Tensor:
    """Integers are complemented, since the least of them has no negative."""
    return op.BitwiseNot(x) if x.dtype.kind in "iu" else op.Neg(x)
