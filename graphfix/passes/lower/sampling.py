"""Writes GridSample, DeformConv and the pooling of constant boxes with Gather and arithmetic."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.movement import biased


@rule("GridSample")
def grid_sample_by_gather(node: Node, op: Builder) -> Outcome:
    x, grid = node.inputs
    batch, channels, *sizes = x.shape
    corners, points = node.attr("align_corners"), math.prod(grid.shape[1:-1])
    grid = op.reshape(op.cast(grid, x.dtype), [batch, points, len(sizes)])
    coordinates = []
    for column, size in zip(reversed(range(len(sizes))), sizes, strict=True):
        shifted = op.Add(op.slice(grid, {2: range(column, column + 1)}), 1)
        coordinates.append(
            op.Mul(op.Div(shifted, 2), size - 1) if corners else op.Div(op.Sub(op.Mul(shifted, size), 1), 2)
        )
    sampled = _sample(op, x, coordinates, node.attr("mode"), node.attr("padding_mode"), corners)
    return op.reshape(op.transpose(sampled, [0, 2, 1]), [batch, channels, *node.y.shape[2:]])


@rule("DeformConv")
def deform_conv_by_gather(node: Node, op: Builder) -> Outcome:
    x, kernel, offsets = node.inputs[:3]
    batch, channels, *sizes = x.shape
    axes, bias, mask = len(sizes), node.input(3), node.input(4)
    bands, groups = batch * node.attr("offset_group"), node.attr("group")
    taps, places = math.prod(kernel.shape[2:]), math.prod(node.y.shape[2:])
    offsets = op.reshape(offsets, [bands, taps, axes, places])
    tap_at, place_at = (np.indices(shape).reshape(axes, -1) for shape in (kernel.shape[2:], node.y.shape[2:]))
    coordinates = []
    for axis in range(axes):
        stride, dilation, pad = (
            node.attr(name, [usual] * axes)[axis] for name, usual in (("strides", 1), ("dilations", 1), ("pads", 0))
        )
        regular = tap_at[axis][:, None, None] * dilation + place_at[axis] * stride - pad
        moved = op.Add(op.slice(offsets, {2: range(axis, axis + 1)}), regular)
        coordinates.append(op.reshape(moved, [bands, taps * places, 1]))
    sampled = _sample(
        op, op.reshape(x, [bands, channels * batch // bands, *sizes]), coordinates, "linear", "zeros", False
    )
    sampled = sampled if mask is None else op.Mul(sampled, op.reshape(mask, [bands, taps * places, 1]))
    columns = op.reshape(op.transpose(sampled, [0, 2, 1]), [batch, groups, channels // groups * taps, places])
    result = op.MatMul(op.reshape(kernel, [1, groups, kernel.shape[0] // groups, columns.shape[2]]), columns)
    return biased(op, op.reshape(result, node.y.shape), bias)


def _sample(op: Builder, x: Tensor, coordinates: Sequence[Tensor], mode: str, padding: str, corners: bool) -> Tensor:
    """x at pixel coordinates, one tensor of [batch, points, 1] for each axis. Gives [batch, points, channels]."""
    batch, channels, *sizes = x.shape
    area, points = math.prod(sizes), coordinates[0].shape[1]
    table = op.reshape(op.transpose(op.reshape(x, [batch, channels, area]), [0, 2, 1]), [batch * area, channels])
    choices = []
    for axis, (coordinate, size) in enumerate(zip(coordinates, sizes, strict=True)):
        neighbours = []
        for pixel, weight in _neighbours(op, coordinate, mode):
            if padding == "zeros":
                weight = op.Mul(weight, op.cast(op.And(op.Greater(pixel, -1), op.Less(pixel, size)), x.dtype))
            elif padding == "reflection":
                pixel = _reflected(op, pixel, size, corners)
            index = op.cast(op.Clip(pixel, 0, size - 1), np.int32)
            neighbours.append((op.Mul(index, math.prod(sizes[axis + 1 :])), weight))
        choices.append(neighbours)
    terms = []
    for corner in product(*choices):
        indices, weights = zip(*corner, strict=True)
        place = op.Add(reduce(op.Add, indices), np.arange(batch).reshape(-1, 1, 1) * area)
        values = op.reshape(op.Gather(table, op.reshape(place, [batch * points])), [batch, points, channels])
        terms.append(op.Mul(values, reduce(op.Mul, weights)))
    return reduce(op.Add, terms)


def _neighbours(op: Builder, coordinate: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The pixels that contribute along one axis, with their weights."""
    if mode == "nearest":
        return [(op.Round(coordinate), op.scalar(1, like=coordinate))]
    floor = op.Floor(coordinate)
    above = op.Sub(coordinate, floor)
    below = op.Sub(1, above)
    if mode == "linear":
        return [(floor, below), (op.Add(floor, 1), above)]
    near = [op.Add(op.Mul(op.Mul(op.Sub(op.Mul(t, 1.25), 2.25), t), t), 1) for t in (above, below)]
    far = [op.Mul(op.Mul(op.Mul(t, -0.75), rest), rest) for t, rest in ((above, below), (below, above))]
    return [(op.Add(floor, step), weight) for step, weight in zip((-1, 0, 1, 2), (far[0], *near, far[1]), strict=True)]


def _reflected(op: Builder, pixel: Tensor, size: int, corners: bool) -> Tensor:
    period = max(2 * (size - corners), 1)
    phase = op.Sub(pixel, op.Mul(op.Floor(op.Div(op.Add(pixel, 0.5), period)), period))
    return op.Min(phase, op.Sub(period - 1 + corners, phase))
