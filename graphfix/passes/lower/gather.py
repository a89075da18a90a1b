"""Turns GatherElements and GatherND into Gather on a flattened tensor, with indices that count from the front."""

import math

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor, bounds, rule

from ..helpers.movement import take


@rule("GatherElements")
def gather_elements_by_offsets(node: Node, op: Builder) -> Outcome:
    """GatherElements is a Gather from the flattened tensor, at each element's offset plus index * stride."""
    data, indices = node.inputs
    places = np.indices(indices.shape)
    places[node.axis] = 0
    starts = np.ravel_multi_index(tuple(places), data.shape)
    steps = op.Mul(_from_front(op, indices, data.shape[node.axis]), math.prod(data.shape[node.axis + 1 :]))
    return op.reshape(_rows(op, data, 1, op.Add(steps, starts)), node.y.shape)


@rule("GatherND")
def gather_nd_by_offsets(node: Node, op: Builder) -> Outcome:
    """GatherND is a Gather of rows, at the sum of each index times its stride."""
    data, indices = node.inputs
    batch_axes, depth = node.attr("batch_dims"), indices.shape[-1]
    batches, sizes = math.prod(data.shape[:batch_axes]), data.shape[batch_axes : batch_axes + depth]
    indices = op.reshape(indices, [batches, indices.size // batches // depth, depth])
    places = op.constant(np.arange(batches).reshape(-1, 1, 1), np.int32)
    for axis, size in enumerate(sizes):
        places = op.Add(op.Mul(places, size), _from_front(op, op.slice(indices, {2: range(axis, axis + 1)}), size))
    return op.reshape(_rows(op, data, math.prod(data.shape[batch_axes + depth :]), places), node.y.shape)


@rule("Gather")
def count_indices_from_front(node: Node, op: Builder) -> Outcome:
    """x[i] is x[(i + n) % n] on an axis of n, and a scalar index is a vector of one."""
    data, indices = node.inputs
    if indices.constant:
        return None
    if not indices.rank:
        return op.reshape(op.like(node, [data, op.reshape(indices, [1])])[0], node.y.shape)
    if bounds(indices)[0] >= 0:
        return None
    (gathered,) = op.like(node, [data, _from_front(op, indices, data.shape[node.axis])])
    return None if op.target.refuses(op.emitted[-1], "form") else gathered


def _from_front(op: Builder, indices: Tensor, size: int) -> Tensor:
    """Valid indices are smaller than their table, so int32 holds them."""
    narrow = op.cast(indices, np.int32)
    return narrow if bounds(indices)[0] >= 0 else op.Mod(op.Add(narrow, size), size)


def _rows(op: Builder, data: Tensor, width: int, places: Tensor) -> Tensor:
    table = op.reshape(data, [data.size // width, width])
    if table.shape[0] > np.iinfo(np.int32).max:
        raise Declined("its positions do not fit int32")
    if places.constant:
        return take(op, table, 0, places.values.ravel())
    return op.Gather(table, op.reshape(places, [places.size]))
