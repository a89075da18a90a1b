"""Takes a Slice one axis at a time, each on an axis that the target cuts, and without steps if it has none."""

import math
from itertools import product

from graphfix import Builder, Node, Outcome, Tensor, rule

from .arranging import with_size
from .layouts import Layout, first_taken, layouts
from .reading import slice_ranges


@rule("Slice", fixes="form")
def slice_axis_by_axis(node: Node, op: Builder) -> Outcome:
    if not node.y.size:
        return None
    x = node.x
    for axis, positions in slice_ranges(node).items():
        x = _cut(op, x, axis, positions) or _without_step(op, x, axis, positions)
    return x


def _cut(op: Builder, x: Tensor, axis: int, positions: range) -> Tensor | None:
    if positions == range(x.shape[axis]):
        return x

    def cut(option: tuple[Layout, bool]) -> Tensor:
        layout, in_full = option
        image = layout.enter(op, x)
        if in_full:  # every axis named, and no steps
            starts = with_size([0] * 4, layout.axis, positions[0])
            piece = op.Slice(image, starts, with_size(image.shape, layout.axis, positions[-1] + 1), range(4))
        else:
            piece = op.slice(image, {layout.axis: positions})
        return layout.leave(op, piece, with_size(x.shape, axis, len(positions)))

    spellings = (False, True) if positions.step == 1 or len(positions) == 1 else (False,)
    return first_taken(op, product(layouts(x.shape, axis), spellings), cut)


def _without_step(op: Builder, x: Tensor, axis: int, positions: range) -> Tensor:
    """The axis folded into rows of one step each, and then one column of those."""
    step, size = positions.step, x.shape[axis]
    if step <= 1 or len(positions) == 1:
        return op.Gather(x, positions, axis=axis) if step < 0 else op.slice(x, {axis: positions})
    if len(positions) * step > size:  # the last row would be incomplete
        return op.concat([op.slice(x, {axis: positions[:-1]}), op.slice(x, {axis: positions[-1:]})], axis)
    start = min(positions.start, size - len(positions) * step)
    stretch = op.slice(x, {axis: range(start, start + len(positions) * step)})
    rows = op.reshape(stretch, [1, math.prod(x.shape[:axis]) * len(positions), step, math.prod(x.shape[axis + 1 :])])
    column = positions.start - start
    return op.reshape(op.slice(rows, {2: range(column, column + 1)}), with_size(x.shape, axis, len(positions)))
