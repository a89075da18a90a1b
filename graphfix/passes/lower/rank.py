"""Brings tensors down to the target's highest rank, by merging axes that an operator treats alike."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise

from graphfix import Builder, Node, Outcome, Tensor, rule
from graphfix.families import BROADCASTING_OPS, REDUCE_OPS, UNARY_OPS

from ..helpers.movement import expand, pad, with_size
from ..helpers.parameters import aligned, pad_widths, permutation, reduced_axes, slice_ranges

Shape = Sequence[int]


class _Merging:
    """Runs of neighbouring axes that can each become one axis in all of these shapes."""

    def __init__(self, op: Builder, shapes: Sequence[Shape], kept: Collection[int] = ()) -> None:
        self._op, self._shapes, self._kept = op, shapes, kept
        self._rank, limit = len(shapes[0]), op.target.max_rank or 4
        self.groups = [[axis] for axis in range(self._rank)]
        for can_merge in (self._one_is_unit, self._are_alike):
            index = 0
            while len(self.groups) > limit and index + 1 < len(self.groups):
                if can_merge(*self.groups[index : index + 2]):
                    self.groups[index] += self.groups.pop(index + 1)
                else:
                    index += 1
        self.suffices = len(self.groups) <= limit

    def __call__(self, x: Tensor) -> Tensor:
        if not x.name or not x.rank:
            return x
        return self._op.reshape(x, [_size(aligned(x, self._rank), group) for group in self.groups])

    def axis(self, old: int) -> int:
        return next(index for index, group in enumerate(self.groups) if old in group)

    def _one_is_unit(self, *pair: list[int]) -> bool:
        return any(self._is_free(group) and all(_size(shape, group) == 1 for shape in self._shapes) for group in pair)

    def _are_alike(self, left: list[int], right: list[int]) -> bool:
        agree = all((_size(shape, left) == 1) == (_size(shape, right) == 1) for shape in self._shapes)
        return agree and self._is_free(left + right)

    def _is_free(self, group: list[int]) -> bool:
        return not any(axis in self._kept for axis in group)


def _size(shape: Shape, axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def _restored(op: Builder, node: Node, results: Sequence[Tensor]) -> list[Tensor]:
    return [op.reshape(new, old.shape) if old.name else new for new, old in zip(results, node.outputs, strict=True)]


@rule(*UNARY_OPS, *BROADCASTING_OPS, "PRelu", fixes="rank")
def merge_elementwise_axes(node: Node, op: Builder) -> Outcome:
    """An elementwise operator is the same on merged axes, if each operand broadcasts along all or none of them."""
    full, inputs = node.y.shape, list(node.inputs)
    for axis in range(node.y.rank + 1):
        merging = _Merging(op, [full, *(aligned(x, len(full)) for x in inputs)])
        if merging.suffices:
            return _restored(op, node, op.like(node, [merging(x) for x in inputs]))
        # The operands broadcast along too many separate axes, so the first of those is written out.
        inputs = [
            x if x.size == 1 else expand(op, x, with_size(aligned(x, len(full)), axis, full[axis])) for x in inputs
        ]
    return None


@rule(
    "Concat", "Split", "Softmax", "LogSoftmax", "Hardmax", "TopK", "ArgMax", "ArgMin", "LpNormalization", fixes="rank"
)
def merge_around_axis(node: Node, op: Builder) -> Outcome:
    """An operator along one axis is the same with the axes on either side merged."""
    merging = _Merging(op, [node.x.shape], [node.axis])
    inputs = [merging(x) if x.rank == node.x.rank else x for x in node.inputs]
    return _restored(op, node, op.like(node, inputs, axis=merging.axis(node.axis)))


@rule("CumSum", fixes="rank")
def merge_around_sum(node: Node, op: Builder) -> Outcome:
    """CumSum along one axis is the same with the axes on either side merged."""
    axis = node.ints(1)[0] % node.x.rank
    merging = _Merging(op, [node.x.shape], [axis])
    return _restored(op, node, op.like(node, [merging(node.x), merging.axis(axis)]))


@rule("Gather", fixes="rank")
def merge_around_gather(node: Node, op: Builder) -> Outcome:
    """Gather is the same with its indices flattened and the axes on either side merged."""
    x, indices = node.inputs
    merging = _Merging(op, [x.shape], [node.axis])
    inputs = [merging(x), op.reshape(indices, [indices.size])]
    return _restored(op, node, op.like(node, inputs, axis=merging.axis(node.axis)))


@rule("Slice", "Pad", fixes="rank")
def merge_around_edits(node: Node, op: Builder) -> Outcome:
    """A Slice or a Pad is the same with the axes that it leaves alone merged."""
    ranges = slice_ranges(node) if node.op == "Slice" else {}
    widths = pad_widths(node) if node.op == "Pad" else {}
    x = node.x
    touched = [*widths, *(axis for axis, r in ranges.items() if r != range(x.shape[axis]))]
    at_once = _Merging(op, [x.shape], touched).suffices
    steps = [touched] if at_once else [[axis] for axis in touched]
    for axes in steps:
        merging = _Merging(op, [x.shape], axes)
        if ranges:
            edited = op.slice(merging(x), {merging.axis(axis): ranges[axis] for axis in axes})
        else:
            merged_widths = {merging.axis(axis): widths[axis] for axis in axes}
            edited = pad(op, merging(x), merged_widths, node.input(2), node.attr("mode"))
        x = op.reshape(edited, [node.y.shape[axis] if axis in axes else size for axis, size in enumerate(x.shape)])
    return x


@rule(*REDUCE_OPS, fixes="rank")
def merge_reduced_axes(node: Node, op: Builder) -> Outcome:
    """A reduction is the same with its reduced axes merged, and its kept ones merged."""
    x, axes = node.x, reduced_axes(node)
    if not axes:
        return None
    merging = _Merging(op, [x.shape, [1 if axis in axes else size for axis, size in enumerate(x.shape)]])
    merged_axes = sorted({merging.axis(axis) for axis in axes if x.shape[axis] > 1})
    if merging.suffices and merged_axes:
        return _restored(op, node, op.like(node, [merging(x), merged_axes], keepdims=1))
    gathered = op.transpose(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes])
    rows = op.reshape(gathered, [1, node.y.size, _size(x.shape, axes)])
    return _restored(op, node, op.like(node, [rows, [2]], keepdims=1))


@rule("MatMul", fixes="rank")
def merge_batch_axes(node: Node, op: Builder) -> Outcome:
    """MatMul is the same with its batch axes merged."""
    a, b = node.inputs
    if min(a.rank, b.rank) < 2:
        return None
    rank = node.y.rank
    merging = _Merging(op, [node.y.shape, aligned(a, rank), aligned(b, rank)], [rank - 2, rank - 1])
    if not merging.suffices:
        a, b = (expand(op, x, [*node.y.shape[:-2], *x.shape[-2:]]) for x in (a, b))
        merging = _Merging(op, [node.y.shape], [rank - 2, rank - 1])
    return _restored(op, node, [op.MatMul(*(x if x.rank == 2 else merging(x) for x in (a, b)))])


@rule("Transpose")
def transpose_in_steps(node: Node, op: Builder) -> Outcome:
    """A Transpose is a series of swaps between blocks of axes that stay together."""
    shape, x = node.x.shape, node.x
    limit = op.target.max_rank or x.rank
    if op.target.refuses(node, "form"):
        limit = 4
    if x.rank <= limit:
        return None
    goal = [axis for axis in permutation(node) if shape[axis] != 1]
    order = sorted(goal)
    while order != goal:
        blocks = _blocks(order, goal)
        wanted = sorted(range(len(blocks)), key=lambda index: goal.index(blocks[index][0]))
        if len(blocks) > limit:
            place = next(place for place, index in enumerate(wanted) if place != index)
            cuts = [0, place, wanted[place], wanted[place] + 1, len(blocks)]
            blocks = [[axis for block in blocks[a:b] for axis in block] for a, b in pairwise(cuts)]
            wanted = [0, 2, 1, 3]
        x = op.transpose(op.reshape(x, [_size(shape, block) for block in blocks]), wanted)
        order = [axis for index in wanted for axis in blocks[index]]
    return op.reshape(x, node.y.shape)


def _blocks(order: Sequence[int], goal: Sequence[int]) -> list[list[int]]:
    """The runs of `order` that `goal` keeps together."""
    blocks: list[list[int]] = []
    for axis in order:
        if blocks and goal.index(axis) == goal.index(blocks[-1][-1]) + 1:
            blocks[-1].append(axis)
        else:
            blocks.append([axis])
    return blocks
