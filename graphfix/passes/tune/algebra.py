"""Does sums and products on the smaller operands first."""

import math

import numpy as np

from graphfix import Builder, Node, Outcome, limits, rule

from ..helpers.affine_runs import AFFINE_OPS, affine_step, ends_a_fused_form, finished_run
from ..helpers.parameters import either_order
from ..helpers.windows import is_pointwise
from .affine import LARGEST_MATRIX, has_constant_weights


@rule(*AFFINE_OPS, always=True)
def merge_scales(node: Node, op: Builder) -> Outcome:
    """Three or more in a row, or two of a kind, as one product and one sum."""
    run, step = finished_run(node), affine_step(node)
    if not run or not step or run.x is step.x:
        return None
    earlier = step.x.producer
    minimal = earlier is not None and run.x in earlier.inputs and (run.scale != 1).any() and run.shift.any()
    if minimal or max(run.scale.size, run.shift.size) > max(run.x.shape):
        return None
    scaled = run.x if (run.scale == 1).all() else op.Mul(run.x, run.scale)
    return op.Add(scaled, run.shift) if run.shift.any() else scaled


@rule("Add", always=True)
def add_constants_first(node: Node, op: Builder) -> Outcome:
    """(x + a) + b as x + (a + b), as for attention's bias and mask."""
    for total, b in either_order(node):
        inner = total.made_by("Add") if b.constant and total.uses == 1 else None
        for x, a in either_order(inner) if inner else ():
            small = math.prod(np.broadcast_shapes(a.shape, b.shape)) <= min(node.y.size, limits.FOLDED_ELEMENTS)
            if a.constant and small and x.dtype.kind == "f" and not ends_a_fused_form(inner or node, x):
                return op.Add(x, op.Add(a, b))
    return None


@rule("Add", always=True)
def factor_out_gate(node: Node, op: Builder) -> Outcome:
    """x + x * g as x * (g + 1), where the gate g is the smaller."""
    for x, gated in either_order(node):
        product = gated.made_by("Mul") if gated.uses == 1 else None
        for same, gate in either_order(product) if product else ():
            if same is x and gate.size < x.size and x.dtype.kind == "f":
                return op.Mul(x, op.Add(gate, 1))
    return None


@rule("Conv", always=True)
def multiply_weights_first(node: Node, op: Builder) -> Outcome:
    """A convolution and the 1×1 one after it as one, where that takes no more products."""
    reshape = node.x.made_by("Reshape")
    first = (reshape.x if reshape else node.x).made_by("Conv")
    if first is None or max(node.x.uses, first.y.uses) > 1 or first.y.shape[:2] != node.x.shape[:2]:
        return None
    if first.attr("group") > 1 or not has_constant_weights(first) or not is_pointwise(node):
        return None
    inner, outer, filters = first.inputs[1], node.inputs[1], node.y.shape[1]
    if not filters * math.prod(inner.shape[1:]) <= inner.size + outer.size <= LARGEST_MATRIX:
        return None
    mixing = outer.values.reshape(outer.shape[:2])
    before, after = (
        np.zeros(conv.y.shape[1]) if conv.input(2) is None else conv.inputs[2].values for conv in (first, node)
    )
    merged = op.like(first, [first.x, np.tensordot(mixing, inner.values, 1), mixing @ before + after])[0]
    return op.reshape(merged, node.y.shape)
