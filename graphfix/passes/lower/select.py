"""Turns Gather with a constant index, as in x[:, 1], into Slice."""

import numpy as np

from graphfix import Builder, Node, Outcome, rule

from ..helpers.movement import as_range, take


@rule("Gather", always=True)
def regular_gather_to_slice(node: Node, op: Builder) -> Outcome:
    """One index, or evenly spaced ones, as a Slice."""
    indices = node.inputs[1]
    if not indices.constant or not node.y.size:
        return None
    positions = as_range([index % node.x.shape[node.axis] for index in node.ints(1)])
    return None if positions is None else op.reshape(op.slice(node.x, {node.axis: positions}), node.y.shape)


@rule("Gather")
def flatten_constant_indices(node: Node, op: Builder) -> Outcome:
    """Any constant indices as a vector of positive ones, or as a few Slices."""
    if not node.inputs[1].constant:
        return None
    indices = node.inputs[1].values.ravel() % node.x.shape[node.axis]
    return op.reshape(take(op, node.x, node.axis, indices), node.y.shape)


@rule("Compress", open_shapes=True)
def compress_by_take(node: Node, op: Builder) -> Outcome:
    """A constant mask picks constant positions."""
    if not node.x.static:
        return None
    x, axis = (op.reshape(node.x, [node.x.size]), 0) if node.attr("axis") is None else (node.x, node.axis)
    return take(op, x, axis, np.flatnonzero(node.inputs[1].values))
