"""Writes RoiAlign and MaxRoiPool on constant boxes as products and maxima."""

import math

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.movement import as_range, mix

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
        patch = op.slice(x, {0: range(image, image + 1)})
        rows, columns = (
            _bins(first, last, node.y.shape[axis], x.shape[axis])
            for axis, first, last in ((2, top, bottom), (3, left, right))
        )
        if _are_even(rows) and _are_even(columns):
            patch = _pooled(op, patch, {2: rows, 3: columns})
        else:
            for axis, bins in ((2, rows), (3, columns)):
                patch = op.concat([_pooled(op, patch, {axis: [span or range(1)]}) for span in bins], axis)
        filled = np.outer(list(map(bool, rows)), list(map(bool, columns)))
        patches.append(patch if filled.all() else op.Mul(patch, filled))
    return op.concat(patches, 0)


def _bins(first: float, last: float, count: int, size: int) -> list[range]:
    """The pixels of each bin along one axis. A bin outside the image has none."""
    edges = np.arange(count + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / np.float32(count))
    starts, stops = (np.clip(edge + first, 0, size).astype(int) for edge in (np.floor(edges[:-1]), np.ceil(edges[1:])))
    return list(map(range, starts, stops))


def _are_even(bins: list[range]) -> bool:
    return all(bins) and len(set(map(len, bins))) == 1 and as_range([span.start for span in bins]) is not None


def _pooled(op: Builder, x: Tensor, bins: dict[int, list[range]]) -> Tensor:
    """The maximum of each bin, where they are evenly spaced along each of these axes."""
    x = op.slice(x, {axis: range(spans[0].start, spans[-1].stop) for axis, spans in bins.items()})
    kernel, strides = [1, 1], [1, 1]
    for axis, (first, *later) in bins.items():
        kernel[axis - 2], strides[axis - 2] = len(first), later[0].start - first.start if later else 1
    return x if kernel == strides == [1, 1] else op.MaxPool(x, kernel_shape=kernel, strides=strides)


def _bin_weights(start: float, extent: float, bins: int, size: int, ratio: int) -> np.ndarray:
    samples = ratio or math.ceil(extent / bins)
    weights = np.zeros((bins, size))
    for index in range(bins * samples):
        position = start + (index + 0.5) * extent / bins / samples
        if -1 <= position <= size:
            weights[index // samples] += np.maximum(1 - np.abs(np.arange(size) - np.clip(position, 0, size - 1)), 0)
    return weights / max(samples, 1)
