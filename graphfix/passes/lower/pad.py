"""Builds any Pad from Slice and Concat."""

import numpy as np

from graphfix import Builder, Node, Outcome, rule

from ..helpers.movement import expand, pad, take, with_size
from ..helpers.parameters import pad_widths


@rule("Pad")
def crop_before_padding(node: Node, op: Builder) -> Outcome:
    """Negative pads as a Slice, and the pads listed for every axis."""
    widths, x = pad_widths(node), node.x
    if node.input(3) is None and all(min(width) >= 0 for width in widths.values()):
        return None
    kept = {axis: range(max(-a, 0), x.shape[axis] - max(-b, 0)) for axis, (a, b) in widths.items()}
    added = {axis: (max(a, 0), max(b, 0)) for axis, (a, b) in widths.items()}
    return pad(op, op.slice(x, kept), added, node.input(2), node.attr("mode"))


@rule("Pad")
def pad_by_concat(node: Node, op: Builder) -> Outcome:
    x, mode, value = node.x, node.attr("mode"), node.input(2)
    for axis, width in pad_widths(node).items():
        if mode != "constant":
            x = take(op, x, axis, np.pad(np.arange(x.shape[axis]), width, mode))
            continue
        fill = op.scalar(0, like=x) if value is None else value
        before, after = (expand(op, fill, with_size(x.shape, axis, size)) for size in width)
        x = op.concat([before, x, after], axis)
    return x
