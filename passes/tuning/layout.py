"""Keeps one layout across a block, by carrying Transposes past the work between them until they cancel."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule
from graphfix.families import BROADCASTING_OPS, UNARY_OPS

from ..reading import aligned, permutation

_ELEMENTWISE_OPS = UNARY_OPS | BROADCASTING_OPS


class View(NamedTuple):
    """`base`, reshaped to `shape` and then transposed by `perm`, holds a tensor's values in their order."""

    base: Tensor
    shape: tuple[int, ...]
    perm: tuple[int, ...]

    @property
    def result(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.perm)


@rule("Transpose", always=True)
def merge_across_reshape(node: Node, op: Builder) -> Outcome:
    """Two Transposes as one, where the Reshape between them only divides or joins axes that travel together."""
    view = _view(node.x) if node.x.made_by("Reshape") else None
    merged = view and _followed_by(view, node.x.shape, permutation(node))
    return _build(op, merged.base, merged, node.y.shape) if merged else None


@rule(*_ELEMENTWISE_OPS, always=True)
def compute_before_transposing(node: Node, op: Builder) -> Outcome:
    """If every computed operand is transposed alike, and nothing but such work needs it transposed."""
    computed = [x for x in node.inputs if x.name and not x.constant]
    views = [_view(x) if x.shape == node.y.shape else None for x in computed]
    if not views or any(view is None or view[1:] != views[0][1:] for view in views):  # type: ignore[index]
        return None
    if any(x.is_output or any(reader.op not in _ELEMENTWISE_OPS for reader in x.consumers) for x in computed):
        return None
    bases = {x: view.base for x, view in zip(computed, views, strict=True) if view}
    view = next(view for view in views if view)
    inputs = [
        op.reshape(bases[x], view.base.shape) if x in bases else _carried(op, x, view, node.y) for x in node.inputs
    ]
    return None if None in inputs else _build(op, op.like(node, inputs)[0], view, node.y.shape)


def _view(x: Tensor) -> View | None:
    """In its simplest form: no axes of size 1, and those that travel together merged."""
    reshape = x.made_by("Reshape")
    transpose = (reshape.x if reshape else x).made_by("Transpose")
    if transpose is None:
        return None
    earlier = transpose.x.made_by("Reshape")
    return _simplified(earlier.x if earlier else transpose.x, transpose.x.shape, permutation(transpose))


def _simplified(base: Tensor, shape: Sequence[int], perm: Sequence[int]) -> View:
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    order = [kept.index(axis) for axis in perm if axis in kept]
    runs = [[axis for _, axis in run] for _, run in groupby(enumerate(order), lambda pair: pair[1] - pair[0])]
    sizes = tuple(math.prod(shape[kept[axis]] for axis in run) for run in sorted(runs))
    return View(base, sizes, tuple(sorted(runs).index(run) for run in runs))


def _followed_by(view: View, shape: Sequence[int], perm: Sequence[int]) -> View | None:
    """Both shapes are cut into the pieces that they have in common, and the two orders are composed on those."""
    pieces = _common_pieces(view.result, shape)
    if pieces is None:
        return None
    in_base = sorted(range(len(pieces)), key=lambda index: view.perm[pieces[index][1]])
    in_result = sorted(range(len(pieces)), key=lambda index: perm.index(pieces[index][2]))
    return _simplified(
        view.base, [pieces[index][0] for index in in_base], [in_base.index(index) for index in in_result]
    )


def _common_pieces(first: Sequence[int], second: Sequence[int]) -> list[tuple[int, int, int]] | None:
    """Each piece's size, and its axis in either shape."""
    left, right = ([[size, axis] for axis, size in enumerate(shape) if size != 1] for shape in (first, second))
    pieces = []
    while left and right:
        size = min(left[0][0], right[0][0])
        if not size or left[0][0] % size or right[0][0] % size:
            return None
        pieces.append((size, left[0][1], right[0][1]))
        for side in (left, right):
            side[0][0] //= size
            if side[0][0] == 1:
                del side[0]
    return pieces


def _build(op: Builder, x: Tensor, view: View, shape: Sequence[int]) -> Tensor:
    """With a leading 1 where there is room, as toolchains take the first axis for the batch."""
    lead = int(len(view.shape) < (op.target.max_rank or 4))
    perm = [0] * lead + [axis + lead for axis in view.perm]
    return op.reshape(op.transpose(op.reshape(x, [1] * lead + list(view.shape)), perm), shape)


def _carried(op: Builder, constant: Tensor, view: View, y: Tensor) -> Tensor | None:
    """The constant as it lies against the base, if it broadcasts there without growing."""
    if not constant.name or constant.size == 1:
        return constant if constant.rank <= view.base.rank else op.reshape(constant, [])
    values = np.broadcast_to(constant.values.reshape(aligned(constant, y.rank)), y.shape)
    values = values.reshape(view.result).transpose(np.argsort(view.perm)).reshape(view.base.shape)
    for axis in range(values.ndim):
        if (values == values.take([0], axis)).all():
            values = values.take([0], axis)
    return op.constant(values) if values.size <= constant.size else None
