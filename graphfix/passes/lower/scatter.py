"""Turns ScatterND with constant indices, as in x[..., a:b] = y, into Slice and Concat."""

import math
from collections.abc import Sequence

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.movement import runs, take

_COMBINE = {"none": None, "add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_MOST_REPEATS = 256


@rule("ScatterElements")
def scatter_elements_to_nd(node: Node, op: Builder) -> Outcome:
    """Each element's full position, spelt out."""
    data, indices, updates = node.inputs
    positions = np.indices(indices.shape)
    positions[node.axis] = indices.values
    return op.ScatterND(data, np.moveaxis(positions, 0, -1), updates, reduction=node.attr("reduction"))


@rule("TensorScatter")
def cache_update_to_nd(node: Node, op: Builder) -> Outcome:
    cache, update = node.inputs[:2]
    positions = np.indices(update.shape[: node.axis + 1])
    positions[-1] += np.reshape(node.ints(2, [0]), [-1] + [1] * node.axis)
    positions[-1] %= cache.shape[node.axis]
    return op.ScatterND(cache, np.moveaxis(positions, 0, -1), update)


@rule("ScatterND")
def scatter_to_concat(node: Node, op: Builder) -> Outcome:
    """What is kept and what is new, side by side. No arithmetic touches an overwritten value, so no NaN leaks."""
    data, indices, updates = node.inputs
    if not updates.size:
        return data
    if node.attr("reduction") not in _COMBINE:
        return f"it has no form for the reduction {node.attr('reduction')!r}"
    depth, combine = indices.shape[-1], _COMBINE[node.attr("reduction")]
    rows = indices.values.reshape(-1, depth) % data.shape[:depth]
    if grid := _as_grid(rows):
        return _write_grid(op, data, op.reshape(updates, [*map(len, grid), *data.shape[depth:]]), grid, combine)

    places = np.ravel_multi_index(tuple(rows.T), data.shape[:depth])
    width = math.prod(data.shape[depth:])
    flat, updates = op.reshape(data, [data.size // width, width]), op.reshape(updates, [len(places), width])
    turns = _turns(places if combine else places[::-1])
    if not combine:  # only the last write to a place counts
        turns = turns[::-1]
    elif turns.max() >= _MOST_REPEATS:
        return f"one place is updated more than {_MOST_REPEATS} times"
    for turn in range(turns.max() + 1 if combine else 1):
        chosen = np.flatnonzero(turns == turn)
        flat = _write_grid(op, flat, take(op, updates, 0, chosen), [places[chosen]], combine)
    return op.reshape(flat, data.shape)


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


def _turns(places: np.ndarray) -> np.ndarray:
    """For each write, how many went to the same place before it."""
    order = np.argsort(places, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(places)) - np.searchsorted(places[order], places[order])
    return turns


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
        return op.Gather(op.concat([old, new], axis), sources - (sources > size), axis=axis)
    parts = [(old, r) if r.start < size else (new, range(r.start - size - 1, r.stop - size - 1)) for r in pieces]
    return op.concat([op.slice(part, {axis: r}) for part, r in parts], axis)
