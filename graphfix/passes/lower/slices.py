"""Takes a Slice one axis at a time, each on an axis that the target cuts, and without steps if it has none."""

import math
from collections.abc import Callable, Sequence
from itertools import product

from graphfix import Builder, Declined, Node, Outcome, Tensor, rule

from ..helpers.movement import with_length, with_size
from ..helpers.parameters import slice_ranges
from ..helpers.placement import Layout, first_taken, layouts

Spelling = Callable[[Builder, Tensor, int, range], Tensor]

_ROW = 1024
_LONG_AXIS = 4 * _ROW


@rule("Slice", fixes="form")
def slice_long_axis_in_rows(node: Node, op: Builder) -> Outcome:
    """A stretch of a long axis, folded into rows, is the end of one row, some whole rows, and the start of one."""
    ranges = slice_ranges(node)
    long_axes = [axis for axis, taken in ranges.items() if node.x.shape[axis] > max(len(taken), _LONG_AXIS)]
    if not long_axes or not node.y.size:
        return None
    axis = long_axes[0]
    positions = ranges.pop(axis)
    pieces = [positions]
    if positions.step == 1:
        head = -positions.start % _ROW
        tail = max(len(positions) - positions.stop % _ROW, head)
        pieces = [piece for piece in (positions[:head], positions[head:tail], positions[tail:]) if piece]

    def folded(x: Tensor) -> Tensor:
        count = math.ceil(x.shape[axis] / _ROW)
        x = with_length(op, op.slice(x, ranges), axis, count * _ROW)
        rows = op.reshape(x, [1, math.prod(x.shape[:axis]), count, _ROW * math.prod(x.shape[axis + 1 :])])
        return op.concat([_from_rows(op, rows, x.shape, axis, piece) for piece in pieces], axis)

    return first_taken(op, [node.x], folded)


@rule("Slice", fixes="form")
def slice_axis_by_axis(node: Node, op: Builder) -> Outcome:
    """A Slice of several axes is one Slice for each, and a step is one column of the axis folded into rows."""
    if not node.y.size:
        return None
    x = node.x
    for axis, positions in slice_ranges(node).items():
        x = _cut(op, x, axis, positions) or _without_step(op, x, axis, positions)
    return x


def _from_rows(op: Builder, rows: Tensor, shape: Sequence[int], axis: int, positions: range) -> Tensor:
    """These positions of the unfolded axis, cut from just the rows that hold them."""
    first, last = sorted((positions[0] // _ROW, positions[-1] // _ROW))
    held = range(first, last + 1)
    stretch = op.reshape(op.slice(rows, {2: held}), with_size(shape, axis, len(held) * _ROW))
    offset = first * _ROW
    return op.slice(stretch, {axis: range(positions.start - offset, positions.stop - offset, positions.step)})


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
