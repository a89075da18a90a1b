"""Gives each node constants of its own, and stores large ones that the target cannot compute."""

from graphfix import Builder, Node, Outcome, rule

_MOST_STORED_ELEMENTS = 1 << 24


@rule(fixes="sharing", open_shapes=True)
def copy_shared_constants(node: Node, op: Builder) -> Outcome:
    """f(c) is f(a copy of c)."""
    return op.like(node, [op.copy(x) if x.constant and x.producer is None else x for x in node.inputs])


@rule()
def store_large_constant(node: Node, op: Builder) -> Outcome:
    """f(constants) is a constant.

    This is the last resort for one that is too large to fold, and that no other rule could build.
    """
    if not all(y.constant and y.size <= _MOST_STORED_ELEMENTS for y in node.outputs):
        return None
    return [op.constant(y.values) for y in node.outputs]
