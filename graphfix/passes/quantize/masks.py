"""Shrinks attention masks, whose huge values would leave the scores none of 8 bits' levels."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule
from graphfix.families import MOVEMENT_OPS

_HUGE = 1000
# A weight of exp(-17) is lost in float32's rounding.
_MARGIN = 17
_SAME_WEIGHTS = 1e-5
_REACH = 12
_CARRYING_OPS = MOVEMENT_OPS | {"Add", "Cast", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Sum"}


@rule(
    "MatMul",
    always=True,
    samples_only=True,
    assumes="A mask was shrunk. That has the same effect while it hides no row entirely, and attention scores spread "
    "no further than on your samples",
)
def shrink_mask(node: Node, op: Builder) -> Outcome:
    """softmax(s + m)·v stays the same when m's huge negative values become -(max s - min s + 17).

    A Where that guards the weights against NaN goes too, as no row is all -Inf any more.
    """
    operands = [_with_shrunk_mask(op, x, node.role) for x in node.inputs]
    if not any(operands):
        return None
    return op.MatMul(*(new or old for new, old in zip(operands, node.inputs, strict=True)))


def _with_shrunk_mask(op: Builder, weights: Tensor, role: str) -> Tensor | None:
    if weights.uses > 1 or not weights.size or not weights.producer or weights.producer.role != role:
        return None
    if move := weights.made_by("Cast", "Reshape", "Transpose"):
        moved = _with_shrunk_mask(op, move.x, role)
        return moved and op.like(move, [moved, *move.inputs[1:]])[0]
    softmax = weights.made_by("Softmax") or _guarded_softmax(weights)
    if softmax is None or (bare := _shrunk(op, softmax.x, 0, role)) is None:
        return None

    def weights_at(depth: float) -> Tensor:
        return op.like(softmax, [_shrunk(op, softmax.x, depth, role)])[0]

    rows = [softmax.axis]
    spread = op.Sub(op.ReduceMax(bare, rows), op.ReduceMin(bare, rows))
    # One pass over the samples answers both questions: a row that no depth serves counts as too wide.
    is_served = op.Less(op.ReduceL1(op.Sub(weights_at(_HUGE), weights), rows), _SAME_WEIGHTS)
    depth = float(op.statistics(op.Where(is_served, spread, _HUGE)).maximum) + _MARGIN
    return weights_at(depth) if 0 < depth < _HUGE else None


def _guarded_softmax(guarded: Tensor) -> Node | None:
    """The Softmax whose result a Where both tests and passes on."""
    where = guarded.made_by("Where")
    if where is None:
        return None
    fill, weights = sorted(where.inputs[1:], key=lambda x: not x.constant)
    is_guard = fill.is_all(0) and weights.shape == guarded.shape and _is_tested(weights, where.x)
    return weights.made_by("Softmax") if is_guard else None


def _is_tested(weights: Tensor, condition: Tensor) -> bool:
    """For NaN, in any of the spellings that lowering leaves."""
    node = condition.made_by("And", "Equal", "Greater", "IsNaN", "Less", "Not", "Or")
    return node is not None and all(
        x is weights or x.is_all(1) or x.is_all(-1) or _is_tested(weights, x) for x in node.inputs
    )


def _shrunk(op: Builder, x: Tensor, depth: float, role: str, reach: int = _REACH) -> Tensor | None:
    """x, made again with this depth for each huge value. None if it has none."""
    if x.dtype.kind != "f" or not x.static or not x.size:
        return None
    if x.constant:
        is_huge = np.abs(x.values) >= _HUGE
        return op.constant(np.where(is_huge, np.sign(x.values) * depth, x.values), x.dtype) if is_huge.any() else None
    node = x.producer
    if node is None or node.role != role:
        return op.Max(x, -depth) if op.statistics(x).minimum <= -_HUGE else None
    if node.op not in _CARRYING_OPS or not node.readable or not reach:
        return None
    if node.op in ("Div", "Mul"):
        return _shrunk_product(op, node, depth, reach)
    masks = [_shrunk(op, operand, depth, role, reach - 1) for operand in node.inputs]
    if not any(masks):
        return None
    return op.like(node, [mask or old for mask, old in zip(masks, node.inputs, strict=True)])[node.outputs.index(x)]


def _shrunk_product(op: Builder, node: Node, depth: float, reach: int) -> Tensor | None:
    """A mask may be scaled by a number, or turned on and off by a switch."""
    for index, operand in enumerate(node.inputs if node.op == "Mul" else node.inputs[:1]):
        other = node.inputs[1 - index]
        if other.constant and other.size == 1 and abs(other.values.item()) >= _HUGE and node.op == "Mul":
            other = op.constant(np.sign(other.values))  # a mask that was spelt as two factors needs only one
        if other.constant and other.size == 1 and (factor := abs(other.values.item())):
            mask = _shrunk(op, operand, depth / factor if node.op == "Mul" else depth * factor, node.role, reach - 1)
        else:
            mask = _shrunk(op, operand, depth, node.role, reach - 1) if node.op == "Mul" else None
            mask = mask if mask and _is_switch(op, other) else None
        if mask:
            return op.like(node, [mask, other])[0]
    return None


def _is_switch(op: Builder, x: Tensor) -> bool:
    found = op.statistics(x)
    return (float(found.minimum), float(found.maximum)) in {(0, 0), (0, 1), (-1, 0)}
