"""Writes GridSample and DeformConv with Gather and arithmetic."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.movement import biased, pad
from ..helpers.stable import widened


@rule("GridSample")
def grid_sample_by_gather(node: Node, op: Builder) -> Outcome:
    """A sample is a weighted sum of the pixels around its position."""
    x, grid = node.inputs
    if x.dtype.kind != "f":
        return "only floats can be weighted"
    batch, channels, *sizes = x.shape
    corners, points = node.attr("align_corners"), math.prod(grid.shape[1:-1])
    grid = op.reshape(widened(op, grid), [batch, points, len(sizes)])  # half precision would merge pixels
    coordinates = []
    for column, size in zip(reversed(range(len(sizes))), sizes, strict=True):
        shifted = op.Add(op.slice(grid, {2: range(column, column + 1)}), 1)
        if corners:
            coordinates.append(op.Mul(op.Div(shifted, 2), size - 1))
        else:
            coordinates.append(op.Div(op.Sub(op.Mul(shifted, size), 1), 2))
    sampled = _sample(op, x, coordinates, node.attr("mode"), node.attr("padding_mode"), corners)
    return op.reshape(op.transpose(sampled, [0, 2, 1]), [batch, channels, *node.y.shape[2:]])


@rule("DeformConv")
def deform_conv_by_gather(node: Node, op: Builder) -> Outcome:
    """A DeformConv is its weights times bilinear samples at the shifted taps."""
    x, kernel, offsets = node.inputs[:3]
    batch, channels, *sizes = x.shape
    axes, bias, mask = len(sizes), node.input(3), node.input(4)
    bands, groups = batch * node.attr("offset_group"), node.attr("group")
    taps, places = math.prod(kernel.shape[2:]), math.prod(node.y.shape[2:])
    offsets = op.reshape(widened(op, offsets), [bands, taps, axes, places])
    tap_at, place_at = (np.indices(shape).reshape(axes, -1) for shape in (kernel.shape[2:], node.y.shape[2:]))
    strides, dilations = (node.attr(name, [1] * axes) for name in ("strides", "dilations"))
    pads = node.attr("pads", [0] * axes)
    coordinates = []
    for axis in range(axes):
        regular = tap_at[axis][:, None, None] * dilations[axis] + place_at[axis] * strides[axis] - pads[axis]
        moved = op.Add(op.slice(offsets, {2: range(axis, axis + 1)}), regular)
        coordinates.append(op.reshape(moved, [bands, taps * places, 1]))
    images = op.reshape(x, [bands, channels * batch // bands, *sizes])
    sampled = _sample(op, images, coordinates, "linear", "zeros", corners=False)
    if mask is not None:
        sampled = op.Mul(sampled, op.reshape(mask, [bands, taps * places, 1]))
    columns = op.reshape(op.transpose(sampled, [0, 2, 1]), [batch, groups, channels // groups * taps, places])
    result = op.MatMul(op.reshape(kernel, [1, groups, kernel.shape[0] // groups, columns.shape[2]]), columns)
    return biased(op, op.reshape(result, node.y.shape), bias)


def _sample(op: Builder, x: Tensor, coordinates: Sequence[Tensor], mode: str, padding: str, corners: bool) -> Tensor:
    """x at pixel coordinates, one tensor of [batch, points, 1] for each axis. Gives [batch, points, channels]."""
    # What lies outside reads a border of zeros. A weight of 0 on the nearest pixel would let its NaN through.
    border = 1 if padding == "zeros" else 0
    x = pad(op, x, dict.fromkeys(range(2, x.rank), (border, border)))
    batch, channels, *sizes = x.shape
    area, points = math.prod(sizes), coordinates[0].shape[1]
    table = op.reshape(op.transpose(op.reshape(x, [batch, channels, area]), [0, 2, 1]), [batch * area, channels])
    choices = []
    for axis, (coordinate, size) in enumerate(zip(coordinates, sizes, strict=True)):
        neighbours = []
        for pixel, weight in _neighbours(op, coordinate, mode, border):
            index = _index(op, _reflected(op, pixel, size, corners) if padding == "reflection" else pixel, size)
            neighbours.append((op.Mul(index, math.prod(sizes[axis + 1 :])), weight))
        choices.append(neighbours)
    places, shares = [], []
    for corner in product(*choices):
        indices, weights = zip(*corner, strict=True)
        places.append(op.Add(reduce(op.Add, indices), np.arange(batch).reshape(-1, 1, 1) * area))
        shares.append(op.cast(reduce(op.Mul, weights), x.dtype))
    # One Gather for all corners, as RKNN merges Gathers from one table whatever their indices are.
    count = len(places) * points
    values = op.reshape(op.Gather(table, op.reshape(op.concat(places, 1), [batch * count])), [batch, count, channels])
    terms = [
        op.Mul(op.slice(values, {1: range(start, start + points)}), share)
        for start, share in zip(range(0, count, points), shares, strict=True)
    ]
    return reduce(op.Add, terms)


def _index(op: Builder, pixel: Tensor, size: int) -> Tensor:
    """The nearest position in range. Clip alone would pass a NaN on, and Gather would then fail."""
    return op.cast(op.Where(op.Greater(pixel, 0), op.Clip(pixel, 0, size - 1), 0), np.int32)


def _neighbours(op: Builder, coordinate: Tensor, mode: str, border: int) -> list[tuple[Tensor, Tensor]]:
    """The pixels that contribute along one axis, counted from the start of the border, with their weights."""
    if mode == "nearest":
        return [(op.Add(op.Round(coordinate), border), op.scalar(1, like=coordinate))]
    floor = op.Floor(coordinate)
    above = op.Sub(coordinate, floor)
    if mode == "linear":
        # As in onnxruntime, a point so far out that float32 cannot tell its neighbours apart gives neither a weight.
        weights = {0: op.Sub(op.Add(floor, 1), coordinate), 1: above}
    else:
        below = op.Sub(1, above)
        weights = {-1: _far(op, above, below), 0: _near(op, above), 1: _near(op, below), 2: _far(op, below, above)}
    return [(op.Add(floor, step + border), weight) for step, weight in weights.items()]


def _near(op: Builder, t: Tensor) -> Tensor:
    """The cubic weight at distance t."""
    return op.Add(op.Mul(op.Mul(op.Sub(op.Mul(t, 1.25), 2.25), t), t), 1)


def _far(op: Builder, t: Tensor, rest: Tensor) -> Tensor:
    """The cubic weight at distance 1 + t, where rest is 1 - t."""
    return op.Mul(op.Mul(op.Mul(t, -0.75), rest), rest)


def _reflected(op: Builder, pixel: Tensor, size: int, corners: bool) -> Tensor:
    # The mirror stands on the last pixel's centre if the corners are aligned, and else on its outer edge.
    period = max(2 * (size - 1), 1) if corners else 2 * size
    phase = op.Sub(pixel, op.Mul(op.Floor(op.Div(op.Add(pixel, 0.5), period)), period))
    return op.Min(phase, op.Sub(period if corners else period - 1, phase))
