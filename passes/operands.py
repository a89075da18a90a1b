"""Spells operands so that a toolchain's importer cannot mistake them."""

from graphfix import Builder, Node, Outcome, Tensor, rule

from .reading import either_order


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
