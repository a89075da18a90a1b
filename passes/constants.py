"""Gives each node constants of its own, and stores large ones that the target cannot compute."""

from graphfix import Builder, Node, Outcome, rule

_MOST_STORED_ELEMENTS = 1 << 24


@rule(fixes="form")
def copy_shared_constants(node: Node, op: Builder) -> Outcome:
    """Some toolchains change a constant's layout in place, for the first node that reads it."""
    shared = [x.constant and x.producer is None and x.uses > 1 for x in node.inputs]
    if not any(shared):
        return None
    results = op.like(node, [op.copy(x) if copy else x for x, copy in zip(node.inputs, shared, strict=True)])
    return None if any(map(op.target.refuses, op.emitted)) else results


@rule()
def store_large_constant(node: Node, op: Builder) -> Outcome:
    """The last resort for a constant that is too large to fold, and that no rule could build otherwise."""
    if not all(y.constant and y.size <= _MOST_STORED_ELEMENTS for y in node.outputs):
        return None
    return [op.constant(y.values) for y in node.outputs]
