"""Gives a node operands of its own and of full rank, as some toolchains' importers need."""

from graphfix import Builder, Node, Outcome, Tensor, rule
from graphfix.families import BROADCASTING_OPS

from .reading import aligned


@rule(fixes="form")
def separate_operands(node: Node, op: Builder) -> Outcome:
    """A copy of each constant that is used elsewhere, and of each tensor that is read twice."""
    inputs: list[Tensor] = []
    for x in node.inputs:
        stored = x.constant and x.producer is None
        inputs.append(op.copy(x) if stored and x.uses > 1 else _twin(op, x) if x.name and x in inputs else x)
    return None if inputs == node.inputs or node.inner_nodes else _if_taken(node, op, inputs)


@rule(*BROADCASTING_OPS, fixes="form")
def spell_out_broadcasting(node: Node, op: Builder) -> Outcome:
    inputs = [x if x.size == 1 else op.reshape(x, aligned(x, node.y.rank)) for x in node.inputs]
    return None if inputs == node.inputs else _if_taken(node, op, inputs)


def _twin(op: Builder, x: Tensor) -> Tensor:
    return op.Not(op.Not(x)) if x.dtype == bool else op.Neg(op.Neg(x))


def _if_taken(node: Node, op: Builder, inputs: list[Tensor]) -> Outcome:
    """Only if that was the whole fault. Other rules have better remedies for the rest."""
    results = op.like(node, inputs)
    return None if op.emitted and op.target.refuses(op.emitted[-1], "form") else results
