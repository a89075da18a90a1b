"""Does in floats the int64 arithmetic that may not fit int32, where only a float is made of it, as of a mask's sum."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, fits, rule
from graphfix.families import MOVEMENT_OPS

from ..helpers.reachable import reachable

_INT32 = np.dtype(np.int32)
_SAFELY_IN_INT32 = 2.0**30
# Rounding to float32 keeps the order of values, so it may come before these as well as after.
_ORDERING_OPS = MOVEMENT_OPS | {"Abs", "Clip", "Max", "Min", "Neg", "ReduceMax", "ReduceMin"}


@rule("Cast", always=True)
def sum_counts_in_floats(node: Node, op: Builder) -> Outcome:
    """float(sum(n)) is sum(float(n)), and likewise for products and extremes. Only past 2^24 does it round."""
    wide = _counting_node(node.x)
    if wide is None or node.y.dtype != np.float32 or not _is_wide_count(node.x, op):
        return None
    inputs = [op.cast(x, np.float32) if _is_counted(wide, index) else x for index, x in enumerate(wide.inputs)]
    return op.like(wide, inputs)[wide.outputs.index(node.x)]


@rule("Cast", always=True)
def add_counts_in_floats(node: Node, op: Builder) -> Outcome:
    """float(a + b) is float(a) + float(b) if that is large, and else the sum in int32, which then has not wrapped."""
    wide = _sum_of_two(node.x)
    if wide is None or node.y.dtype != np.float32 or not _is_wide_count(node.x, op):
        return None
    rounded, wrapped = (op.like(wide, [op.cast(x, dtype) for x in wide.inputs])[0] for dtype in (np.float32, _INT32))
    return op.Where(op.Less(op.Abs(rounded), _SAFELY_IN_INT32), op.cast(wrapped, np.float32), rounded)


@rule("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", fixes="type")
def compare_counts_in_floats(node: Node, op: Builder) -> Outcome:
    """a < b is float(a) < float(b), if one of them is small enough for float32 to hold it and its neighbours."""
    small, wide = sorted(node.inputs, key=lambda x: _is_wide_count(x, op))
    if not _is_wide_count(wide, op) or not fits(small, np.dtype(np.int16)):
        return None
    return op.like(node, [op.cast(x, np.float32) for x in node.inputs])


def _is_wide_count(x: Tensor, op: Builder) -> bool:
    """Whether x may not fit int32, and these rules lead from it all the way back to tensors that do."""
    if x.dtype != np.int64 or op.target.takes(np.int64) or fits(x, _INT32):
        return False

    def wide_operands(y: Tensor) -> list[Tensor]:
        node = _counting_node(y)
        if node is None:
            return []
        return [x for index, x in enumerate(node.inputs) if _is_counted(node, index) and not fits(x, _INT32)]

    return all(y.constant or _counting_node(y) or _sum_of_two(y) for y in reachable(x, wide_operands, kinds="i"))


def _counting_node(y: Tensor) -> Node | None:
    node = y.made_by(*_ORDERING_OPS, "CumSum", "Mul", "ReduceSum")
    if node is None or node.attr("reduction", "none") != "none":
        return None
    # A constant factor that takes a value past int32 makes no count, but a time or a hash.
    return None if node.op == "Mul" and any(x.constant for x in node.inputs) else node


def _sum_of_two(y: Tensor) -> Node | None:
    node = y.made_by("Add", "Sub")
    return node if node and all(fits(x, _INT32) and not x.constant for x in node.inputs) else None


def _is_counted(node: Node, index: int) -> bool:
    """Whether this operand has the result's type, and is no axis or index."""
    assert node.schema
    return bool(node.input(index)) and node.schema.input(index).group == node.schema.outputs[0].group
