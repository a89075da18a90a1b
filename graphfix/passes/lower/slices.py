"""Takes a Slice one axis at a time, each on an axis that the target cuts, and without steps if it has none."""

import math
from collections.abc import Callable
from itertools import product

from graphfix import Builder, Declined, Node, Outcome, Tensor, rule

from ..helpers.movement import with_size
from ..helpers.parameters import slice_ranges
from ..helpers.placement import Layout, first_taken, layouts

Spelling = Callable[[Builder, Tensor, int, range], Tensor]


@rule("Slice", fixes="form")
def slice_axis_by_axis(node: Node, op: Builder) -> Outcome:
    """A Slice of several axes is one Slice for each, and a step is one column of the axis folded into rows."""
    if not node.y.size:
        return None
    x = node.x
    for axis, positions in slice_ranges(node).items():
        x = _cut(op, x, axis, positions) or _without_step(op, x, axis, positions)
    return x


def _cut(op: Builder, x: Tensor, axis: int, positions: range) -> Tensor | None:
    if positions == range(x.shape[axis]):
        return x

    def cut(option: tuple[Spelling, Layout]) -> Tensor:
        spelling, layout = option
        piece = spelling(op, layout.enter(op, x), layout.axis, positions)
        return layout.leave(op, piece, with_size(x.shape, axis, len(positions)))

    spellings: list[Spelling] = [_plain]
    if positions.step == 1 or len(positions) == 1:
        spellings.append(_in_full)
    if positions.step < 0:
        spellings.append(_listed)
    return first_taken(op, product(spellings, layouts(x.shape, axis)), cut)


def _plain(op: Builder, image: Tensor, axis: int, positions: range) -> Tensor:
    return op.slice(image, {axis: positions})


def _in_full(op: Builder, image: Tensor, axis: int, positions: range) -> Tensor:
    """Every axis named, and no steps."""
    starts, ends = with_size([0] * 4, axis, positions[0]), with_size(image.shape, axis, positions[-1] + 1)
    return op.Slice(image, starts, ends, range(4))


def _listed(op: Builder, image: Tensor, axis: int, positions: range) -> Tensor:
    return op.Gather(image, positions, axis=axis)


def _without_step(op: Builder, x: Tensor, axis: int, positions: range) -> Tensor:
    """The axis folded into rows of one step each, and then one column of those."""
    step, size = positions.step, x.shape[axis]
    if step <= 1 or len(positions) == 1:
        raise Declined("the target cuts no layout of it")
    if len(positions) * step > size:  # the last row would be incomplete
        return op.concat([op.slice(x, {axis: positions[:-1]}), op.slice(x, {axis: positions[-1:]})], axis)
    start = min(positions.start, size - len(positions) * step)
    stretch = op.slice(x, {axis: range(start, start + len(positions) * step)})
    rows = op.reshape(stretch, [1, math.prod(x.shape[:axis]) * len(positions), step, math.prod(x.shape[axis + 1 :])])
    column = positions.start - start
    return op.reshape(op.slice(rows, {2: range(column, column + 1)}), with_size(x.shape, axis, len(positions)))
