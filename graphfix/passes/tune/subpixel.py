"""Convolves before an upsampling rather than after it."""

from functools import reduce
from itertools import product

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.layers import has_constant_weights
from ..helpers.nonfinite import SPREADS_NONFINITE, may_be_nonfinite
from ..helpers.parameters import resizes_whole_frame
from ..helpers.windows import is_pointwise, windows


@rule("Conv", always=True)
def convolve_before_upsampling(node: Node, op: Builder) -> Outcome:
    """conv(upsample(x)) is depth_to_space(conv(x)), with one filter for each place in a 2×2 block.

    Fewer channels are then left to rearrange.
    """
    resize, kernel, bias = _upsampling(node.x), node.inputs[1], node.input(2)
    if resize is None or not _doubles_pixels(resize) or not 0 < node.y.shape[1] < node.x.shape[1]:
        return None
    if node.attr("group") > 1 or not has_constant_weights(node) or bias is None:
        return None
    if any((w.kernel, w.stride, w.dilation, w.before, w.after) != (3, 1, 1, 1, 1) for w in windows(node)):
        return None
    if may_be_nonfinite(resize.x):
        return SPREADS_NONFINITE
    weights = np.zeros((kernel.shape[0], 2, 2, *kernel.shape[1:]), kernel.dtype)
    for row, column, i, j in product(range(2), range(2), range(3), range(3)):
        weights[:, row, column, :, (row + i + 1) // 2, (column + j + 1) // 2] += kernel.values[:, :, i, j]
    blocks = op.like(node, [resize.x, weights.reshape(-1, *kernel.shape[1:]), np.repeat(bias.values, 4)])[0]
    return op.DepthToSpace(blocks, blocksize=2, mode="CRD")


@rule("Conv", always=True)
def mix_channels_before_upsampling(node: Node, op: Builder) -> Outcome:
    """[V W]·concat(upsample(a), b) is upsample(V·a) + W·b, for a 1×1 convolution."""
    concat, filters = node.x.made_by("Concat"), node.y.shape[1]
    if concat is None or concat.axis != 1 or node.x.uses > 1 or not is_pointwise(node):
        return None
    if not has_constant_weights(node) or not all(part.size for part in concat.inputs):
        return None
    resizes = [_upsampling(part) if part.shape[1] >= filters else None for part in concat.inputs]
    if not any(resizes):
        return None
    if resizes.count(None) > 1:
        return "each further sum would cost more than its part of the Concat"
    kernels = np.split(node.inputs[1].values, np.cumsum([part.shape[1] for part in concat.inputs[:-1]]), 1)
    terms: list[Tensor] = []
    for part, resize, kernel in zip(concat.inputs, resizes, kernels, strict=True):
        bias = np.zeros(filters) if terms or node.input(2) is None else node.inputs[2]
        mixed = op.like(node, [resize.x if resize else part, kernel, bias])[0]
        terms.append(op.like(resize, [mixed, None, None, node.y.shape], axes=None)[0] if resize else mixed)
    return reduce(op.Add, terms)


@rule("Relu", "Clip", always=True)
def activate_before_rearranging(node: Node, op: Builder) -> Outcome:
    """f(rearrange(x)) is rearrange(f(x)), for an elementwise f.

    There the convolution applies f for nothing.
    """
    shuffle = node.x.made_by("DepthToSpace", "Slice")
    if shuffle is None or max(node.x.uses, shuffle.x.uses) > 1 or not shuffle.x.made_by("Conv"):
        return None
    return op.like(shuffle, [*op.like(node, [shuffle.x, *node.inputs[1:]]), *shuffle.inputs[1:]])


def _upsampling(y: Tensor) -> Node | None:
    """The Resize that makes y alone, if it enlarges the rows and columns by whole factors."""
    resize = y.made_by("Resize")
    if resize is None or y.uses > 1 or y.shape[:2] != resize.x.shape[:2] or not resizes_whole_frame(resize):
        return None
    scales = resize.input(2)
    whole = scales is None or (scales.constant and not (scales.values % 1).any())
    return resize if whole and y.size > resize.x.size else None


def _doubles_pixels(resize: Node) -> bool:
    mode = tuple(resize.attr(name) for name in ("mode", "coordinate_transformation_mode", "nearest_mode"))
    doubled = resize.x.rank == 4 and resize.y.shape == (*resize.x.shape[:2], *(2 * size for size in resize.x.shape[2:]))
    return doubled and mode == ("nearest", "asymmetric", "floor")
