"""Spells operands so that a toolchain's importer cannot mistake them."""

from itertools import groupby

from graphfix import Builder, Node, Outcome, Tensor, rule

from .arranging import repeated
from .reading import either_order


@rule("Concat", fixes="form")
def concat_in_stages(node: Node, op: Builder) -> Outcome:
    """No tensor twice in one Concat, except to double it."""
    parts: list[Tensor] = []
    for x, copies in groupby(node.inputs):
        part = repeated(op, x, node.axis, len(list(copies)))
        parts = [op.concat(parts, node.axis), part] if part in parts else [*parts, part]
    return op.concat(parts, node.axis) if parts != node.inputs else None


@rule("Max", "Min", fixes="form")
def lead_with_full_rank(node: Node, op: Builder) -> Outcome:
    inputs = sorted(node.inputs, key=lambda x: -x.rank)
    return op.like(node, inputs) if inputs != node.inputs else None


@rule(fixes="form")
def separate_operands(node: Node, op: Builder) -> Outcome:
    """A copy of each tensor that the node reads twice."""
    inputs: list[Tensor] = []
    for x in node.inputs:
        inputs.append(_twin(op, x) if x.name and x in inputs else x)
    if inputs == node.inputs or node.inner_nodes:
        return None
    results = op.like(node, inputs)
    # Only if that was the whole fault. Other rules have better remedies for the rest.
    return None if op.target.refuses(op.emitted[-1], "form") else results


@rule("Add", fixes="form")
def subtract_the_negative(node: Node, op: Builder) -> Outcome:
    """No importer takes a subtracted constant for a bias."""
    return next((op.Sub(x, op.Neg(other)) for x, other in either_order(node) if other.constant), None)


def _twin(op: Builder, x: Tensor) -> Tensor:
    if x.constant:
        return op.copy(x)
    return op.Not(op.Not(x)) if x.dtype == bool else op.Neg(op.Neg(x))
