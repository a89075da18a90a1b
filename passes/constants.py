"""Stores a constant that is too large to fold, if the target cannot compute it."""

from graphfix import Builder, Node, Outcome, rule

_MOST_STORED_ELEMENTS = 1 << 24


@rule()
def store_large_constant(node: Node, op: Builder) -> Outcome:
    """The last resort for a constant that is too large to fold, and that no rule could build otherwise."""
    if not all(y.constant and y.size <= _MOST_STORED_ELEMENTS for y in node.outputs):
        return None
    return [op.constant(y.values) for y in node.outputs]
