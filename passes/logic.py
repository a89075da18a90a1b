"""Writes comparisons and masks with the oldest few, and drops attention's NaN guard where no NaN can arise."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from .arranging import along
from .reading import either_order


@rule("Where", always=True)
def drop_needless_nan_guard(node: Node, op: Builder) -> Outcome:
    """PyTorch zeroes the NaN that Softmax gives for a row that is masked throughout. Most masks have no such row."""
    test, weights = node.x.made_by("IsNaN"), node.inputs[2]
    softmax = weights.made_by("Softmax")
    if test and softmax and test.x is weights and weights.shape == node.y.shape:
        return weights if _finite_in_every_row(softmax.x, softmax.axis - weights.rank) else None
    return None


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


def _finite_in_every_row(x: Tensor, axis: int) -> bool:
    """Whether each row along this axis, counted from the back, has a finite value and none that is +Inf or NaN."""
    masking = x.made_by("Add")
    for scores, mask in either_order(masking) if masking else ():
        if mask.constant and mask.rank >= -axis and (mask.values < np.inf).all():
            return _finite_throughout(scores) and bool(np.isfinite(mask.values).any(axis).all())
    return _finite_throughout(x)


def _finite_throughout(x: Tensor) -> bool:
    """A product of activations is taken to be finite, as a model whose products overflow has no result to keep."""
    if x.constant:
        return bool(np.isfinite(x.values).all())
    node = x.made_by("Add", "Div", "MatMul", "Mul", "Reshape", "Where")
    if node is None or node.op == "MatMul":
        return node is not None
    if node.op == "Div":
        return _finite_throughout(node.x) and node.inputs[1].constant and bool(node.inputs[1].values.all())
    return all(_finite_throughout(operand) for operand in node.inputs if operand.dtype.kind == "f")
