"""Writes Split, the pixel shuffles and other rearrangements with plainer operators."""

import math
from itertools import accumulate, pairwise

import numpy as np

from graphfix import Builder, Node, Outcome, rule

from ..helpers.movement import take
from ..helpers.parameters import permutation
from ..helpers.taps import Taps, weighted_sums

_LARGEST_BLOCK = 256


@rule("Reshape", fixes="form")
def spell_out_shape(node: Node, op: Builder) -> Outcome:
    """allowzero makes no difference to a shape without zeros."""
    return op.Reshape(node.x, list(node.y.shape)) if node.attr("allowzero") and node.y.size else None


@rule("Transpose", fixes="form")
def transpose_blocks_by_gather(node: Node, op: Builder) -> Outcome:
    """A Transpose that keeps the first axis reorders each block after it alike."""
    x, perm = node.x, permutation(node)
    block = math.prod(x.shape[1:])
    if perm[0] or block > _LARGEST_BLOCK:
        return None
    order = np.arange(block).reshape(1, *x.shape[1:]).transpose(perm).ravel()
    return op.reshape(op.Gather(op.reshape(x, [1, x.shape[0], block]), order, axis=2), node.y.shape)


@rule("Split")
def split_by_slices(node: Node, op: Builder) -> Outcome:
    """Each part of a Split is a Slice."""
    cuts = accumulate((y.shape[node.axis] for y in node.outputs), initial=0)
    return [op.slice(node.x, {node.axis: range(start, stop)}) for start, stop in pairwise(cuts)]


@rule("DepthToSpace")
def depth_to_space_by_transpose(node: Node, op: Builder) -> Outcome:
    """DepthToSpace is a Transpose of each block's axes, from the channels to the rows and columns."""
    (batch, _, rows, columns), channels, block = node.x.shape, node.y.shape[1], node.attr("blocksize")
    if node.attr("mode") == "CRD":
        shape, perm = [batch, channels, block, block, rows, columns], [0, 1, 4, 2, 5, 3]
    else:
        shape, perm = [batch, block, block, channels, rows, columns], [0, 3, 4, 1, 5, 2]
    return op.reshape(op.transpose(op.reshape(node.x, shape), perm), node.y.shape)


@rule("SpaceToDepth")
def space_to_depth_by_transpose(node: Node, op: Builder) -> Outcome:
    """SpaceToDepth is a Transpose of each block's axes, from the rows and columns to the channels."""
    (batch, _, rows, columns), block = node.y.shape, node.attr("blocksize")
    perm = [0, 1, 3, 5, 2, 4] if node.attr("mode") == "CRD" else [0, 3, 5, 1, 2, 4]
    blocks = op.reshape(node.x, [batch, node.x.shape[1], rows, block, columns, block])
    return op.reshape(op.transpose(blocks, perm), node.y.shape)


@rule("Col2Im")
def col2im_by_sums(node: Node, op: Builder) -> Outcome:
    """Along each axis, a pixel is the sum of the blocks' values that fall on it."""
    (batch, channels, *image), block = node.y.shape, node.ints(2)
    axes = len(block)
    strides, dilations = (np.array(node.attr(name, [1] * axes)) for name in ("strides", "dilations"))
    pads = np.reshape(node.attr("pads", [0] * 2 * axes), (2, axes))
    counts = (image + pads.sum(0) - dilations * (np.array(block) - 1) - 1) // strides + 1
    x = op.reshape(node.x, [batch * channels, *block, *counts.tolist()])
    paired = [0, *(position for axis in range(1, axes + 1) for position in (axis, axis + axes))]
    x = op.reshape(op.transpose(x, paired), [batch, channels, *(block * counts).tolist()])
    for axis, size in enumerate(image):
        taps, steps = np.indices((block[axis], counts[axis])).reshape(2, -1)
        pixels = taps * dilations[axis] + steps * strides[axis] - pads[0, axis]
        sources = np.flatnonzero((pixels >= 0) & (pixels < size))
        x = weighted_sums(op, x, axis + 2, Taps(size, pixels[sources], sources, np.ones(len(sources))))
    return x


@rule("ReverseSequence")
def reverse_by_take(node: Node, op: Builder) -> Outcome:
    """With constant lengths, ReverseSequence is a fixed reordering of each sequence."""
    time, batch = node.attr("time_axis"), node.attr("batch_axis")
    rows = []
    for row, length in enumerate(node.ints(1)):
        order = [*reversed(range(length)), *range(length, node.x.shape[time])]
        rows.append(take(op, op.slice(node.x, {batch: range(row, row + 1)}), time, order))
    return op.concat(rows, batch)
