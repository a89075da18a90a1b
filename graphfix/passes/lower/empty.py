"""Replaces a node whose results have no elements, so that no other rule has to allow for those."""

import numpy as np

from graphfix import Builder, Node, Outcome, rule


@rule()
def empty_result_as_constant(node: Node, op: Builder) -> Outcome:
    """A tensor with no elements is the same whatever it is computed from."""
    if any(y.size or y.container for y in node.outputs if y.name):
        return None
    return [op.constant(np.empty(y.shape, y.dtype)) if y.name else None for y in node.outputs]
