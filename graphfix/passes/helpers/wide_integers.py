"""Finds the signs that a 64-bit input holds more than int32 can, as timestamps and hashes do."""

import numpy as np

from graphfix import Node, Tensor

from .reachable import reachable
from .readers import PLAIN_OPS

_INT32_END, _INT64_END = 2.0**31, 2.0**63
# Vocabularies and the sides of images are smaller.
_LARGE = 1e6
# From nanoseconds to seconds, each unit of time is this many of the last.
_UNIT_STEP = 1000
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def looks_wider_than_int32(port: Tensor) -> bool:
    """Whether the constants that the input meets are made for larger numbers than token ids, masks and indices."""
    readers = (reader for x in reachable(port, _results, kinds="fiu") for reader in x.consumers)
    return any(_is_made_for_wide_values(reader, x) for reader in readers for x in reader.inputs if x.constant)


def _results(x: Tensor) -> list[Tensor]:
    """What plain arithmetic makes of x's own values, and not of those that x indexes."""
    if x.dtype == np.int32:
        return []
    readers = [node for node in x.consumers if node.op in PLAIN_OPS]
    return [node.y for node in readers if node.op == "Cast" or node.y.dtype == x.dtype]


def _is_made_for_wide_values(node: Node, constant: Tensor) -> bool:
    if node.op not in (*_COMPARISONS, "Add", "Div", "Mod", "Mul", "Sub") or not constant.size:
        return False
    peak = np.abs(constant.values.astype(float)).max()
    past_int32 = bool(_INT32_END < peak < _INT64_END)  # the type's own extremes only stand for "no limit"
    if constant.dtype.kind == "f":  # a mask is also scaled by a huge number, but never has one taken off
        return past_int32 and node.op == "Sub"
    if constant.dtype.itemsize < 8:
        return False
    if node.op in _COMPARISONS:
        return past_int32
    changes_unit = node.op in ("Div", "Mod") and constant is not node.x and not (constant.values % _UNIT_STEP).any()
    return changes_unit or bool(peak >= _LARGE)
