"""Does in floats the int64 arithmetic that may not fit int32, where only a float is made of it, as of a mask's sum."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, fits, rule
from graphfix.families import MOVEMENT_OPS

_INT32 = np.dtype(np.int32)
_SAFELY_IN_INT32 = 2.0**30
# Rounding to float32 keeps the order of values, so it may come before these as well as after.
_ORDERING_OPS = MOVEMENT_OPS | {"Abs", "Clip", "Max", "Min", "Neg", "ReduceMax", "ReduceMin"}
_SUMMING_OPS = ("CumSum", "ReduceSum")


@rule("Cast", always=True)
def sum_counts_in_floats(node: Node, op: Builder) -> Outcome:
    """float(sum(n)) is sum(float(n)), and likewise for products and extremes. Only past 2^24 does it round."""
    wide = node.x.made_by(*_ORDERING_OPS, *_SUMMING_OPS, "Mul")
    if wide is None or node.y.dtype != np.float32 or not _is_too_wide(node.x, op):
        return None
    if wide.attr("reduction", "none") != "none":
        return None
    if wide.op == "Mul" and any(x.constant for x in wide.inputs):
        return None  # a factor that takes a value past int32 makes no count, but a time or a hash
    assert wide.schema
    group = wide.schema.outputs[0].group
    inputs = [
        op.cast(x, np.float32) if x.name and wide.schema.input(index).group == group else x
        for index, x in enumerate(wide.inputs)
    ]
    return op.like(wide, inputs)[wide.outputs.index(node.x)]


@rule("Cast", always=True)
def add_counts_in_floats(node: Node, op: Builder) -> Outcome:
    """float(a + b) is float(a) + float(b) if that is large, and else the sum in int32, which then has not wrapped."""
    wide = node.x.made_by("Add", "Sub")
    if wide is None or node.y.dtype != np.float32 or not _is_too_wide(node.x, op):
        return None
    if not all(fits(x, _INT32) and not x.constant for x in wide.inputs):
        return None
    rounded, wrapped = (op.like(wide, [op.cast(x, dtype) for x in wide.inputs])[0] for dtype in (np.float32, _INT32))
    return op.Where(op.Less(op.Abs(rounded), _SAFELY_IN_INT32), op.cast(wrapped, np.float32), rounded)


@rule("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", fixes="type")
def compare_counts_in_floats(node: Node, op: Builder) -> Outcome:
    """a < b is float(a) < float(b), if one of them is small enough for float32 to hold it and its neighbours."""
    small, wide = sorted(node.inputs, key=lambda x: _is_too_wide(x, op))
    if not _is_too_wide(wide, op) or not fits(small, np.dtype(np.int16)):
        return None
    return op.like(node, [op.cast(x, np.float32) for x in node.inputs])


def _is_too_wide(x: Tensor, op: Builder) -> bool:
    is_computed = x.producer is not None and not x.constant
    return x.dtype == np.int64 and not op.target.takes(np.int64) and is_computed and not fits(x, _INT32)
