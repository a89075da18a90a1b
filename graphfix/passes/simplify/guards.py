"""Drops attention's NaN guard where no NaN can arise."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.parameters import either_order


@rule("Where", always=True)
def drop_needless_nan_guard(node: Node, op: Builder) -> Outcome:
    """PyTorch zeroes the NaN that Softmax gives for a row that is masked throughout. Most masks have no such row."""
    test, weights = node.x.made_by("IsNaN"), node.inputs[2]
    softmax = weights.made_by("Softmax")
    if test and softmax and test.x is weights and weights.shape == node.y.shape:
        return weights if _finite_in_every_row(softmax.x, softmax.axis - weights.rank) else None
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
