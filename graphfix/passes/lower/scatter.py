"""Turns ScatterND with constant indices, as in x[..., a:b] = y, into Slice and Concat."""

import math
from collections.abc import Sequence

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor, rule

from ..helpers.movement import occurrences, runs, take

_COMBINE = {"none": None, "add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_COMBINE_FLAGS = {"none": None, "add": "Or", "mul": "And", "max": "Or", "min": "And"}
_MOST_REPEATS = 256


@rule("ScatterElements")
def scatter_elements_to_nd(node: Node, op: Builder) -> Outcome:
    """ScatterElements is ScatterND with each element's full position spelt out."""
    data, indices, updates = node.inputs
    positions = np.indices(indices.shape)
    positions[node.axis] = indices.values
    return op.ScatterND(data, np.moveaxis(positions, 0, -1), updates, reduction=node.attr("reduction"))


@rule("TensorScatter")
def cache_update_to_nd(node: Node, op: Builder) -> Outcome:
    """TensorScatter is ScatterND at the positions that follow each write index."""
    cache, update = node.inputs[:2]
    positions = np.indices(update.shape[: node.axis + 1])
    positions[-1] += np.reshape(node.ints(2, [0]), [-1] + [1] * node.axis)
    positions[-1] %= cache.shape[node.axis]
    return op.ScatterND(cache, np.moveaxis(positions, 0, -1), update)


@rule("ScatterND")
def scatter_to_concat(node: Node, op: Builder) -> Outcome:
    """A scatter to constant positions is what it keeps and what it writes, side by side.

    No arithmetic touches an overwritten value, so no NaN leaks.
    """
    data, indices, updates = node.inputs
    if not updates.size:
        return data
    reductions = _COMBINE_FLAGS if data.dtype == bool else _COMBINE
    if node.attr("reduction") not in reductions:
        return f"it has no form for the reduction {node.attr('reduction')!r}"
    depth, combine = indices.shape[-1], reductions[node.attr("reduction")]
    rows = indices.values.reshape(-1, depth) % data.shape[:depth]
    if grid := _as_grid(rows):
        return _write_grid(op, data, op.reshape(updates, [*map(len, grid), *data.shape[depth:]]), grid, combine)

    places = np.ravel_multi_index(tuple(rows.T), data.shape[:depth])
    width = math.prod(data.shape[depth:])
    flat, updates = op.reshape(data, [data.size // width, width]), op.reshape(updates, [len(places), width])
    if combine:
        places, values = _accumulated(op, flat, updates, places, combine)
    else:  # only the last write to a place counts
        last = np.flatnonzero(occurrences(places[::-1])[::-1] == 0)
        places, values = places[last], take(op, updates, 0, last)
    return op.reshape(_write_along(op, flat, values, 0, places), data.shape)


def _accumulated(
    op: Builder, data: Tensor, updates: Tensor, places: np.ndarray, combine: str
) -> tuple[np.ndarray, Tensor]:
    """The rows that are updated, and their values after all their updates, which each takes in order."""
    distinct, owners, counts = np.unique(places, return_inverse=True, return_counts=True)
    if counts.max() > _MOST_REPEATS:
        raise Declined(f"one place is updated more than {_MOST_REPEATS} times")
    # With the most often updated rows first, each turn works on a prefix, and needs no table of all rows.
    order = np.argsort(-counts, kind="stable")
    ranks, turns = np.argsort(order)[owners], occurrences(places)
    active, finished = take(op, data, 0, distinct[order]), []
    for turn in range(counts.max()):
        chosen = np.flatnonzero(turns == turn)
        finished.append(op.slice(active, {0: range(len(chosen), active.shape[0])}))
        update = take(op, updates, 0, chosen[np.argsort(ranks[chosen])])
        active = op.emit(combine, [op.slice(active, {0: range(len(chosen))}), update])[0]
    return distinct[order], op.concat([active, *reversed(finished)], 0)


def _as_grid(rows: np.ndarray) -> list[np.ndarray] | None:
    """Distinct positions for each axis, if the rows are all their combinations in order."""
    grid, stride = [], len(rows)
    for column in rows.T:
        block = column[:stride]
        stride = int(np.argmax(block != block[0])) or stride
        grid.append(block[::stride])
    sizes = [len(positions) for positions in grid]
    if math.prod(sizes) != len(rows) or any(len(np.unique(positions)) < len(positions) for positions in grid):
        return None
    columns = zip(rows.T, np.meshgrid(*grid, indexing="ij", sparse=True), strict=True)
    return grid if all((column.reshape(sizes) == expected).all() for column, expected in columns) else None


def _write_grid(op: Builder, data: Tensor, updates: Tensor, grid: Sequence[np.ndarray], combine: str | None) -> Tensor:
    narrowed = [data]
    for axis, positions in enumerate(grid):
        narrowed.append(take(op, narrowed[-1], axis, positions))
    result = op.emit(combine, [narrowed[-1], updates])[0] if combine else updates
    for axis, positions in reversed(list(enumerate(grid))):
        result = _write_along(op, narrowed[axis], result, axis, positions)
    return result


def _write_along(op: Builder, old: Tensor, new: Tensor, axis: int, positions: np.ndarray) -> Tensor:
    size = old.shape[axis]
    if len(positions) == size:
        return take(op, new, axis, np.argsort(positions))
    # Each result's place in old and new laid end to end, with a gap so that no run spans both.
    sources = np.arange(size)
    sources[positions] = size + 1 + np.arange(len(positions))
    pieces = runs(sources)
    if pieces is None:
        return op.Gather(op.concat([old, new], axis), np.where(sources > size, sources - 1, sources), axis=axis)
    parts = []
    for piece in pieces:
        part, offset = (old, 0) if piece.start < size else (new, size + 1)
        parts.append(op.slice(part, {axis: range(piece.start - offset, piece.stop - offset)}))
    return op.concat(parts, axis)
