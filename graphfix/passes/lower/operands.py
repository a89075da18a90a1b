"""Spells operands so that a toolchain's importer cannot mistake them."""

from itertools import groupby

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor, rule

from ..helpers.movement import along, repeated
from ..helpers.parameters import aligned


@rule("Concat", fixes="form")
def concat_in_stages(node: Node, op: Builder) -> Outcome:
    """concat(a, b, a) is concat(concat(a, b), a), so no Concat reads a tensor twice, except to double it."""
    parts: list[Tensor] = []
    for x, copies in groupby(node.inputs):
        part = repeated(op, x, node.axis, len(list(copies)))
        if part in parts:
            parts = [op.concat(parts, node.axis)]
        parts.append(part)
    return op.concat(parts, node.axis) if parts != node.inputs else None


@rule("Concat", fixes="form")
def hand_on_through_one_reader(node: Node, op: Builder) -> Outcome:
    """concat(a, b) is -(-concat(a, b)), which leaves the Concat one reader."""
    return _twin(op, op.like(node, node.inputs)[0]) if node.y.uses > 1 else None


@rule("Max", "Min", fixes="form")
def lead_with_full_shape(node: Node, op: Builder) -> Outcome:
    """max(a, b) is max(b, a), or max(a + zeros, b), so the first operand has the result's shape."""
    first, *rest = sorted(node.inputs, key=lambda x: x.shape != node.y.shape)
    if node.x.shape == node.y.shape:
        return None
    if first.shape != node.y.shape:  # by adding zeros, since an Expand would be dropped again as needless
        lacking = [
            full if size == 1 else 1 for size, full in zip(aligned(first, node.y.rank), node.y.shape, strict=True)
        ]
        first = op.Add(first, np.zeros(lacking))
    return op.like(node, [first, *rest])


@rule("Where", fixes="form")
def spread_single_choices(node: Node, op: Builder) -> Outcome:
    """where(c, a, b) is where(c, a + zeros, b + zeros), so no choice is one number. A lone result is made twice."""
    condition, *choices = node.inputs
    is_single = [x.size == 1 and not x.constant for x in choices]
    if not any(is_single) or node.y.dtype.kind != "f":
        return None
    # Adding -0 changes no bit. An Expand would be dropped again as needless.
    axis = max((axis for axis, size in enumerate(node.y.shape) if size > 1), default=None)
    zeros = -np.zeros(2) if axis is None else along(-np.zeros(node.y.shape[axis]), axis, node.y.rank)
    spread = [op.Add(x, zeros) if single else x for x, single in zip(choices, is_single, strict=True)]
    chosen = op.Where(condition, *spread)
    return op.reshape(op.slice(chosen, {-1: range(1)}), node.y.shape) if axis is None else chosen


@rule("MatMul", fixes="form")
def give_batch_axis(node: Node, op: Builder) -> Outcome:
    """a @ b is (a[None] @ b)[0]."""
    a, b = node.inputs
    if a.rank != 2 or b.rank != 2 or a.shape[0] == 1:
        return None
    b = b if b.constant else op.reshape(b, [1, *b.shape])
    return op.reshape(op.MatMul(op.reshape(a, [1, *a.shape]), b), node.y.shape)


@rule(fixes="form")
def separate_operands(node: Node, op: Builder) -> Outcome:
    """f(x, x) is f(x, -(-x)). A product with no such pair gets its first operand through the same detour."""
    inputs: list[Tensor] = []
    for x in node.inputs:
        inputs.append(_twin(op, x) if x.name and x in inputs else x)
    if inputs == node.inputs and node.op in ("Gemm", "MatMul"):
        inputs[0] = _twin(op, node.x)
    if inputs == node.inputs or node.inner_nodes:
        return None
    results = op.like(node, inputs)
    # Only if that was the whole fault. Other rules have better remedies for the rest.
    return None if op.target.refuses(op.emitted[-1], "form") else results


@rule("Add", fixes="form")
def subtract_the_negative(node: Node, op: Builder) -> Outcome:
    """a + b is a - (-b), which no importer takes for a bias or merges with its neighbour."""
    if node.x.dtype.kind == "u":
        return None
    a, b = sorted(node.inputs, key=lambda x: x.constant)
    difference = op.Sub(a, op.Neg(b))
    return None if any(op.target.refuses(new, "form") for new in op.emitted) else difference


def _twin(op: Builder, x: Tensor) -> Tensor:
    if x.constant:
        return op.copy(x)
    if x.dtype.kind in "uO":
        raise Declined(f"ONNX has no Neg for {x.dtype}")
    negate = op.Not if x.dtype == bool else op.Neg
    return op.keep(negate(op.keep(negate(x))))
