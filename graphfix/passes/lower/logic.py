"""Writes comparisons and masks with the oldest few operators."""

from functools import reduce

import numpy as np

from graphfix import Builder, Node, Outcome, rule

from ..helpers.movement import along
from ..helpers.placement import first_taken


@rule("IsNaN", "Equal")
def nan_by_comparing(node: Node, op: Builder) -> Outcome:
    """isnan(x) is not (x > -1 or x < 1), and x == x is its opposite."""
    x = node.x
    if node.op == "Equal" and node.inputs[1] is not x:
        return None
    if x.dtype.kind in "biuO":
        return op.constant(np.ones(x.shape, bool))
    is_number = op.Or(op.Greater(x, -1), op.Less(x, 1))
    return is_number if node.op == "Equal" else op.Not(is_number)


@rule("IsInf")
def inf_by_comparing(node: Node, op: Builder) -> Outcome:
    """x is infinite where x / 2 == x and x is not 0.

    A comparison with the largest float would fail on a chip that computes in half precision.
    """
    x = node.x
    signs = []
    if node.attr("detect_positive"):
        signs.append(op.Greater(x, 0))
    if node.attr("detect_negative"):
        signs.append(op.Less(x, 0))
    if not signs:
        return op.constant(np.zeros(x.shape, bool))
    return op.And(op.Equal(op.Mul(x, 0.5), x), reduce(op.Or, signs))


@rule("GreaterOrEqual", "LessOrEqual")
def inclusive_comparison(node: Node, op: Builder) -> Outcome:
    """a >= b is a > b or a == b. For integers, which have no NaN, it is not a < b."""
    a, b = node.inputs if node.op == "GreaterOrEqual" else node.inputs[::-1]
    return op.Not(op.Less(a, b)) if a.dtype.kind in "iu" else op.Or(op.Greater(a, b), op.Equal(a, b))


@rule("Xor", "Equal")
def parity_by_and(node: Node, op: Builder) -> Outcome:
    """a xor b is (a or b) and not (a and b), and a == b is its opposite."""
    a, b = node.inputs
    if a.dtype != bool:
        return None
    differ = op.And(op.Or(a, b), op.Not(op.And(a, b)))
    return differ if node.op == "Xor" else op.Not(differ)


@rule("Or", fixes="operator")
def or_by_and(node: Node, op: Builder) -> Outcome:
    """a or b is not (not a and not b)."""
    return first_taken(op, [node.inputs], lambda flags: op.Not(op.And(*map(op.Not, flags))))


@rule("BitwiseNot")
def complement_by_subtracting(node: Node, op: Builder) -> Outcome:
    """~x is -1 - x, or the type's largest value less x if it has no sign."""
    return op.Sub(-1 if node.x.dtype.kind == "i" else np.iinfo(node.x.dtype).max, node.x)


@rule("Trilu")
def triangle_by_mask(node: Node, op: Builder) -> Outcome:
    """triu(x, k) is where(column - row >= k, x, 0)."""
    rows, columns = node.x.shape[-2:]
    offsets = op.Sub(op.constant(range(columns)), along(range(rows), 0, 2))
    diagonal = node.input(1) or op.constant(0)
    kept = op.Not(op.Less(offsets, diagonal) if node.attr("upper") else op.Greater(offsets, diagonal))
    return op.And(kept, node.x) if node.x.dtype == bool else op.Where(kept, node.x, 0)


@rule("EyeLike")
def eye_as_constant(node: Node, op: Builder) -> Outcome:
    """eye(k) is row + k == column."""
    rows, columns = node.y.shape
    diagonal = op.Add(op.constant(along(range(rows), 0, 2)), node.attr("k"))
    return op.cast(op.Equal(diagonal, range(columns)), node.y.dtype)


@rule("OneHot")
def one_hot_by_comparing(node: Node, op: Builder) -> Outcome:
    """onehot(i) is where(i == position or i == position - depth, on, off)."""
    indices, _, values = node.inputs
    axis = node.attr("axis") % node.y.rank
    depth = node.y.shape[axis]
    if indices.dtype != np.int32:  # a narrower type could not hold every position
        indices = op.cast(indices, np.int64)
    indices = op.reshape(indices, [*indices.shape[:axis], 1, *indices.shape[axis:]])
    places = along(range(depth), axis, node.y.rank)
    hot = op.Or(op.Equal(indices, places), op.Equal(indices, places - depth))
    return op.Where(hot, op.slice(values, {0: range(1, 2)}), op.slice(values, {0: range(1)}))


@rule("Where")
def choose_flags_by_logic(node: Node, op: Builder) -> Outcome:
    """where(c, a, b) is (c and a) or (not c and b), for booleans."""
    condition, a, b = node.inputs
    if a.dtype == bool:
        return op.Or(op.And(condition, a), op.And(op.Not(condition), b))
    return None
