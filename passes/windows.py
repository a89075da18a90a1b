"""Where the windows of a convolution or a pooling lie."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfix import Builder, Node, Tensor

from .arranging import pad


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
