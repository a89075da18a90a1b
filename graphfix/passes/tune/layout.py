"""Keeps one layout across a block, by carrying Transposes past the work between them until they cancel."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule
from graphfix.families import BROADCASTING_OPS, UNARY_OPS

from ..helpers.parameters import aligned
from ..helpers.views import View, view_of
from ..lower import shuffle

_ELEMENTWISE_OPS = UNARY_OPS | BROADCASTING_OPS


@rule("Transpose", "Slice", always=True)
def cut_then_transpose_once(node: Node, op: Builder) -> Outcome:
    """A chain of Reshape, Transpose and Slice is one Slice and then one Transpose.

    That pays for several Transposes, and for one whose result is only ever sliced.
    """
    view = view_of(node.y)
    if view is None or (view.base.made_by("Softmax") and view.transposes == 1):  # the compiler cancels that one
        return None
    if not view.transposes:  # a Slice behind a Reshape, which may hide a Concat from it
        if view.base.made_by("Concat") and view.base is not node.x and view.own_cut:
            return op.reshape(view.cut(op), node.y.shape)
        return None
    if op.target.max_rank and len(view.extents) > op.target.max_rank:
        return "the one Transpose would pass the highest rank, and be taken apart again into more"
    if view.transposes == 1 and view.reorders:
        # A Transpose that leaves rows whole is cheaper than a cut through the middle of them.
        cheap = view.perm[-1] == len(view.perm) - 1 and view.own_cut is None
        if cheap or node.op != "Slice" or not _only_read_by(node.x, {"Slice"}):
            return None
    return view.reorder(op, view.cut(op), node.y.shape)


@rule("Split", always=True)
def split_by_cuts(node: Node, op: Builder) -> Outcome:
    """split(transpose(x)) is a Slice of transpose(x) for each part.

    The Slices can then move before the Transpose.
    """
    view = view_of(node.x) if node.x.uses == 1 else None
    return shuffle.split_by_slices(node, op) if view and view.reorders else None


@rule(*_ELEMENTWISE_OPS, always=True)
def compute_before_transposing(node: Node, op: Builder) -> Outcome:
    """f(transpose(a), transpose(b)) is transpose(f(a, b)), for an elementwise f.

    That pays if nothing but such work needs a and b transposed.
    """
    views: dict[Tensor, View] = {}
    for x in node.inputs:
        if not x.name or x.constant:
            continue
        if x.shape != node.y.shape or not _only_read_by(x, _ELEMENTWISE_OPS):
            return None
        view = view_of(x)
        if view is None or not view.reorders or _is_sliced_last(x):
            return None
        views[x] = view
    if len({(view.cut_shape, view.perm) for view in views.values()}) != 1:
        return None
    cuts = {x: view.cut(op) for x, view in views.items()}
    view, shape = next(iter(views.values())), next(iter(cuts.values())).shape
    inputs = [op.reshape(cuts[x], shape) if x in cuts else _carried(op, x, view, node.y, shape) for x in node.inputs]
    return None if None in inputs else view.reorder(op, op.like(node, inputs)[0], node.y.shape)


@rule("Concat", always=True)
def concat_before_transposing(node: Node, op: Builder) -> Outcome:
    """concat(aᵀ, bᵀ) along columns is (concat(a, b) along rows)ᵀ."""
    y = node.y
    if node.axis != y.rank - 1 or not y.size:
        return None
    rows, parts = y.size // y.shape[-1], []
    for x in node.inputs:
        view = view_of(x) if x.uses == 1 else None
        if x.constant or x.shape[-1] == 1:
            parts.append(op.transpose(op.reshape(x, [1, rows, x.shape[-1]]), [0, 2, 1]))
        elif view and (view.cut_shape, view.perm) == ((x.shape[-1], rows), (1, 0)):
            parts.append(op.reshape(view.cut(op), [1, x.shape[-1], rows]))
        else:
            return None
    transposed = [x for x in node.inputs if not x.constant and x.shape[-1] > 1]
    if len(transposed) < 2:
        return "it would save no Transpose"
    return op.reshape(op.transpose(op.concat(parts, 1), [0, 2, 1]), y.shape)


@rule("Concat", always=True)
def join_rows_before_columns(node: Node, op: Builder) -> Outcome:
    """[a b] stacked on [c d] is [a; c] beside [b; d].

    Stacking is then free, and each value is copied only once.
    """
    y, tables = node.y, []
    if y.rank < 2 or not y.size or node.axis != y.rank - 2 or y.size != y.shape[-2] * y.shape[-1]:
        return None
    for x in node.inputs:
        reshape = x.made_by("Reshape")
        table = (reshape.x if reshape else x).made_by("Concat")
        if table is None or max(x.uses, table.y.uses) > 1:
            return None
        if table.axis != table.y.rank - 1 or table.y.shape[-1] != y.shape[-1]:
            return None
        tables.append([op.reshape(part, [1, x.shape[-2], part.shape[-1]]) for part in table.inputs])
    if len({tuple(part.shape[-1] for part in table) for table in tables}) > 1:
        return "the tables' columns do not line up"
    return op.reshape(op.concat([op.concat(column, 1) for column in zip(*tables, strict=True)], 2), y.shape)


def _only_read_by(x: Tensor, ops: frozenset[str] | set[str]) -> bool:
    """Looks back through Reshapes, to the tensor that was moved."""
    while not x.is_output and all(reader.op in ops for reader in x.consumers):
        reshape = x.made_by("Reshape")
        if reshape is None:
            return True
        x = reshape.x
        if x.uses == 1:
            ops = {"Reshape"}
    return False


def _is_sliced_last(x: Tensor) -> bool:
    """Such a Slice has stayed behind its Transpose because others need that whole."""
    reshape = x.made_by("Reshape")
    return (reshape.x if reshape else x).made_by("Slice") is not None


def _carried(op: Builder, constant: Tensor, view: View, y: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    """The constant as it lies against the tensor before the Transpose, if it broadcasts there without growing."""
    if not constant.name or constant.size == 1:
        return constant if constant.rank <= len(shape) else op.reshape(constant, [])
    values = np.broadcast_to(constant.values.reshape(aligned(constant, y.rank)), y.shape)
    values = (
        values.reshape([view.cut_shape[axis] for axis in view.perm]).transpose(np.argsort(view.perm)).reshape(shape)
    )
    for axis in range(values.ndim):
        if (values == values.take([0], axis)).all():
            values = values.take([0], axis)
    return op.constant(values) if values.size <= constant.size else None
