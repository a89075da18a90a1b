"""Writes basic arithmetic that the target lacks with the basic arithmetic that it has."""

import numpy as np

from graphfix import Builder, Node, Outcome, rule

from ..helpers.placement import first_taken
from ..helpers.precision import whole_in_float32
from ..helpers.readers import ROUNDING_FOLLOWS, is_phase, is_rounded_later


@rule("Neg", fixes="operator")
def negate_by_product(node: Node, op: Builder) -> Outcome:
    """-x is x * -1."""
    return op.Mul(node.x, -1)


@rule("Sub")
def subtract_by_adding(node: Node, op: Builder) -> Outcome:
    """a - b is a + b * -1."""
    if node.x.dtype.kind not in "fi":
        return None
    return first_taken(op, [node.inputs[1]], lambda b: op.Add(node.x, op.Mul(b, -1)))


@rule("Div", fixes="operator")
def divide_by_product(node: Node, op: Builder) -> Outcome:
    """a / b is a * (1 / b), where b is a constant or the target has a reciprocal."""
    a, b = node.inputs
    if a.dtype.kind != "f":
        return None
    inverse = first_taken(op, (op.Reciprocal, lambda x: op.Pow(x, -1.0)), lambda invert: invert(b))
    if inverse is None:
        return None
    if b.constant and np.isinf(inverse.values[b.values != 0]).any():
        return f"the reciprocal of {b.name!r} overflows"
    by_power_of_two = b.constant and (np.abs(np.frexp(b.values.astype(float))[0]) == 0.5).all()
    is_exact = by_power_of_two or a.is_all(1)
    if not is_exact and is_rounded_later(node.y):
        return ROUNDING_FOLLOWS
    if not is_exact and is_phase(node.y):
        return "it rounds differently, and a sine follows, which magnifies that in a large angle"
    return op.Mul(a, inverse)


@rule("Max", "Min", fixes="operator")
def extreme_by_its_opposite(node: Node, op: Builder) -> Outcome:
    """max(a, b) is -min(-a, -b), and the other way round."""
    if node.x.dtype.kind != "f":
        return None
    opposite = op.emit("Min" if node.op == "Max" else "Max", [op.Neg(x) for x in node.inputs])[0]
    return None if opposite.producer and op.target.refuses(opposite.producer) else op.Neg(opposite)


@rule("Abs", fixes="operator")
def abs_by_max(node: Node, op: Builder) -> Outcome:
    """|x| is max(x, -x)."""
    return op.Max(node.x, op.Neg(node.x)) if node.x.dtype.kind == "f" else None


@rule("Ceil", "Floor", fixes="operator")
def round_the_other_way(node: Node, op: Builder) -> Outcome:
    """ceil(x) is -floor(-x), and the other way round."""
    opposite = op.Floor if node.op == "Ceil" else op.Ceil
    return first_taken(op, [opposite], lambda rounded: op.Mul(rounded(op.Mul(node.x, -1)), -1))


@rule("Sign", fixes="operator")
def sign_by_where(node: Node, op: Builder) -> Outcome:
    """sign(x) is 1 where x > 0, -1 where x < 0, and x elsewhere. For integers it is clip(x, -1, 1)."""
    if node.x.dtype.kind == "u":
        return op.Min(node.x, 1)
    if node.x.dtype.kind == "i":
        return op.Clip(node.x, -1, 1)
    return first_taken(op, [node.x], lambda x: op.Where(op.Less(0, x), 1, op.Where(op.Less(x, 0), -1, x)))


@rule("Greater", "Less", fixes="operator")
def compare_the_other_way(node: Node, op: Builder) -> Outcome:
    """a > b is b < a."""
    mirror = "Less" if node.op == "Greater" else "Greater"
    return first_taken(op, [mirror], lambda name: op.emit(name, node.inputs[::-1]))


@rule(
    "ArgMax",
    "ArgMin",
    "CumSum",
    "NonZero",
    "ReduceMax",
    "ReduceMin",
    "ReduceSum",
    "TopK",
    fixes="form",
    open_shapes=True,
)
def count_in_floats(node: Node, op: Builder) -> Outcome:
    """f(n) is int(f(float(n))) for whole numbers up to 2^24."""
    x = node.x
    if x.dtype.kind not in "biu":
        return None
    # No integer rounds to zero, so any size will do for NonZero.
    if node.op != "NonZero" and not (whole_in_float32(x) and whole_in_float32(node.y)):
        return "its integers may be past 2^24, where float32 skips some"
    results = first_taken(op, [np.float32], lambda dtype: op.like(node, [op.cast(x, dtype), *node.inputs[1:]]))
    return None if results is None else [op.cast(results[0], node.y.dtype), *results[1:]]
