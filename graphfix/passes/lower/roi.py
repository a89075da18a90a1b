"""Writes RoiAlign and MaxRoiPool on constant boxes as weighted sums and maxima."""

import math
from dataclasses import replace

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor, rule

from ..helpers.movement import as_range, with_size, zeros
from ..helpers.taps import Taps, weighted_sums

_MOST_BOXES = 256
_MOST_SAMPLES = 1 << 20
_TOO_MANY = f"at most {_MOST_BOXES} boxes are unrolled"


@rule("RoiAlign")
def roi_align_by_weights(node: Node, op: Builder) -> Outcome:
    """An average of bilinear samples on a grid is a weighted sum of rows, and then one of columns."""
    x, images = node.x, node.ints(2)
    boxes = node.inputs[1].values.astype(np.float32) * np.float32(node.attr("spatial_scale"))
    if len(boxes) > _MOST_BOXES:
        return _TOO_MANY
    if node.attr("mode") != "avg":
        return "only the average is separable"
    centred = node.attr("coordinate_transformation_mode") == "half_pixel"
    if centred:
        boxes = boxes - 0.5
    patches = []
    for image, (left, top, right, bottom) in zip(images, boxes, strict=True):
        taps = {}
        for axis, start, stop in ((2, top, bottom), (3, left, right)):
            extent = stop - start if centred else max(stop - start, np.float32(1))
            taps[axis] = _bin_taps(start, extent, node.y.shape[axis], x.shape[axis], node.attr("sampling_ratio"))
        patches.append(_aligned(op, op.slice(x, {0: range(image, image + 1)}), taps))
    return op.concat(patches, 0)


@rule("MaxRoiPool")
def roi_pool_by_maxima(node: Node, op: Builder) -> Outcome:
    """A bin's maximum is that of its columns' maxima. A bin outside the image is 0."""
    x, boxes = node.x, node.inputs[1].values
    if len(boxes) > _MOST_BOXES:
        return _TOO_MANY
    scaled = boxes[:, 1:] * np.float32(node.attr("spatial_scale"))
    corners = np.trunc(scaled + np.copysign(0.5, scaled))
    patches = []
    for image, (left, top, right, bottom) in zip(boxes[:, 0].astype(int), corners, strict=True):
        patch = op.slice(x, {0: range(image, image + 1)})
        rows = _bins(top, bottom, node.y.shape[2], x.shape[2])
        columns = _bins(left, right, node.y.shape[3], x.shape[3])
        if _are_even(rows) and _are_even(columns):
            patches.append(_pooled(op, patch, {2: rows, 3: columns}))
            continue
        for axis, bins in ((2, rows), (3, columns)):
            outside = zeros(op, x, with_size(patch.shape, axis, 1))
            patch = op.concat([_pooled(op, patch, {axis: [span]}) if span else outside for span in bins], axis)
        patches.append(patch)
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
        kernel[axis - 2] = len(first)
        if later:
            strides[axis - 2] = later[0].start - first.start
    return x if kernel == strides == [1, 1] else op.MaxPool(x, kernel_shape=kernel, strides=strides)


def _aligned(op: Builder, image: Tensor, taps: dict[int, Taps]) -> Tensor:
    """One box's bins, computed from just the pixels that it covers."""
    if not all(len(along.sources) for along in taps.values()):
        return zeros(op, image, [*image.shape[:2], *(along.count for along in taps.values())])
    covered = {axis: range(along.sources.min(), along.sources.max() + 1) for axis, along in taps.items()}
    patch = op.slice(image, covered)
    for axis, along in taps.items():
        patch = weighted_sums(op, patch, axis, replace(along, sources=along.sources - covered[axis].start))
    return patch


def _bin_taps(start: np.float32, extent: np.float32, bins: int, size: int, ratio: int) -> Taps:
    """Positions are computed in float32 and in onnxruntime's order, as a sample just outside the image counts as 0."""
    width = extent / np.float32(bins)
    if not np.isfinite(width) or (ratio or width) * bins > _MOST_SAMPLES:
        raise Declined(f"a box has more than {_MOST_SAMPLES} samples along one side")
    samples = max(ratio or math.ceil(width), 0)
    targets, steps = np.indices((bins, samples), np.float32)
    positions = start + targets * width + (steps + 0.5) * width / samples
    counted = (positions >= -1) & (positions <= size)
    rows, places = targets[counted].astype(int), positions[counted].clip(0, size - 1)
    below = np.floor(places).astype(int)
    weights = np.zeros((bins, size + 1))
    np.add.at(weights, (rows, below), below + 1 - places)
    np.add.at(weights, (rows, below + 1), places - below)
    rows, sources = np.nonzero(weights)
    return Taps(bins, rows, sources, weights[rows, sources] / samples)
