"""Brings a convolution's strides, kernel and padding within the target's limits.

No kernel is filled up with zeros: 0 * Inf is NaN, so one such pixel would spoil results that never read it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor, rule

from ..helpers.movement import along, biased, on_axis, with_length, with_size
from ..helpers.placement import first_taken
from ..helpers.windows import (
    Window,
    phases_as_channels,
    placement,
    unit,
    unstrided,
    windows,
    with_even_dilations,
    with_padding,
)

_LARGEST_TILE = 32
_MOST_TILES = 256
_ROW = 16


@rule("Conv", fixes="form")
def pad_before_conv(node: Node, op: Builder) -> Outcome:
    """A padded convolution is an unpadded one of the padded input."""
    along_axes = _image_windows(node)
    if not any(w.before or w.after for w in along_axes):
        return None
    bare = [replace(w, before=0, after=0) for w in along_axes]
    x = with_padding(op, node.x, along_axes)
    return first_taken(op, [bare], lambda placed: op.like(node, [x, *node.inputs[1:]], **placement(node, placed)))


@rule("Conv", fixes="form")
def single_tap_as_mul(node: Node, op: Builder) -> Outcome:
    """A depthwise convolution with a 1×1 kernel is x * w + b."""
    along_axes = _image_windows(node)
    if not _is_depthwise(node) or any(w.kernel > 1 for w in along_axes):
        return None
    x = op.slice(with_padding(op, node.x, along_axes), {axis: w.reads(0) for axis, w in enumerate(along_axes, 2)})
    return biased(op, op.Mul(x, on_axis(op, node.inputs[1], 1, 4)), node.input(2))


@rule("Conv", fixes="form")
def long_kernel_in_rows(node: Node, op: Builder) -> Outcome:
    """A long kernel, folded into rows, is a 2-D kernel on the signal folded likewise, with each row's next beside it.

    The taps after the kernel's last whole row get a convolution of their own.
    """
    along_axes = _image_windows(node)
    window = _long_filter(along_axes)
    if window is None or window.stride > _ROW // 2:
        return None
    widths = range(_ROW // window.stride * window.stride, _ROW // 2 - 1, -window.stride)
    width = min(widths, key=lambda width: window.kernel % width > 0)
    height, per_row = window.kernel // width, width // window.stride
    rows, whole = math.ceil(window.count / per_row), height * width
    axis, padded = 2 + along_axes.index(window), with_padding(op, node.x, along_axes)
    signal = with_length(op, padded, axis, (rows + height) * width)
    kernel = op.slice(node.inputs[1], {axis: range(whole)})

    def convolve(image: Tensor) -> Tensor:
        following = op.slice(image, {2: range(1, rows + height), 3: range(width - window.stride)})
        wide = op.concat([op.slice(image, {2: range(rows + height - 1)}), following], 3)
        folded = op.reshape(kernel, [*kernel.shape[:2], height, width])
        attrs = {"group": node.attr("group"), "kernel_shape": [height, width], "strides": [1, window.stride]}
        return op.Conv(wide, folded, node.input(2), **attrs)

    result = first_taken(op, [op.reshape(signal, [*node.x.shape[:2], rows + height, width])], convolve)
    if result is None:
        return None
    y = op.slice(op.reshape(result, with_size(node.y.shape, axis, rows * per_row)), {axis: range(window.count)})
    if whole == window.kernel:
        return y
    rest = [range(whole, w.kernel) if w is window else range(1) for w in along_axes]
    return op.Add(y, _convolve_tile(node, op, padded, node.inputs[1], rest))


@rule("Conv", fixes="form")
def strides_into_channels(node: Node, op: Builder) -> Outcome:
    """A strided convolution has stride 1 once the pixels of each step are channels, in image and kernel alike.

    The taps after the kernel's last whole step get a convolution of their own.
    """
    along_axes = _image_windows(node)
    if all(w.stride == 1 for w in along_axes) or any(w.dilation > 1 and w.kernel > 1 for w in along_axes):
        return None
    padded = with_padding(op, node.x, along_axes)
    terms = []
    for tile in product(*map(_whole_steps_and_rest, along_axes)):
        x, kernel = padded, op.slice(node.inputs[1], dict(enumerate(tile, 2)))
        for axis, (window, taps) in enumerate(zip(along_axes, tile, strict=True), 2):
            phases = min(len(taps), window.stride)
            steps = len(taps) // phases
            x = op.slice(x, {axis: range(taps.start, x.shape[axis])})
            x = phases_as_channels(op, x, axis, window.count + steps - 1, window.stride, phases)
            kernel = phases_as_channels(op, kernel, axis, steps, phases)
        terms.append(op.Conv(x, kernel, _bias(node, tile), group=node.attr("group"), kernel_shape=kernel.shape[2:]))
    return reduce(op.Add, terms)


@rule("Conv", fixes="form")
def stride_by_slicing(node: Node, op: Builder) -> Outcome:
    """A strided convolution is every so many results of one with stride 1."""
    along_axes = _image_windows(node)
    if all(w.stride == 1 for w in along_axes):
        return None
    result = unstrided(op, node, node.inputs, along_axes)
    return None if any(new.op == "Conv" and op.target.refuses(new, "form") for new in op.emitted) else result


@rule("Conv", fixes="form")
def conv_in_tiles(node: Node, op: Builder) -> Outcome:
    """A convolution is the sum of one for each tile of its kernel. Tiles that overlap share those weights."""
    along_axes = _image_windows(node)
    if _long_filter(along_axes) and any(other(node, op) for other in (long_kernel_in_rows, strides_into_channels)):
        return None  # those take far fewer nodes
    padded = with_padding(op, node.x, along_axes)
    for shape in _tile_shapes(along_axes):
        tiles = [_tiles(w.kernel, size) for w, size in zip(along_axes, shape, strict=True)]
        trial = _convolve_tile(node, op, padded, node.inputs[1], [first for first, *_ in tiles]).producer
        becomes_mul = shape == (1, 1) and _is_depthwise(node)
        if trial and (becomes_mul or not op.target.refuses(trial)):
            shares = math.prod(along(np.bincount(np.ravel(spans)), axis, 4) for axis, spans in enumerate(tiles, 2))
            kernel = op.constant(node.inputs[1].values / shares, node.x.dtype)
            return reduce(op.Add, [_convolve_tile(node, op, padded, kernel, tile) for tile in product(*tiles)])
    return None


def _image_windows(node: Node) -> list[Window]:
    if node.x.rank != 4 or not node.inputs[1].constant:
        raise Declined("")
    return windows(node)


def _long_filter(along_axes: list[Window]) -> Window | None:
    """The window along a signal, if it is longer than a tile."""
    other, window = sorted(along_axes, key=lambda w: w.kernel)
    is_signal = other == unit(1, other.dilation)
    return window if is_signal and window.kernel > _LARGEST_TILE and window.dilation == 1 else None


def _is_depthwise(conv: Node) -> bool:
    return bool(conv.attr("group") == conv.x.shape[1] == conv.y.shape[1])


def _bias(conv: Node, tile: Sequence[range]) -> Tensor | None:
    """Only the first tile adds it."""
    return None if any(taps.start for taps in tile) else conv.input(2)


def _whole_steps_and_rest(window: Window) -> list[range]:
    whole = window.kernel - window.kernel % window.stride
    return [taps for taps in (range(whole), range(whole, window.kernel)) if taps]


def _tile_shapes(along_axes: list[Window]) -> list[tuple[int, ...]]:
    """Those that need the fewest tiles first, and of these the smallest."""
    counts = {
        shape: math.prod(math.ceil(w.kernel / size) for w, size in zip(along_axes, shape, strict=True))
        for shape in product(*(range(1, min(w.kernel, _LARGEST_TILE) + 1) for w in along_axes))
    }
    shapes = [shape for shape, count in counts.items() if 1 < count <= _MOST_TILES]
    return sorted(shapes, key=lambda shape: (counts[shape], math.prod(shape)))


def _tiles(kernel: int, size: int) -> list[range]:
    """Tiles of one size that cover the taps. The last is moved back to fit."""
    starts = [min(start, kernel - size) for start in range(0, kernel, size)]
    return [range(start, start + size) for start in starts]


def _convolve_tile(conv: Node, op: Builder, padded: Tensor, kernel: Tensor, tile: Sequence[range]) -> Tensor:
    read, placed = {}, []
    for axis, (window, taps) in enumerate(zip(windows(conv), tile, strict=True), 2):
        if len(taps) == 1:
            read[axis] = window.reads(taps.start)
            placed.append(unit(window.count))
        else:
            read[axis] = range(window.reads(taps[0])[0], window.reads(taps[-1])[-1] + 1)
            placed.append(replace(window, kernel=len(taps), before=0, after=0))
    inputs = [op.slice(padded, read), op.slice(kernel, dict(enumerate(tile, 2))), _bias(conv, tile)]
    return op.like(conv, inputs, **placement(conv, with_even_dilations(placed)))[0]
