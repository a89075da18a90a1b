"""Moves Concat to an axis on which the target joins."""

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.placement import Layout, first_taken, layouts


@rule("Concat", fixes="form")
def concat_on_another_axis(node: Node, op: Builder) -> Outcome:
    """A Concat along one axis is a Concat along another, between Transposes."""
    if first_taken(op, [node.inputs], lambda parts: op.like(node, parts)):
        return None  # the fault lies with its readers, not its axis

    def joined(layout: Layout) -> Tensor:
        parts = {x: layout.enter(op, x) for x in dict.fromkeys(node.inputs)}
        return layout.leave(op, op.concat([parts[x] for x in node.inputs], layout.axis), node.y.shape)

    return first_taken(op, layouts(node.y.shape, node.axis), joined)
