"""Where the windows of a convolution or a pooling lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphfix import Builder, Node, Tensor

from .movement import pad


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

    @property
    def taps(self) -> np.ndarray:
        """For each window, the input positions that it covers. Those in the padding are out of range."""
        return np.arange(self.count)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before

    @property
    def inside(self) -> np.ndarray:
        return (self.taps >= 0) & (self.taps < self.size)


def windows(node: Node) -> list[Window]:
    """For ConvTranspose, a negative `after` stands for output padding."""
    axes = node.x.rank - 2
    kernel = node.attr("kernel_shape") or node.inputs[1].shape[2:]
    strides, dilations = node.attr("strides", [1] * axes), node.attr("dilations", [1] * axes)
    pads, automatic = node.attr("pads", [0] * 2 * axes), node.attr("auto_pad")
    found = []
    for axis, (size, count) in enumerate(zip(node.x.shape[2:], node.y.shape[2:], strict=True)):
        span, (before, after) = (kernel[axis] - 1) * dilations[axis] + 1, pads[axis::axes]
        transposed = node.op == "ConvTranspose"
        excess = (size - 1) * strides[axis] + span - count if transposed else (count - 1) * strides[axis] + span - size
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


def with_padding(op: Builder, x: Tensor, along: list[Window]) -> Tensor:
    """x with these windows' padding as zeros of its own."""
    return pad(op, x, {axis: (w.before, w.after) for axis, w in enumerate(along, 2)})


def unstrided(op: Builder, conv: Node, inputs: Sequence[Tensor | None], along: list[Window]) -> Tensor:
    """Computes every position, and slices. A strided pooling would be a little cheaper, but rounds to 8 bits again."""
    whole = op.like(conv, inputs, **placement(conv, [replace(w, stride=1) for w in along]))[0]
    return op.slice(whole, {axis: range(0, whole.shape[axis], w.stride) for axis, w in enumerate(along, 2)})


def phases_as_channels(op: Builder, x: Tensor, axis: int, steps: int, stride: int) -> Tensor:
    """The first `steps` steps along one axis of an image, with each channel followed by its other phases."""
    batch, channels, rows, columns = x.shape
    size, length = x.shape[axis], steps * stride
    x = pad(op, op.slice(x, {axis: range(min(size, length))}), {axis: (0, max(length - size, 0))})
    if axis == 2:
        phases = op.transpose(op.reshape(x, [batch * channels, steps, stride, columns]), [0, 2, 1, 3])
        return op.reshape(phases, [batch, channels * stride, steps, columns])
    phases = op.transpose(op.reshape(x, [batch * channels, rows, steps, stride]), [0, 3, 1, 2])
    return op.reshape(phases, [batch, channels * stride, rows, steps])
