"""Moves Softmax, Reduce, ArgMax, TopK and Gather to an axis that the target takes, or reduces by other means."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, bounds, rule

from ..helpers.factors import safe_factors
from ..helpers.movement import with_size
from ..helpers.parameters import reduced_axes
from ..helpers.placement import Layout, first_taken, layouts
from ..helpers.stable import widened

_PAIRWISE = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}
_PAIRWISE_FLAGS = {"ReduceMax": "Or", "ReduceMin": "And"}
_INT32_RANGE = (-(1 << 31), (1 << 31) - 1)


@rule("ArgMax", "ArgMin", "Gather", "LogSoftmax", "Softmax", "TopK", fixes="form")
def run_on_another_axis(node: Node, op: Builder) -> Outcome:
    """An operator along one axis is the same operator along another, between Transposes."""

    def moved(layout: Layout) -> list[Tensor]:
        others = [op.reshape(x, [x.size]) for x in node.inputs[1:]]
        kept = 1 if node.op.startswith("Arg") else None
        results = op.like(node, [layout.enter(op, node.x), *others], axis=layout.axis, keepdims=kept)
        return [layout.leave(op, new, old.shape) for new, old in zip(results, node.outputs, strict=True)]

    return first_taken(op, layouts(node.x.shape, node.axis), moved) if node.y.size else None


@rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", fixes="form")
def reduce_on_another_axis(node: Node, op: Builder) -> Outcome:
    """A reduction over several axes is one for each, and Transposes can bring each to any place."""

    def reduced(x: Tensor, axis: int) -> Tensor | None:
        def moved(layout: Layout) -> Tensor:
            result = op.emit(node.op, [layout.enter(op, x), [layout.axis]])[0]
            return layout.leave(op, result, with_size(x.shape, axis, 1))

        return first_taken(op, layouts(x.shape, axis), moved)

    if node.op == "ReduceMean" and node.x.dtype.kind != "f":
        return "each step would round"
    x = node.x
    for axis in reduced_axes(node):
        if (step := reduced(x, axis)) is None:
            return None
        x = step
    return op.reshape(x, node.y.shape)


@rule("ReduceMax", "ReduceMean", "ReduceSum", fixes="operator")
def reduce_by_pooling(node: Node, op: Builder) -> Outcome:
    """A reduction is a pooling with one window that covers the reduced axes."""
    x, axes = node.x, reduced_axes(node)
    if x.dtype.kind != "f" or not x.size or op.target.refuses(node, "type"):
        return None
    count = x.size // node.y.size
    if node.op == "ReduceSum" and count.bit_count() > 1:
        return None  # mean * count is exact only for a power of two, and a sum of whole numbers must stay whole
    kept = [axis for axis in range(x.rank) if axis not in axes]
    width = x.shape[axes[-1]] if axes else 1
    height = count // width
    rows = x.shape[kept[-1]] if kept and height == 1 else 1
    planes = op.reshape(op.transpose(x, kept + axes), [1, node.y.size // rows, rows * height, width])
    pooling = "MaxPool" if node.op == "ReduceMax" else "AveragePool"
    (pooled,) = op.emit(pooling, [planes], {"kernel_shape": [height, width]})
    return op.reshape(op.Mul(pooled, count) if node.op == "ReduceSum" else pooled, node.y.shape)


@rule(*_PAIRWISE)
def reduce_in_pairs(node: Node, op: Builder) -> Outcome:
    """Reducing an axis is combining its one half with the other, and reducing the result."""
    if not node.x.size or op.target.refuses(node, "type") or op.target.refuses(node, "opset"):
        return None
    x = safe_factors(op, node) if node.op == "ReduceProd" else node.x
    if node.op in ("ReduceProd", "ReduceSum"):
        x = widened(op, x)
    saturates = node.op == "ReduceSum" and x.dtype == np.int32 and bounds(node.y) == _INT32_RANGE
    if saturates:
        if not op.target.takes(np.int64):
            return "the sum may overflow, where Add wraps around and ReduceSum does not"
        x = op.cast(x, np.int64)
    combine = getattr(op, _PAIRWISE_FLAGS[node.op] if x.dtype == bool else _PAIRWISE[node.op])
    for axis in reduced_axes(node):
        while half := x.shape[axis] // 2:
            spans = range(half), range(half, 2 * half), range(2 * half, x.shape[axis])
            first, second, odd = (op.slice(x, {axis: span}) for span in spans)
            x = op.concat([combine(first, second), odd], axis)
    if saturates:
        x = op.Clip(x, *_INT32_RANGE)
    return op.reshape(op.cast(x, node.y.dtype), node.y.shape)
