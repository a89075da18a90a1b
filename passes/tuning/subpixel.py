"""Convolves before an upsampling rather than after it."""

from itertools import product

import numpy as np

from graphfix import Builder, Node, Outcome, rule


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


@rule("Relu", "Clip", always=True)
def activate_before_rearranging(node: Node, op: Builder) -> Outcome:
    """There the convolution does it for nothing."""
    shuffle = node.x.made_by("DepthToSpace")
    if shuffle is None or max(node.x.uses, shuffle.x.uses) > 1 or not shuffle.x.made_by("Conv"):
        return None
    return op.like(shuffle, op.like(node, [shuffle.x, *node.inputs[1:]]))


def _doubles_pixels(resize: Node) -> bool:
    mode = tuple(resize.attr(name) for name in ("mode", "coordinate_transformation_mode", "nearest_mode"))
    doubled = resize.x.rank == 4 and resize.y.shape == (*resize.x.shape[:2], *(2 * size for size in resize.x.shape[2:]))
    return doubled and mode == ("nearest", "asymmetric", "floor")
