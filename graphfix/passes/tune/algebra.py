"""Does sums and products on the smaller operands first."""

import math

import numpy as np

from graphfix import Builder, Node, Outcome, limits, rule

from ..helpers.affine_runs import (
    AFFINE_OPS,
    LARGEST_BIAS,
    LARGEST_MEAN,
    affine_step,
    ends_a_fused_form,
    finished_run,
    peak,
    product_is_in_range,
)
from ..helpers.layers import LARGEST_MATRIX, has_constant_weights
from ..helpers.parameters import either_order
from ..helpers.small_values import MAGNIFIED, small_values_matter
from ..helpers.windows import is_pointwise


@rule(*AFFINE_OPS, always=True)
def merge_scales(node: Node, op: Builder) -> Outcome:
    """(x * a + b) * c + d is x * (a * c) + (b * c + d)."""
    run, step = finished_run(node), affine_step(node)
    if not run or not step or run.x is step.x:
        return None
    earlier = step.x.producer
    two_steps = earlier is not None and run.x in earlier.inputs
    if two_steps and (run.scale != 1).any() and run.shift.any():
        return "it is one product and one sum already"
    if max(run.scale.size, run.shift.size) > max(run.x.shape):
        return "the constants vary along different axes, so merging would enlarge them"
    scaled = run.x if (run.scale == 1).all() else op.Mul(run.x, run.scale)
    return op.Add(scaled, run.shift) if run.shift.any() else scaled


@rule("Add", always=True)
def add_constants_first(node: Node, op: Builder) -> Outcome:
    """(x + a) + b is x + (a + b), as for attention's bias and mask."""
    for total, b in either_order(node):
        inner = total.made_by("Add")
        if inner is None or not b.constant or total.uses > 1 or total.dtype != np.float32:
            continue
        for x, a in either_order(inner):
            if not a.constant or ends_a_fused_form(inner, x):
                continue
            if math.prod(np.broadcast_shapes(a.shape, b.shape)) > min(node.y.size, limits.FOLDED_ELEMENTS):
                return "the sum of the constants would be too large to store"
            if peak(np.where(b.values == 0, 0, a.values)) > LARGEST_MEAN:
                return "the first constant is a mask or a large mean, which would swallow the second"
            return MAGNIFIED if small_values_matter(node.y) else op.Add(x, op.Add(a, b))
    return None


@rule("Add", always=True)
def factor_out_gate(node: Node, op: Builder) -> Outcome:
    """x + x * g is x * (g + 1), which is cheaper where g is the smaller."""
    for x, gated in either_order(node):
        product = gated.made_by("Mul")
        if product is None or gated.uses > 1 or x.dtype != np.float32:
            continue
        for same, gate in either_order(product):
            if same is x and gate.size < x.size:
                return op.Mul(x, op.Add(gate, 1))
    return None


@rule("Conv", always=True)
def multiply_weights_first(node: Node, op: Builder) -> Outcome:
    """V·conv(x, W) is conv(x, V·W), for a 1×1 convolution V."""
    reshape = node.x.made_by("Reshape")
    first = (reshape.x if reshape else node.x).made_by("Conv")
    if first is None or max(node.x.uses, first.y.uses) > 1 or first.y.shape[:2] != node.x.shape[:2]:
        return None
    if first.attr("group") > 1 or not has_constant_weights(first) or not is_pointwise(node):
        return None
    inner, outer, filters = first.inputs[1], node.inputs[1], node.y.shape[1]
    if not 0 < filters * math.prod(inner.shape[1:]) <= inner.size + outer.size <= LARGEST_MATRIX:
        return "the merged weights would take more products, or are too large to rewrite"
    mixing = outer.values.reshape(outer.shape[:2])
    if not product_is_in_range(mixing, inner.values):
        return "the merged weights would overflow or underflow"
    before, after = (
        np.zeros(conv.y.shape[1]) if conv.input(2) is None else conv.inputs[2].values for conv in (first, node)
    )
    if peak(np.linalg.norm(mixing * before.astype(np.float64), axis=1)) > LARGEST_BIAS:
        return "the first bias is so large that its rounding would drown the data"
    if before.any() and small_values_matter(node.y):
        return MAGNIFIED
    merged = op.like(first, [first.x, np.tensordot(mixing, inner.values, 1), mixing @ before + after])[0]
    return op.reshape(merged, node.y.shape)
