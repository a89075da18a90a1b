"""Brings pooling to two dimensions, with plain windows whose padding is explicit and counted."""

import math
from dataclasses import replace

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor, rule

from ..helpers.movement import along, extended, pad
from ..helpers.placement import first_taken
from ..helpers.windows import Window, placement, reduce_windows, unit, windows, with_even_dilations

_POOLS = ("AveragePool", "MaxPool")
_LARGEST_KERNEL = 225


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool_as_2d(node: Node, op: Builder) -> Outcome:
    """A global pooling is a reduction over all positions, in however many axes they lie."""
    x = node.x
    if x.rank == 4:
        reduction = "ReduceMean" if node.op == "GlobalAveragePool" else "ReduceMax"
        return op.emit(reduction, [x, [2, 3]])
    image = op.reshape(x, [*x.shape[:2], math.prod(x.shape[2:-1]), x.shape[-1]])
    return op.reshape(op.like(node, [image])[0], node.y.shape)


@rule("LpPool", "GlobalLpPool")
def lp_pool_as_sum(node: Node, op: Builder) -> Outcome:
    """The p-norm of a window is sum(|x| ** p) ** (1 / p)."""
    # In half precision, the square of 256 already overflows.
    powers = op.Pow(op.Abs(op.cast(node.x, np.promote_types(node.x.dtype, np.float32))), float(node.attr("p")))
    if node.op == "GlobalLpPool":
        sums = op.ReduceSum(powers, range(2, node.x.rank))
    else:
        sums = _sums_by_shifts(op, powers, windows(node))
    return op.cast(op.Pow(sums, 1 / node.attr("p")), node.y.dtype)


@rule(*_POOLS)
def pool_as_2d(node: Node, op: Builder) -> Outcome:
    """Pooling a signal is pooling an image of one row. Pooling a volume is pooling its planes, then its depth."""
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
    """MaxPool's values are the same without its indices."""
    return op.emit(node.op, node.inputs, node.attrs | {"storage_order": None}) if len(node.outputs) > 1 else None


@rule(*_POOLS)
def spell_out_pool_padding(node: Node, op: Builder) -> Outcome:
    """auto_pad and ceil_mode are explicit pads, where those leave each average's divisor as it is."""
    along_axes = windows(node)
    if len(node.outputs) > 1 or (node.attr("count_include_pad") and any(w.overhang for w in along_axes)):
        return None
    explicit = _without_overhang(along_axes)
    if any(max(w.before, w.after) >= w.kernel for w in explicit):  # onnxruntime refuses such pads
        return None
    return op.like(node, [node.x], **placement(node, explicit), ceil_mode=None)


@rule("AveragePool")
def average_as_conv(node: Node, op: Builder) -> Outcome:
    """An average is a depthwise convolution with equal weights, divided by the sum of those that count."""
    along_axes = windows(node)
    if math.prod(w.kernel for w in along_axes) > _LARGEST_KERNEL:
        return None
    sums = _sums_by_conv(node, op, node.x, _without_overhang(along_axes))
    return op.Div(sums, _weight(along_axes) * _divisors(node, along_axes))


@rule("AveragePool")
def average_axis_by_axis(node: Node, op: Builder) -> Outcome:
    """A window's sum is the sum of its columns' sums, and each of those is a depthwise convolution."""
    along_axes = windows(node)
    if node.x.rank != 4 or max(w.kernel for w in along_axes) > _LARGEST_KERNEL:
        return None
    rows, columns = _without_overhang(along_axes)

    def sums(x: Tensor) -> Tensor:
        for step in ([rows, unit(columns.size)], [unit(rows.count), columns]):
            x = _sums_by_conv(node, op, x, with_even_dilations(step))
        return x

    total = first_taken(op, [node.x], sums)
    if total is None:
        return None
    return op.Div(total, _weight([rows]) * _weight([columns]) * _divisors(node, along_axes))


@rule("AveragePool")
def average_over_shifts(node: Node, op: Builder) -> Outcome:
    """An average is the sum of shifted copies, divided by the number of those that count."""
    along_axes = windows(node)
    weight = _weight(along_axes)
    return op.Div(_sums_by_shifts(op, op.Mul(node.x, weight), along_axes), weight * _divisors(node, along_axes))


@rule("MaxPool")
def max_over_shifts(node: Node, op: Builder) -> Outcome:
    """A window's maximum is that of shifted copies, where a tap in the padding repeats the nearest one inside."""
    x = node.x
    for axis, w in enumerate(_without_overhang(windows(node)), 2):
        if not w.taps_within(0, w.size).all():
            return "a window lies wholly in the padding"
        before = np.arange(-w.before, 0) % w.dilation
        after = w.size - w.dilation + np.arange(w.after) % w.dilation
        # What is still out of range here is read by no window.
        padded = extended(op, x, axis, before.clip(0, w.size - 1), after.clip(0, w.size - 1))
        x = reduce_windows(op, padded, axis, w, op.Max)
    return x


def _without_overhang(along_axes: list[Window]) -> list[Window]:
    return [replace(w, after=w.after + w.overhang) for w in along_axes]


def _sums_by_conv(node: Node, op: Builder, x: Tensor, along_axes: list[Window]) -> Tensor:
    """Each window's sum, times `_weight`."""
    channels = x.shape[1]
    weights = np.full([channels, 1, *(w.kernel for w in along_axes)], _weight(along_axes))
    return op.Conv(x, weights, np.zeros(channels), group=channels, **placement(node, along_axes))


def _sums_by_shifts(op: Builder, x: Tensor, along_axes: list[Window]) -> Tensor:
    for axis, window in enumerate(_without_overhang(along_axes), 2):
        x = reduce_windows(op, pad(op, x, {axis: (window.before, window.after)}), axis, window, op.Add)
    return x


def _weight(along_axes: list[Window]) -> float:
    """A power of two, which rounds nothing, so that ones average to exactly 1. It keeps the sums from overflowing."""
    return 0.5 ** (math.prod(w.kernel for w in along_axes) - 1).bit_length()


def _divisors(node: Node, along_axes: list[Window]) -> np.ndarray:
    """How many values each window averages, shaped to broadcast over the result."""
    divisors = np.array(1)
    for axis, w in enumerate(along_axes, 2):
        if not node.attr("count_include_pad"):
            counts = np.maximum(w.taps_within(0, w.size), 1)
        elif w.dilation > 1 and w.overhang:
            raise Declined("onnxruntime and ONNX's own tests disagree on a dilated window that overhangs")
        else:
            counts = w.taps_within(-w.before, w.size + w.after)
        divisors = divisors * (counts[0] if (counts == counts[0]).all() else along(counts, axis, node.x.rank))
    return divisors
