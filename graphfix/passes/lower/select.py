"""Turns Gather with a constant index, as in x[:, 1], into Slice."""

import numpy as np

from graphfix import Builder, Node, Outcome, rule

from ..helpers.movement import as_range, runs, take

_MOST_SLICES = 2048


@rule("Gather", always=True)
def regular_gather_to_slice(node: Node, op: Builder) -> Outcome:
    """A Gather of one index, or of evenly spaced ones, is a Slice."""
    indices = node.inputs[1]
    if not indices.constant or not node.y.size:
        return None
    positions = as_range([index % node.x.shape[node.axis] for index in node.ints(1)])
    return None if positions is None else op.reshape(op.slice(node.x, {node.axis: positions}), node.y.shape)


@rule("Gather", fixes="operator")
def gather_by_concat(node: Node, op: Builder) -> Outcome:
    """A Gather by constant indices is a Concat of one Slice for each run of consecutive ones."""
    if not node.inputs[1].constant or not node.y.size:
        return None
    pieces = runs(node.inputs[1].values.ravel() % node.x.shape[node.axis], _MOST_SLICES)
    if pieces is None:
        return f"it would take more than {_MOST_SLICES} slices"
    slices = {piece: op.slice(node.x, {node.axis: piece}) for piece in dict.fromkeys(pieces)}
    return op.reshape(op.concat([slices[piece] for piece in pieces], node.axis), node.y.shape)


@rule("Gather")
def flatten_constant_indices(node: Node, op: Builder) -> Outcome:
    """A Gather by any constant indices is one by a vector of non-negative indices, reshaped."""
    if not node.inputs[1].constant:
        return None
    indices = node.inputs[1].values.ravel() % node.x.shape[node.axis]
    return op.reshape(take(op, node.x, node.axis, indices), node.y.shape)


@rule("Compress", open_shapes=True)
def compress_by_take(node: Node, op: Builder) -> Outcome:
    """Compress by a constant mask is a Gather of the positions where it is true."""
    if not node.x.static:
        return None
    x, axis = (op.reshape(node.x, [node.x.size]), 0) if node.attr("axis") is None else (node.x, node.axis)
    return take(op, x, axis, np.flatnonzero(node.inputs[1].values))
