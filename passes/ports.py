"""Keeps a node between an input and an output that merely copies it."""

from graphfix import Builder, Node, Outcome, rule


@rule("Identity")
def copy_by_reshape(node: Node, op: Builder) -> Outcome:
    return op.Reshape(node.x, list(node.y.shape))
