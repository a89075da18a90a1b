"""Finds out whether float32 can stand in for float64, or a model relies on the extra digits or range.

The unit of judgement is a connected stretch of float64 nodes, since one node's rounding does harm only in a later one.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from graphfix import Node, Tensor, bounds
from graphfix.families import BROADCASTING_OPS, MOVEMENT_OPS, STEP_OPS, UNARY_OPS

from .readers import later_readers

WHOLE_IN_FLOAT32 = 1 << 24
# float32 rounds a smaller number by less than 1e-4.
_HARMLESS_OFFSET = 1 << 11
# A few such factors leave ordinary values within the range of float32.
_HARMLESS_FACTOR = 1 << 32
_SUMS = ("Add", "Sub", "Sum")
_ROUNDINGS = ("Ceil", "Floor", "Round")
_EXACT_OPS = MOVEMENT_OPS | {*_ROUNDINGS, "Abs", "Cast", "Clip", "Max", "Min", "Neg", "ReduceMax", "ReduceMin", "Relu"}
_MAGNIFYING_OPS = (STEP_OPS - {"ArgMax", "ArgMin", "Hardmax", "TopK"}) | {"Cos", "Sin", "Tan"}
# These pass on a value's relative error, and add at most their own rounding.
_STEADY_OPS = (_EXACT_OPS - set(_ROUNDINGS)) | {"ArgMax", "ArgMin", "Reciprocal", "Shape", "Sigmoid", "Sqrt", "Tanh"}


class _Digits(IntEnum):
    """What a float64 tensor would lose as float32."""

    WHOLE = 0
    """Nothing, as it holds small whole numbers."""
    EXACT = 1
    ROUNDED = 2
    WIDE = 3
    """The last digits of integers that may be past 2^24, such as timestamps."""


def whole_in_float32(x: Tensor) -> bool:
    """Whether x provably stays where float32 has every whole number."""
    low, high = bounds(x)
    return max(-low, high) <= WHOLE_IN_FLOAT32


def is_port_cast(node: Node) -> bool:
    """Whether this Cast was put in to give one of the model's inputs or outputs another type."""
    return node.op == "Cast" and node.source is None and not node.lineage


def why_float64_is_needed(x: Tensor, narrowing_rule: str) -> str | None:
    """The reason why the stretch around x must stay float64, if it has one.

    A model with float64 ports mostly has them by accident, so only large offsets and integers count there. A model that
    casts to float64 and back does so on purpose, so only work that is plainly harmless is narrowed.
    """
    nodes = []
    for node in _stretch(x):
        if is_port_cast(node) or any(name == narrowing_rule for name, _ in node.lineage):
            return None  # the stretch was judged as a whole before its first node was narrowed
        nodes.append(node)
    on_purpose = not any(tensor.is_port for node in nodes for tensor in _doubles(node.tensors))
    digits: dict[Tensor, _Digits] = {}
    for node in _producers_first(nodes):
        operands = _doubles(node.inputs)
        for operand in operands:
            if operand.constant and not _in_range(operand.values):
                return f"{operand.name!r} is out of the range of float32"
            if operand not in digits:
                digits[operand] = _digits_of_source(operand)
        read = [digits[operand] for operand in operands]
        result = _digits_of_result(node, read)
        if _magnifies(node, read) or (on_purpose and not _is_harmless(node, read, result)):
            return f"float32 is too coarse for the {node.op} that gives {node.y.name!r}"
        digits.update(dict.fromkeys(_doubles(node.outputs), result))
    return None


def _doubles(tensors: list[Tensor]) -> list[Tensor]:
    return [x for x in tensors if x.name and x.dtype == np.float64]


def _stretch(start: Tensor) -> Iterator[Node]:
    """The nodes that computed float64 tensors connect with this one, nearest first."""
    tensors, seen = [start], set()
    for x in tensors:
        for node in (*x.inputs, *x.consumers):
            if node not in seen:
                seen.add(node)
                tensors += [tensor for tensor in _doubles(node.tensors) if not tensor.constant]
                yield node


def _producers_first(nodes: list[Node]) -> Iterator[Node]:
    waiting = {node: {x.producer for x in _doubles(node.inputs) if not x.constant} - {None} for node in nodes}
    ready = [node for node in nodes if not waiting[node]]
    for node in ready:
        yield node
        for reader in dict.fromkeys(node.readers):
            if node in waiting.get(reader, ()):
                waiting[reader].remove(node)
                if not waiting[reader]:
                    ready.append(reader)


def _in_range(values: np.ndarray) -> bool:
    peak = np.abs(values[np.isfinite(values)]).max(initial=0)
    single = np.finfo(np.float32)
    return bool(peak == 0 or single.tiny <= peak <= single.max)


def _digits_of_source(x: Tensor) -> _Digits:
    if not x.constant or not np.array_equal(x.values, x.values.astype(np.float32)):
        return _Digits.ROUNDED
    whole = np.array_equal(x.values, np.floor(x.values)) and whole_in_float32(x)
    return _Digits.WHOLE if whole else _Digits.EXACT


