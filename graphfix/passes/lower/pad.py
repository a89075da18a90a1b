"""Builds any Pad from Slice and Concat."""

import numpy as np

from graphfix import Builder, Node, Outcome, rule

from ..helpers.movement import expand, extended, pad, with_size
from ..helpers.parameters import pad_widths


@rule("Pad")
def crop_before_padding(node: Node, op: Builder) -> Outcome:
    """A negative pad is a Slice, and an axis that is not listed has pads of 0."""
    widths, x = pad_widths(node), node.x
    if node.input(3) is None and all(min(width) >= 0 for width in widths.values()):
        return None
    if any(-min(a, 0) - min(b, 0) > x.shape[axis] for axis, (a, b) in widths.items()):
        return "it crops more than there is"
    kept = {axis: range(max(-a, 0), x.shape[axis] - max(-b, 0)) for axis, (a, b) in widths.items()}
    added = {axis: (max(a, 0), max(b, 0)) for axis, (a, b) in widths.items()}
    return pad(op, op.slice(x, kept), added, node.input(2), node.attr("mode"))


@rule("Pad")
def pad_by_concat(node: Node, op: Builder) -> Outcome:
    """pad(x) is concat(before, x, after), with borders that are filled or copied from x."""
    x, mode, widths = node.x, node.attr("mode"), pad_widths(node)
    if any(min(width) < 0 for width in widths.values()):
        return None
    fill = node.input(2) or op.scalar(0, like=x)
    for axis, (before, after) in widths.items():
        if mode == "constant":
            first, last = (expand(op, fill, with_size(x.shape, axis, size)) for size in (before, after))
            x = op.concat([first, x, last], axis)
        else:
            positions = np.pad(np.arange(x.shape[axis]), (before, after), mode)
            x = extended(op, x, axis, positions[:before], positions[before + x.shape[axis] :])
    return x
