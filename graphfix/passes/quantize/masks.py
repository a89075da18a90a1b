"""Shrinks attention masks, whose huge values would leave the scores none of 8 bits' levels."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule
from graphfix.families import MOVEMENT_OPS

_HUGE = 1000
# A weight of exp(-17) is lost in float32's rounding.
_MARGIN = 17
_DEPTH = 12
_CARRYING_OPS = MOVEMENT_OPS | {"Add", "Cast", "Max", "Min", "Mul"}


@rule(
    "MatMul",
    always=True,
    samples_only=True,
    assumes="A mask was shrunk. That has the same effect while attention scores spread no further than on your samples",
)
def shrink_mask(node: Node, op: Builder) -> Outcome:
    """softmax(s + m)·v stays the same when m's huge negative values become -(max s - min s + 17)."""
    softmax = node.x.made_by("Softmax")
    if softmax is None or node.x.uses > 1 or not _is_masked(op, softmax.x):
        return None
    scores = _scores(op, softmax.x)
    if scores is None:
        return "the scores cannot be told from the mask"
    found = op.statistics(scores)
    depth = max(float(found.maximum), 0) - min(float(found.minimum), 0) + _MARGIN
    masked = _shrunk(op, softmax.x, depth, _DEPTH) if depth < _HUGE else None
    return masked and op.MatMul(op.like(softmax, [masked])[0], node.inputs[1])


def _is_masked(op: Builder, x: Tensor) -> bool:
    if not x.name or x.dtype != np.float32 or not x.size:
        return False
    if x.constant:
        return bool(x.values.min() <= -_HUGE)
    found = op.statistics(x)
    return bool(found.minimum <= -_HUGE or np.sum(found.count) % x.size or not np.sum(found.count))


def _scores(op: Builder, x: Tensor) -> Tensor | None:
    """What the masks were put on."""
    node = x.made_by("Add", "Reshape", "Where")
    operands = [operand for operand in node.inputs if operand.dtype == x.dtype] if node else []
    for operand in sorted(operands, key=lambda operand: -operand.size):
        if not operand.constant and (scores := _scores(op, operand) if _is_masked(op, operand) else operand):
            return scores
    return None


def _shrunk(op: Builder, x: Tensor, depth: float, reach: int) -> Tensor | None:
    """x, made again with -depth for each huge value. None if those do not come from a constant."""
    if x.constant:
        return op.constant(np.where(x.values <= -_HUGE, np.float32(-depth), x.values))
    node = x.producer
    if node is None or node.op not in _CARRYING_OPS or not node.readable or not reach:
        return None
    if node.op == "Mul" and (switch := _switch(x)) and not _is_masked(op, switch):
        found = op.statistics(switch)
        is_on_when_negative = found.minimum < -found.maximum
        return op.Mul(switch, depth / -found.minimum if is_on_when_negative else -depth / found.maximum)
    masks = {operand: _shrunk(op, operand, depth, reach - 1) for operand in node.inputs if _is_masked(op, operand)}
    if not masks or not all(masks.values()):
        return None
    return op.like(node, [masks.get(operand, operand) for operand in node.inputs])[0]


def _switch(x: Tensor) -> Tensor | None:
    """What x is a multiple of, by one factor or several."""
    while (product := x.made_by("Mul")) and any(factor.constant and factor.size == 1 for factor in product.inputs):
        x = next(factor for factor in product.inputs if not factor.constant)
    return None if product else x