def _digits_of_result(node: Node, read: list[_Digits]) -> _Digits:
    if node.op == "Cast" and node.x.dtype.kind in "biu":
        return _Digits.WHOLE if whole_in_float32(node.x) else _Digits.WIDE
    worst = max(read, default=_Digits.EXACT)
    if node.op in _EXACT_OPS:
        return worst
    if worst == _Digits.WHOLE:
        if node.op in ("Add", "Mod", "Mul", "Sub") and whole_in_float32(node.y):
            return _Digits.WHOLE
        if node.op == "Div" and all(reader.op in ("Cast", "Ceil", "Floor") for reader in node.readers):
            return _Digits.EXACT  # such a quotient never rounds across a whole number
    rescaled = node.op in BROADCASTING_OPS and any(x.constant for x in node.inputs)
    if worst == _Digits.WIDE and (rescaled or node.op == "ReduceMean"):
        return _Digits.WIDE
    return _Digits.ROUNDED


def _magnifies(node: Node, read: list[_Digits]) -> bool:
    """Whether the node could turn the rounding of what it reads into a large error."""
    if max(read, default=_Digits.EXACT) <= _Digits.EXACT:
        return False
    if node.op in _SUMS:
        if any(x.constant for x in node.inputs):
            return _cancels_large_offset(node)
        return min(read) == _Digits.WIDE
    return _Digits.WIDE in read and _needs_last_digits(node)


def _needs_last_digits(node: Node) -> bool:
    return node.op in _MAGNIFYING_OPS or (node.op == "Cast" and node.y.dtype.kind in "biu")


def _is_harmless(node: Node, read: list[_Digits], result: _Digits) -> bool:
    """Whether float32 plainly gives the same, to its own precision."""
    if max(read, default=_Digits.EXACT) <= _Digits.EXACT:
        one_rounding = node.op in UNARY_OPS or (node.op in BROADCASTING_OPS and len(read) <= 2)
        is_final = _is_last(node) or node.y.dtype != np.float64
        if result <= _Digits.EXACT or (is_final and (one_rounding or node.op == "Softmax")):
            return True
    if node.op in _STEADY_OPS or (node.op == "Div" and node.x.is_all(1)):
        return not _needs_last_digits(node)
    if _is_offset(node):  # it may cancel, so only more of a normalization may follow
        later = [reader for reader in later_readers(node.y) if _doubles(reader.inputs)]
        return all(reader.op in _EXACT_OPS or _is_offset(reader) or _is_scaling(reader) for reader in later)
    return _is_scaling(node)


def _is_offset(node: Node) -> bool:
    return node.op in ("Add", "Sub") and any(x.constant for x in node.inputs)


def _is_scaling(node: Node) -> bool:
    if node.op not in ("Div", "Mul"):
        return False
    factors = node.inputs if node.op == "Mul" else node.inputs[1:]
    sizes = [np.abs(x.values[x.values != 0]) for x in factors if x.constant]
    return any(((size >= 1 / _HARMLESS_FACTOR) & (size <= _HARMLESS_FACTOR)).all() for size in sizes)


def _is_last(node: Node) -> bool:
    return all(reader.op == "Cast" and reader.y.dtype.kind == "f" for reader in node.readers)


def _cancels_large_offset(node: Node) -> bool:
    """Whether a constant that is added or subtracted is large, measured in the units that the result is scaled to."""
    offset = next(x.values for x in node.inputs if x.constant)
    if _masks(node, offset) or (node.op != "Sub" and _is_last(node) and (offset >= 0).all()):
        return False
    y = node.y
    while y.uses == len(y.consumers) == 1 and (scaling := y.consumers[0]).op in ("Div", "Mul"):
        factor = scaling.inputs[1] if scaling.x is y else scaling.x
        if not factor.constant or (scaling.op == "Div" and scaling.x is not y):
            break
        with np.errstate(all="ignore"):
            offset = offset * factor.values if scaling.op == "Mul" else offset / factor.values
        y = scaling.y
    return bool((np.abs(offset) > _HARMLESS_OFFSET).any())


def _masks(node: Node, offset: np.ndarray) -> bool:
    """Whether the node applies a constant mask, or is the 1 - mask of a mask from outside."""
    large = np.abs(offset) > _HARMLESS_OFFSET
    if large.any() and not large.all() and _leads_to_softmax(node):
        return True
    if node.op != "Sub":
        return bool(offset.max(initial=-np.inf) == 0 and np.unique(offset).size <= 2)
    x = node.inputs[1] if node.x.constant else node.x
    while moved := x.made_by("Expand", "Reshape", "Slice", "Unsqueeze"):
        x = moved.x
    return bool((offset == 1).all()) and (x.producer is None or x.producer.op == "Cast")


def _leads_to_softmax(node: Node) -> bool:
    while node.op in (*_SUMS, "Cast", "Reshape", "Where") and len(node.readers) == 1:
        node = node.readers[0]
    return node.op in ("LogSoftmax", "Softmax")
