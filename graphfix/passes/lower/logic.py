"""Writes comparisons and masks with the oldest few operators."""

import numpy as np

from graphfix import Builder, Node, Outcome, rule

from ..helpers.movement import along


@rule("IsNaN", "Equal")
def nan_by_comparing(node: Node, op: Builder) -> Outcome:
    """NaN alone is neither above -1 nor below 1."""
    x = node.x
    if node.op == "Equal" and node.inputs[1] is not x:
        return None
    is_number = op.Or(op.Greater(x, -1), op.Less(x, 1)) if x.dtype.kind == "f" else op.constant(np.ones(x.shape, bool))
    return is_number if node.op == "Equal" else op.Not(is_number)


@rule("IsInf")
def inf_by_comparing(node: Node, op: Builder) -> Outcome:
    largest = np.finfo(node.x.dtype).max
    above = op.Greater(node.x, largest) if node.attr("detect_positive") else op.constant(np.zeros(node.x.shape, bool))
    return op.Or(above, op.Less(node.x, -largest)) if node.attr("detect_negative") else above


@rule("GreaterOrEqual", "LessOrEqual")
def inclusive_comparison(node: Node, op: Builder) -> Outcome:
    """Not(Less) would be wrong for NaN, so only integers get it."""
    a, b = node.inputs if node.op == "GreaterOrEqual" else node.inputs[::-1]
    return op.Or(op.Greater(a, b), op.Equal(a, b)) if a.dtype.kind == "f" else op.Not(op.Less(a, b))


@rule("Xor", "Equal")
def parity_by_and(node: Node, op: Builder) -> Outcome:
    a, b = node.inputs
    if a.dtype != bool:
        return None
    differ = op.And(op.Or(a, b), op.Not(op.And(a, b)))
    return differ if node.op == "Xor" else op.Not(differ)


@rule("BitwiseNot")
def complement_by_subtracting(node: Node, op: Builder) -> Outcome:
    return op.Sub(-1 if node.x.dtype.kind == "i" else np.iinfo(node.x.dtype).max, node.x)


@rule("Trilu")
def triangle_by_mask(node: Node, op: Builder) -> Outcome:
    rows, columns = node.x.shape[-2:]
    offsets, diagonal = np.arange(columns) - np.arange(rows)[:, None], node.input(1) or op.constant(0)
    kept = op.Not(op.Less(offsets, diagonal) if node.attr("upper") else op.Greater(offsets, diagonal))
    return op.And(kept, node.x) if node.x.dtype == bool else op.Where(kept, node.x, 0)


@rule("EyeLike")
def eye_as_constant(node: Node, op: Builder) -> Outcome:
    rows, columns = node.y.shape
    return op.cast(
        op.Equal(op.Add(op.constant(along(range(rows), 0, 2)), node.attr("k")), range(columns)), node.y.dtype
    )


@rule("OneHot")
def one_hot_by_comparing(node: Node, op: Builder) -> Outcome:
    indices, _, values = node.inputs
    axis = node.attr("axis") % node.y.rank
    depth, indices = node.y.shape[axis], indices if indices.dtype.kind == "i" else op.cast(indices, np.int64)
    indices = op.reshape(indices, [*indices.shape[:axis], 1, *indices.shape[axis:]])
    places = along(range(depth), axis, node.y.rank)
    hot = op.Or(op.Equal(indices, places), op.Equal(indices, places - depth))
    return op.Where(hot, op.slice(values, {0: range(1, 2)}), op.slice(values, {0: range(1)}))


@rule("Where")
def choose_flags_by_logic(node: Node, op: Builder) -> Outcome:
    condition, a, b = node.inputs
    if a.dtype == bool:
        return op.Or(op.And(condition, a), op.And(op.Not(condition), b))
    return None
