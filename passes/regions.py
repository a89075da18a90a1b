"""Writes RoiAlign and MaxRoiPool on constant boxes as products and maxima."""

import math

import numpy as np

from graphfix import Builder, Node, Outcome, rule

from .arranging import along, greatest, mix

_MOST_BOXES = 256
_TOO_MANY = f"at most {_MOST_BOXES} boxes are unrolled"


@rule("RoiAlign")
def roi_align_by_matmul(node: Node, op: Builder) -> Outcome:
    """An average of bilinear samples is one weighted sum of rows, and one of columns."""
    x, boxes, images = node.x, node.inputs[1].values * node.attr("spatial_scale"), node.ints(2)
    if node.attr("mode") != "avg" or len(boxes) > _MOST_BOXES:
        return "only the average is separable" if len(boxes) <= _MOST_BOXES else _TOO_MANY
    centred = node.attr("coordinate_transformation_mode") == "half_pixel"
    patches = []
    for image, (left, top, right, bottom) in zip(images, boxes - 0.5 * centred, strict=True):
        patch = op.slice(x, {0: range(image, image + 1)})
        for axis, start, extent in ((2, top, bottom - top), (3, left, right - left)):
            extent = extent if centred else max(extent, 1)
            weights = _bin_weights(start, extent, node.y.shape[axis], x.shape[axis], node.attr("sampling_ratio"))
            used = np.flatnonzero(weights.any(0)) if weights.any() else [0]
            patch = mix(
                op, op.slice(patch, {axis: range(used[0], used[-1] + 1)}), axis, weights[:, used[0] : used[-1] + 1]
            )
        patches.append(patch)
    return op.concat(patches, 0)


@rule("MaxRoiPool")
def roi_pool_by_maxima(node: Node, op: Builder) -> Outcome:
    x, boxes = node.x, node.inputs[1].values
    if len(boxes) > _MOST_BOXES:
        return _TOO_MANY
    corners = boxes[:, 1:] * np.float32(node.attr("spatial_scale"))
    patches = []
    for image, (left, top, right, bottom) in zip(
        boxes[:, 0].astype(int), np.trunc(corners + np.copysign(0.5, corners)), strict=True
    ):
        patch, filled = op.slice(x, {0: range(image, image + 1)}), np.ones([1] * 4, bool)
        for axis, first, last in ((2, top, bottom), (3, left, right)):
            bins, size = node.y.shape[axis], x.shape[axis]
            edges = np.arange(bins + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / np.float32(bins))
            starts, stops = (
                np.clip(rounded + first, 0, size).astype(int) for rounded in (np.floor(edges[:-1]), np.ceil(edges[1:]))
            )
            taps = np.minimum(starts[:, None] + np.arange(max((stops - starts).max(), 1)), stops[:, None] - 1)
            patch, filled = greatest(op, patch, axis, taps.clip(0, size - 1)), filled & along(stops > starts, axis, 4)
        patches.append(patch if filled.all() else op.Mul(patch, filled))
    return op.concat(patches, 0)


def _bin_weights(start: float, extent: float, bins: int, size: int, ratio: int) -> np.ndarray:
    samples = ratio or math.ceil(extent / bins)
    weights = np.zeros((bins, size))
    for index in range(bins * samples):
        position = start + (index + 0.5) * extent / bins / samples
        if -1 <= position <= size:
            weights[index // samples] += np.maximum(1 - np.abs(np.arange(size) - np.clip(position, 0, size - 1)), 0)
    return weights / max(samples, 1)
