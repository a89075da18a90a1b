"""Brings pooling to two dimensions, with plain windows whose padding is explicit and counted."""

import math
from dataclasses import replace

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, rule

from ..helpers.movement import along, greatest, mix
from ..helpers.windows import Window, placement, unit, windows

_POOLS = ("AveragePool", "MaxPool")
_LARGEST_KERNEL = 225


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool_as_2d(node: Node, op: Builder) -> Outcome:
    x = node.x
    if x.rank == 4:
        reduction = "ReduceMean" if node.op == "GlobalAveragePool" else "ReduceMax"
        return op.emit(reduction, [x, [2, 3]])
    return op.reshape(
        op.like(node, [op.reshape(x, [*x.shape[:2], math.prod(x.shape[2:-1]), x.shape[-1]])])[0], node.y.shape
    )


@rule("LpPool", "GlobalLpPool")
def lp_pool_as_sum(node: Node, op: Builder) -> Outcome:
    x = op.Pow(op.Abs(node.x), float(node.attr("p")))
    if node.op == "GlobalLpPool":
        x = op.ReduceSum(x, range(2, x.rank))
    else:
        for axis, window in enumerate(windows(node), 2):
            x = mix(op, x, axis, _coverage(window))
    return op.Pow(x, 1 / node.attr("p"))


@rule(*_POOLS)
def pool_as_2d(node: Node, op: Builder) -> Outcome:
    """One axis as a row. Of three, the plane first and then the depth."""
    x, along_axes = node.x, windows(node)
    if x.rank == 4 or len(node.outputs) > 1:
        return None
    if x.rank == 5:
        depth, *plane = along_axes
        frames = op.reshape(x, [x.shape[0], x.shape[1] * depth.size, *x.shape[3:]])
        pooled = op.like(node, [frames], **placement(node, plane))[0]
        area = math.prod(pooled.shape[2:])
        x, along_axes = op.reshape(pooled, [*x.shape[:3], area]), [depth, unit(area)]
    elif x.rank == 3:
        x, along_axes = op.reshape(x, [*x.shape[:2], 1, x.shape[2]]), [unit(), *along_axes]
    else:
        return None
    return op.reshape(op.like(node, [x], **placement(node, along_axes))[0], node.y.shape)


@rule("MaxPool")
def drop_unused_indices(node: Node, op: Builder) -> Outcome:
    return op.emit(node.op, node.inputs, node.attrs | {"storage_order": None}) if len(node.outputs) > 1 else None


@rule(*_POOLS)
def spell_out_pool_padding(node: Node, op: Builder) -> Outcome:
    """Explicit pads in place of auto_pad and ceil_mode, where that leaves each average's divisor as it is."""
    along_axes = windows(node)
    if len(node.outputs) > 1 or (node.attr("count_include_pad") and any(w.overhang for w in along_axes)):
        return None
    return op.like(node, [node.x], **placement(node, _without_overhang(along_axes)), ceil_mode=None)


@rule("AveragePool")
def average_as_conv(node: Node, op: Builder) -> Outcome:
    """A depthwise convolution counts all padding, so the border is scaled back after it."""
    x, along_axes = node.x, windows(node)
    kernel = [w.kernel for w in along_axes]
    if math.prod(kernel) > _LARGEST_KERNEL:
        return None
    weights = np.full([x.shape[1], 1, *kernel], 1 / math.prod(kernel))
    mean = op.Conv(x, weights, group=x.shape[1], **placement(node, _without_overhang(along_axes)))
    shares = [along(w.kernel / _divisors(node, w), axis, x.rank) for axis, w in enumerate(along_axes, 2)]
    return op.Mul(mean, math.prod(shares))


@rule("AveragePool")
def average_as_matmul(node: Node, op: Builder) -> Outcome:
    """Any window at all, one axis at a time."""
    x = node.x
    for axis, window in enumerate(windows(node), 2):
        x = mix(op, x, axis, _coverage(window) / _divisors(node, window)[:, None])
    return x


@rule("MaxPool")
def max_over_shifts(node: Node, op: Builder) -> Outcome:
    """Any window at all, as the greatest of shifted copies. A position in the padding repeats one inside."""
    x = node.x
    for axis, window in enumerate(windows(node), 2):
        taps, inside = window.taps, window.inside
        taps = np.where(inside, taps, taps[np.arange(window.count), inside.argmax(1)][:, None])
        x = greatest(op, x, axis, taps)
    return x


def _without_overhang(along_axes: list[Window]) -> list[Window]:
    return [replace(w, after=w.after + w.overhang) for w in along_axes]


def _divisors(node: Node, window: Window) -> np.ndarray:
    if node.attr("count_include_pad") and window.dilation > 1 and window.overhang:
        raise Declined("onnxruntime and ONNX's own tests disagree on a dilated window that overhangs")
    counted = window.taps < window.size + window.after if node.attr("count_include_pad") else window.inside
    return np.asarray(np.maximum(counted.sum(1), 1))


def _coverage(window: Window) -> np.ndarray:
    matrix = np.zeros((window.count, window.size))
    matrix[np.nonzero(window.inside)[0], window.taps[window.inside]] = 1
    return matrix
