"""Keeps strides on the convolution cores. They stride a depthwise convolution for nothing, and no other."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.movement import pad
from ..helpers.nonfinite import SPREADS_NONFINITE, may_be_nonfinite
from ..helpers.parameters import slice_ranges
from ..helpers.windows import Window, phases_as_channels, placement, unstrided, windows


@rule("Conv", always=True)
def gather_corners_by_conv(node: Node, op: Builder) -> Outcome:
    """The four corners of each 2×2 block are a depthwise convolution with a stride of 2 and one-hot weights.

    YOLO's Focus layer reads the image four times to slice them out. Once is enough.
    """
    concat, kernel = node.x.made_by("Concat"), node.inputs[1]
    if concat is None or concat.axis != 1 or node.x.uses > 1 or not _is_dense(node):
        return None
    cuts = [cut for part in concat.inputs if (cut := part.made_by("Slice"))]
    corners = [_corner(cut) for cut in cuts]
    if len(concat.inputs) != 4 or set(corners) != {0, 1, 2, 3} or len({cut.x for cut in cuts}) > 1:
        return None
    if may_be_nonfinite(node.x):
        return SPREADS_NONFINITE
    by_corner = kernel.values.reshape(kernel.shape[0], 4, -1, *kernel.shape[2:])
    weights = by_corner[:, [corners.index(corner) for corner in range(4)]].swapaxes(1, 2).reshape(kernel.shape)
    return op.like(node, [_corners_as_channels(op, cuts[0].x), weights, node.input(2)])


@rule("Conv", always=True)
def stride_after_conv(node: Node, op: Builder) -> Outcome:
    """conv(x, stride=2) is conv(x, stride=1)[::2, ::2].

    The compiler reshuffles a strided input on the shaders. With few filters, it is cheaper to compute all positions.
    """
    tuning = op.target.tuning
    if not _is_reshuffled(op, node) or max(node.inputs[1].shape[2:]) > tuning.max_unstrided_kernel:
        return None
    if node.y.shape[1] > min(2 * node.x.shape[1], tuning.max_strided_channels) or 4 * node.y.size > tuning.on_chip_size:
        return None
    return unstrided(op, node, node.inputs, windows(node))


@rule("Conv", always=True)
def stride_before_conv(node: Node, op: Builder) -> Outcome:
    """conv(x, stride=2) is a convolution with a stride of 1 over the 2×2 blocks of x as channels.

    A depthwise convolution makes those blocks, which the compiler would leave to the shaders.
    """
    if not _is_reshuffled(op, node) or node.x.shape[1] > op.target.tuning.max_strided_channels:
        return None
    old = windows(node)
    along = [_over_blocks(w) for w in old]
    if any(w.after < 0 for w in along):
        return "the last block of the input lies outside every window"
    if may_be_nonfinite(node.x):
        return SPREADS_NONFINITE
    weights = pad(op, node.inputs[1], {axis: (w.before % 2, 0) for axis, w in enumerate(old, 2)})
    for axis, w in enumerate(along, 2):
        weights = phases_as_channels(op, weights, axis, w.kernel, 2)
    return op.like(node, [_corners_as_channels(op, node.x), weights, node.input(2)], **placement(node, along))


@rule("Conv", always=True)
def one_way_stride_by_slice(node: Node, op: Builder) -> Outcome:
    """depthwise(x, strides=[2, 1]) is depthwise(x)[::2, :], and likewise for columns.

    A depthwise convolution's stride is free only along both axes at once.
    """
    strides = node.attr("strides")
    if strides not in ([1, 2], [2, 1]) or node.attr("group") != node.x.shape[1]:
        return None
    return unstrided(op, node, node.inputs, windows(node))


def _is_dense(conv: Node) -> bool:
    return conv.x.rank == 4 and conv.attr("group") == 1 and conv.inputs[1].constant and conv.inputs[1].size > 0


def _is_reshuffled(op: Builder, conv: Node) -> bool:
    if not _is_dense(conv) or conv.x.size < op.target.tuning.min_tensor_size or _picks_corners(conv):
        return False
    return all(w.stride == 2 and w.dilation == 1 and w.kernel > 1 for w in windows(conv))


def _picks_corners(conv: Node) -> bool:
    """On a single channel, `_corners_as_channels` is itself a dense convolution with strides."""
    return conv.inputs[1].shape == (4, 1, 2, 2)


def _corners_as_channels(op: Builder, x: Tensor) -> Tensor:
    """Each channel as four of half the size. The weights are 0 and 1, which 8 bits hold exactly."""
    channels = x.shape[1]
    picks = np.tile(np.eye(4).reshape(4, 1, 2, 2), [channels, 1, 1, 1])
    pads = [0, 0, *(size % 2 for size in x.shape[2:])]
    return op.Conv(x, picks, np.zeros(4 * channels), group=channels, kernel_shape=[2, 2], strides=[2, 2], pads=pads)


def _corner(cut: Node) -> int | None:
    """Which pixel of each 2×2 block a Slice takes, counted row by row."""
    ranges = {axis: taken for axis, taken in slice_ranges(cut).items() if taken != range(cut.x.shape[axis])}
    if set(ranges) != {2, 3} or any(size % 2 for size in cut.x.shape[2:]):
        return None
    if any(taken.start > 1 or taken != range(taken.start, cut.x.shape[axis], 2) for axis, taken in ranges.items()):
        return None
    return 2 * ranges[2].start + ranges[3].start


def _over_blocks(w: Window) -> Window:
    """The same window over pairs of positions, where it moves by one."""
    size, before = (w.size + 1) // 2, (w.before + 1) // 2
    kernel = (w.before % 2 + w.kernel + 1) // 2
    return Window(size, kernel, 1, 1, before, w.count - 1 + kernel - before - size, w.count)
