"""Writes basic arithmetic that the target lacks with the basic arithmetic that it has."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, bounds, rule

from ..helpers.placement import first_taken

_WHOLE_IN_FLOAT32 = 1 << 24


@rule("Neg", fixes="operator")
def negate_by_product(node: Node, op: Builder) -> Outcome:
    return op.Mul(node.x, -1)


@rule("Sub")
def subtract_by_adding(node: Node, op: Builder) -> Outcome:
    if node.x.dtype.kind not in "fi":
        return None
    return first_taken(op, [node.inputs[1]], lambda b: op.Add(node.x, op.Mul(b, -1)))


@rule("Div", fixes="operator")
def divide_by_product(node: Node, op: Builder) -> Outcome:
    """By the divisor's reciprocal, if that is a constant or the target can compute it."""
    a, b = node.inputs
    if a.dtype.kind != "f":
        return None
    inverse = first_taken(op, (op.Reciprocal, lambda x: op.Pow(x, -1.0)), lambda invert: invert(b))
    return None if inverse is None else op.Mul(a, inverse)


@rule("Max", "Min", fixes="operator")
def extreme_by_its_opposite(node: Node, op: Builder) -> Outcome:
    if node.x.dtype.kind != "f":
        return None
    opposite = op.emit("Min" if node.op == "Max" else "Max", [op.Neg(x) for x in node.inputs])[0]
    return None if opposite.producer and op.target.refuses(opposite.producer) else op.Neg(opposite)


@rule("Abs", fixes="operator")
def abs_by_max(node: Node, op: Builder) -> Outcome:
    return op.Max(node.x, op.Neg(node.x)) if node.x.dtype.kind == "f" else None


@rule("Ceil", "Floor", fixes="operator")
def round_the_other_way(node: Node, op: Builder) -> Outcome:
    opposite = op.Floor if node.op == "Ceil" else op.Ceil
    return first_taken(op, [opposite], lambda rounded: op.Mul(rounded(op.Mul(node.x, -1)), -1))


@rule("Sign", fixes="operator")
def sign_by_where(node: Node, op: Builder) -> Outcome:
    """Zero and NaN are their own sign."""
    if node.x.dtype.kind == "u":
        return None
    return first_taken(op, [node.x], lambda x: op.Where(op.Less(0, x), 1, op.Where(op.Less(x, 0), -1, x)))


@rule("Greater", "Less", fixes="operator")
def compare_the_other_way(node: Node, op: Builder) -> Outcome:
    mirror = "Less" if node.op == "Greater" else "Greater"
    return first_taken(op, [mirror], lambda name: op.emit(name, node.inputs[::-1]))


@rule("ArgMax", "ArgMin", "CumSum", "NonZero", "ReduceMax", "ReduceMin", "ReduceSum", fixes="form", open_shapes=True)
def count_in_floats(node: Node, op: Builder) -> Outcome:
    """Whole numbers that float32 holds exactly. To NonZero, any size will do."""
    x = node.x
    if x.dtype.kind not in "biu" or (node.op != "NonZero" and not (_fits_float(x) and _fits_float(node.y))):
        return None
    results = first_taken(op, [np.float32], lambda dtype: op.like(node, [op.cast(x, dtype), *node.inputs[1:]]))
    return results and op.cast(results[0], node.y.dtype)


def _fits_float(x: Tensor) -> bool:
    return max(map(abs, bounds(x))) <= _WHOLE_IN_FLOAT32
