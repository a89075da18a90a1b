"""Brings convolutions to two dimensions, explicit padding, equal dilations and constant weights."""

import math
from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.movement import biased, pad, take, with_size
from ..helpers.windows import Window, placement, unit, windows, with_even_dilations, with_padding

_MOST_TAPS = 1024


@rule("Conv", "ConvTranspose")
def conv_1d_as_2d(node: Node, op: Builder) -> Outcome:
    """A convolution of a signal is that of an image with one row."""
    if node.x.rank != 3:
        return None
    (window,) = windows(node)
    x, kernel = (op.reshape(t, [*t.shape[:2], 1, t.shape[2]]) for t in node.inputs[:2])
    attrs = placement(node, [unit(dilation=window.dilation), window])
    return op.reshape(op.like(node, [x, kernel, node.input(2)], **attrs)[0], node.y.shape)


@rule("Conv", "ConvTranspose")
def conv_3d_as_2d(node: Node, op: Builder) -> Outcome:
    """A 3-D convolution is the sum of one 2-D convolution of the frames for each layer of its kernel."""
    if node.x.rank != 5:
        return None
    depth, *plane = windows(node)
    x, kernel = op.transpose(node.x, [0, 2, 1, 3, 4]), node.inputs[1]
    if node.op == "ConvTranspose":
        x, kernel = _spread(op, x, 1, depth.stride), _flipped(op, kernel, [2])
        depth = _as_forward(depth)
    x = pad(op, x, {1: (depth.before, depth.after)})
    terms = []
    for tap in range(depth.kernel):
        frames = op.reshape(op.slice(x, {1: depth.reads(tap)}), [x.shape[0] * depth.count, *x.shape[2:]])
        layer = op.reshape(op.slice(kernel, {2: range(tap, tap + 1)}), [*kernel.shape[:2], *kernel.shape[3:]])
        terms += op.like(node, [frames, layer, None if tap else node.input(2)], **placement(node, plane))
    total = reduce(op.Add, terms)
    return op.transpose(op.reshape(total, [x.shape[0], depth.count, *total.shape[1:]]), [0, 2, 1, 3, 4])


@rule("Conv", "ConvTranspose")
def spell_out_conv_padding(node: Node, op: Builder) -> Outcome:
    """auto_pad and output_shape are explicit pads, once the shapes are known."""
    implied = node.attr("auto_pad") != "NOTSET" or node.attr("output_shape") or not node.attr("kernel_shape")
    return op.like(node, node.inputs, **placement(node, windows(node))) if implied else None


@rule("Conv", "ConvTranspose")
def give_zero_bias(node: Node, op: Builder) -> Outcome:
    """conv(x, w) is conv(x, w, 0)."""
    if node.input(2) is not None or not node.inputs[1].constant:
        return None
    return op.like(node, [*node.inputs[:2], np.zeros(node.y.shape[1])])


@rule("Conv")
def conv_as_matmul(node: Node, op: Builder) -> Outcome:
    """A convolution is its weights times the patches that they cover, plus its bias."""
    kernel, bias, along_axes = node.inputs[1], node.input(2), windows(node)
    if kernel.constant:
        if bias is None or bias.constant:
            return None
        return biased(op, op.like(node, node.inputs[:2])[0], bias)
    if math.prod(kernel.shape[2:]) > _MOST_TAPS:
        return f"its kernel has more than {_MOST_TAPS} positions"
    batch, groups, places = node.x.shape[0], node.attr("group"), math.prod(node.y.shape[2:])
    x = with_padding(op, node.x, along_axes)
    patches = []
    for taps in product(*(range(w.kernel) for w in along_axes)):
        patch = op.slice(x, {axis: w.reads(tap) for axis, (w, tap) in enumerate(zip(along_axes, taps, strict=True), 2)})
        patches.append(op.reshape(patch, [batch, x.shape[1], 1, places]))
    rows = math.prod(kernel.shape[1:])
    columns = op.reshape(op.concat(patches, 2), [batch, groups, rows, places])
    result = op.MatMul(op.reshape(kernel, [1, groups, kernel.shape[0] // groups, rows]), columns)
    return biased(op, op.reshape(result, node.y.shape), bias)


@rule("Conv", "ConvTranspose")
def even_out_dilations(node: Node, op: Builder) -> Outcome:
    """Along an axis where the kernel has one tap, all dilations are the same."""
    along_axes = windows(node)
    evened = with_even_dilations(along_axes)
    return None if evened == along_axes else op.like(node, node.inputs, **placement(node, evened))


@rule("Conv")
def repeat_channels_first(node: Node, op: Builder) -> Outcome:
    """Several filters for each channel are one filter for each copy of that channel."""
    channels, filters = node.x.shape[1], node.y.shape[1]
    if not 1 < node.attr("group") == channels < filters:
        return None
    x = take(op, node.x, 1, np.arange(filters) // (filters // channels))
    return op.like(node, [x, *node.inputs[1:]], group=filters)


@rule("ConvTranspose")
def crop_after_conv_transpose(node: Node, op: Builder) -> Outcome:
    """A padded ConvTranspose is an unpadded one with its border cut off."""
    along_axes = windows(node)
    if not any(w.before or w.after for w in along_axes):
        return None
    extended, bias = any(w.after < 0 for w in along_axes), node.input(2)
    attrs = placement(node, [replace(w, before=0, after=0) for w in along_axes])
    whole = op.like(node, [*node.inputs[:2], None if extended else bias], **attrs)[0]
    whole = pad(op, whole, {axis: (0, max(-w.after, 0)) for axis, w in enumerate(along_axes, 2)})
    cut = op.slice(whole, {axis: range(w.before, w.before + w.count) for axis, w in enumerate(along_axes, 2)})
    return biased(op, cut, bias if extended else None)


@rule("ConvTranspose")
def conv_transpose_as_conv(node: Node, op: Builder) -> Outcome:
    """A ConvTranspose is a Conv with the kernel flipped, of the input with zeros between its values."""
    x, kernel, groups, along_axes = node.x, node.inputs[1], node.attr("group"), windows(node)
    for axis, window in enumerate(along_axes, 2):
        x = _spread(op, x, axis, window.stride)
    forward = [_as_forward(window) for window in along_axes]
    x = with_padding(op, x, forward)
    inputs, outputs, *taps = kernel.shape
    grouped = op.reshape(_flipped(op, kernel, range(2, x.rank)), [groups, inputs // groups, outputs, math.prod(taps)])
    kernel = op.reshape(op.transpose(grouped, [0, 2, 1, 3]), [groups * outputs, inputs // groups, *taps])
    return op.Conv(x, kernel, node.input(2), group=groups, kernel_shape=taps, dilations=[w.dilation for w in forward])


def _as_forward(window: Window) -> Window:
    return replace(window, stride=1, before=window.span - 1 - window.before, after=window.span - 1 - window.after)


def _flipped(op: Builder, x: Tensor, axes: range | list[int]) -> Tensor:
    return op.slice(x, {axis: range(x.shape[axis] - 1, -1, -1) for axis in axes})


def _spread(op: Builder, x: Tensor, axis: int, step: int) -> Tensor:
    """x with step - 1 zeros between neighbours."""
    size = x.shape[axis]
    if step <= 1 or size == 1:
        return x
    rows = op.reshape(x, [math.prod(x.shape[:axis]), size, 1, math.prod(x.shape[axis + 1 :])])
    spread = op.reshape(pad(op, rows, {2: (0, step - 1)}), with_size(x.shape, axis, size * step))
    return op.slice(spread, {axis: range((size - 1) * step + 1)})
