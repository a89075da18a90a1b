"""Where the windows of a convolution or a pooling lie."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from graphfix import Builder, Declined, Node, Tensor

from .movement import pad, with_length


@dataclass(frozen=True)
class Window:
    """Along one axis, with automatic padding worked out."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far `ceil_mode` lets the last window reach past the padding."""
        return max((self.count - 1) * self.stride + self.span - self.before - self.size - self.after, 0)

    def reads(self, tap: int) -> range:
        """The position that each window reads with this tap, counted from the start of the padding."""
        start = tap * self.dilation
        return range(start, start + self.count * self.stride, self.stride)

    def taps_within(self, start: int, stop: int) -> np.ndarray:
        """For each window, how many of its taps lie between these positions of the input."""
        origins = np.arange(self.count) * self.stride - self.before
        first, last = (np.ceil((edge - origins) / self.dilation).clip(0, self.kernel) for edge in (start, stop))
        return np.asarray(last - first, np.int64)


def windows(node: Node) -> list[Window]:
    """For ConvTranspose, a negative `after` stands for output padding."""
    axes = node.x.rank - 2
    kernel = node.attr("kernel_shape") or node.inputs[1].shape[2:]
    strides, dilations = node.attr("strides", [1] * axes), node.attr("dilations", [1] * axes)
    pads, automatic = node.attr("pads", [0] * 2 * axes), node.attr("auto_pad")
    transposed, found = node.op == "ConvTranspose", []
    dilated_pool = node.op.endswith("Pool") and max(dilations) > 1
    if automatic.startswith("SAME") and (dilated_pool or any(node.attr("output_padding", []))):
        raise Declined("onnxruntime and ONNX disagree on its automatic padding")
    for axis, (size, count) in enumerate(zip(node.x.shape[2:], node.y.shape[2:], strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = pads[axis::axes]
        steps, length = (size, count) if transposed else (count, size)
        excess = (steps - 1) * strides[axis] + span - length
        if automatic.startswith("SAME") or node.attr("output_shape"):
            total = max(excess + node.attr("output_padding", [0] * axes)[axis], 0)
            before = total // 2 if automatic == "SAME_UPPER" else total - total // 2
            after = total - before
        if transposed:
            after = excess - before
        found.append(Window(size, kernel[axis], strides[axis], dilations[axis], before, after, count))
    return found


def is_pointwise(conv: Node) -> bool:
    """Whether a Conv only mixes the channels at each position, by constant weights."""
    constant = all(x.constant for x in conv.inputs[1:] if x.name)
    return constant and conv.attr("group") == 1 and all(w == unit(w.size, w.dilation) for w in windows(conv))


def placement(node: Node, along: list[Window]) -> dict[str, Any]:
    """The attributes that place these windows, each spelt out."""
    attrs = {
        "auto_pad": None,
        "kernel_shape": [w.kernel for w in along],
        "strides": [w.stride for w in along],
        "dilations": [w.dilation for w in along] if any(w.dilation > 1 for w in along) else None,
        "pads": [w.before for w in along] + [max(w.after, 0) for w in along],
    }
    if node.op == "ConvTranspose":
        extra = [max(-w.after, 0) for w in along]
        attrs |= {"output_shape": None, "output_padding": extra if any(extra) else None}
    return attrs


def unit(size: int = 1, dilation: int = 1) -> Window:
    """A window that leaves its axis as it is."""
    return Window(size, 1, 1, dilation, 0, 0, size)


def with_even_dilations(along: list[Window]) -> list[Window]:
    """The same windows. One of a single tap has no use for a dilation, so it takes that of the others."""
    widest = max((w.dilation for w in along if w.kernel > 1), default=1)
    return [replace(w, dilation=widest) if w.kernel == 1 else w for w in along]


def with_padding(op: Builder, x: Tensor, along: list[Window]) -> Tensor:
    """x with these windows' padding as zeros of its own."""
    return pad(op, x, {axis: (w.before, w.after) for axis, w in enumerate(along, 2)})


def unstrided(op: Builder, conv: Node, inputs: Sequence[Tensor | None], along: list[Window]) -> Tensor:
    """Computes every position, and slices. A strided pooling would be a little cheaper, but rounds to 8 bits again."""
    whole = op.like(conv, inputs, **placement(conv, [replace(w, stride=1) for w in along]))[0]
    return op.slice(whole, {axis: range(0, whole.shape[axis], w.stride) for axis, w in enumerate(along, 2)})


def phases_as_channels(op: Builder, x: Tensor, axis: int, steps: int, stride: int, kept: int | None = None) -> Tensor:
    """The first `steps` steps along one axis of an image, with a channel for each phase, or for the first `kept`."""
    batch, channels, rows, columns = x.shape
    x = with_length(op, x, axis, steps * stride)
    if axis == 2:
        phases = op.transpose(op.reshape(x, [batch * channels, steps, stride, columns]), [0, 2, 1, 3])
    else:
        phases = op.transpose(op.reshape(x, [batch * channels, rows, steps, stride]), [0, 3, 1, 2])
    phases = op.slice(phases, {1: range(kept or stride)})
    return op.reshape(phases, [batch, channels * phases.shape[1], *phases.shape[2:]])


def reduce_windows(op: Builder, padded: Tensor, axis: int, window: Window, combine: Callable[..., Tensor]) -> Tensor:
    """Combines the values in each window. Each step joins the taps in pairs, so the steps are logarithmic in number."""
    x, terms = padded, []
    while window.kernel > 1:
        if window.kernel % 2:
            terms.append(op.slice(x, {axis: window.reads(window.kernel - 1)}))
        pairs = replace(window, kernel=window.kernel // 2, dilation=2 * window.dilation)
        # Only the pairs that some window reads are computed.
        step = math.gcd(pairs.stride, pairs.dilation) if pairs.kernel > 1 else pairs.stride
        reach = (pairs.count - 1) * pairs.stride + pairs.span
        x = combine(*(op.slice(x, {axis: range(start, start + reach, step)}) for start in (0, window.dilation)))
        window = replace(pairs, stride=pairs.stride // step, dilation=pairs.dilation // step)
    return reduce(combine, terms, op.slice(x, {axis: window.reads(0)}))
