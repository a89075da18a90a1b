"""Convolves before an upsampling rather than after it."""

from functools import reduce
from itertools import product

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.parameters import resizes_whole_frame
from ..helpers.windows import is_pointwise


@rule("Conv", always=True)
def convolve_before_upsampling(node: Node, op: Builder) -> Outcome:
    """One filter for each place in a 2×2 block, on the small image. Fewer channels are then left to rearrange."""
    resize, kernel, bias = node.x.made_by("Resize"), node.inputs[1], node.input(2)
    if resize is None or node.x.uses > 1 or not _doubles_pixels(resize) or node.y.shape[1] >= node.x.shape[1]:
        return None
    plain = (node.attr("pads"), node.attr("strides", [1, 1]), node.attr("dilations", [1, 1])) == (
        [1] * 4,
        [1, 1],
        [1, 1],
    )
    if not plain or node.attr("group") > 1 or kernel.shape[2:] != (3, 3) or bias is None:
        return None
    weights = np.zeros((kernel.shape[0], 2, 2, *kernel.shape[1:]), kernel.dtype)
    for row, column, i, j in product(range(2), range(2), range(3), range(3)):
        weights[:, row, column, :, (row + i + 1) // 2, (column + j + 1) // 2] += kernel.values[:, :, i, j]
    blocks = op.like(node, [resize.x, weights.reshape(-1, *kernel.shape[1:]), np.repeat(bias.values, 4)])[0]
    return op.DepthToSpace(blocks, blocksize=2, mode="CRD")


@rule("Conv", always=True)
def mix_channels_before_upsampling(node: Node, op: Builder) -> Outcome:
    """A 1×1 convolution over joined feature maps, as a sum in which each map is convolved while it is small."""
    concat, filters = node.x.made_by("Concat"), node.y.shape[1]
    if concat is None or concat.axis != 1 or node.x.uses > 1 or not is_pointwise(node):
        return None
    resizes = [_upsampling(part) if part.shape[1] >= filters else None for part in concat.inputs]
    if not any(resizes) or resizes.count(None) > 1:  # each further sum would cost more than its Concat
        return None
    kernels = np.split(node.inputs[1].values, np.cumsum([part.shape[1] for part in concat.inputs[:-1]]), 1)
    terms: list[Tensor] = []
    for part, resize, kernel in zip(concat.inputs, resizes, kernels, strict=True):
        bias = np.zeros(filters) if terms or node.input(2) is None else node.inputs[2]
        mixed = op.like(node, [resize.x if resize else part, kernel, bias])[0]
        terms.append(op.like(resize, [mixed, None, None, node.y.shape], axes=None)[0] if resize else mixed)
    return reduce(op.Add, terms)


@rule("Relu", "Clip", always=True)
def activate_before_rearranging(node: Node, op: Builder) -> Outcome:
    """There the convolution does it for nothing."""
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
