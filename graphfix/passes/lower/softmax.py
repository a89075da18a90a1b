"""Moves Softmax to the last axis, the only one on which all opsets and toolchains agree."""

from graphfix import Builder, Node, Outcome, rule

from ..helpers.movement import inverse, to_position


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax_on_last_axis(node: Node, op: Builder) -> Outcome:
    """softmax(x, axis) is transpose(softmax(transpose(x), last axis))."""
    last = node.x.rank - 1
    if node.x.rank == 1:
        return op.reshape(op.like(node, [op.reshape(node.x, [1, node.x.size])], axis=1)[0], node.y.shape)
    if node.axis == last:
        return None
    perm = to_position(node.x.rank, node.axis, last)
    return op.transpose(op.like(node, [op.transpose(node.x, perm)], axis=last)[0], inverse(perm))
