"""Builds data movement from the few operators that every target has."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from graphfix import Builder, Tensor

# Past this many pieces, one Gather is smaller than the Slices.
MOST_PIECES = 16


def as_range(indices: Sequence[int]) -> range | None:
    """The indices as a range, if they are evenly spaced."""
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    if not indices or not step:
        return None
    positions = range(indices[0], indices[0] + len(indices) * step, step)
    return positions if list(positions) == list(indices) else None


def runs(indices: ArrayLike, most: int = MOST_PIECES) -> list[range] | None:
    """The indices as stretches of consecutive ones, if there are few."""
    values = np.asarray(indices)
    breaks = np.flatnonzero(np.diff(values) != 1) + 1
    if len(breaks) >= most:
        return None
    return [range(int(run[0]), int(run[-1]) + 1) for run in np.split(values, breaks)]


def occurrences(values: np.ndarray) -> np.ndarray:
    """For each value, how many equal ones come before it."""
    order = np.argsort(values, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts


def take(op: Builder, x: Tensor, axis: int, indices: ArrayLike) -> Tensor:
    """x at these positions along one axis."""
    values = np.asarray(indices, np.int64)
    if not values.size:
        return op.slice(x, {axis: range(0)})
    if (positions := as_range(values.tolist())) is not None:
        return op.slice(x, {axis: positions})
    if pieces := runs(values):
        return op.concat([op.slice(x, {axis: piece}) for piece in pieces], axis)
    return op.Gather(x, values, axis=axis)


def extended(op: Builder, x: Tensor, axis: int, before: ArrayLike, after: ArrayLike) -> Tensor:
    """x between copies of its own values at these positions."""
    return op.concat([take(op, x, axis, before), x, take(op, x, axis, after)], axis)


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def to_position(rank: int, axis: int, position: int) -> list[int]:
    """The permutation that moves one axis and keeps the order of the rest."""
    others = [other for other in range(rank) if other != axis]
    return [*others[:position], axis, *others[position:]]


def with_size(shape: Sequence[int], axis: int, size: int) -> list[int]:
    return [size if other == axis else length for other, length in enumerate(shape)]


def along(values: ArrayLike, axis: int, rank: int) -> np.ndarray:
    """A vector shaped to broadcast along one axis."""
    return np.reshape(values, with_size([1] * rank, axis, -1))


def pad(
    op: Builder,
    x: Tensor,
    widths: Mapping[int, tuple[int, int]],
    value: Tensor | float | None = None,
    mode: str = "constant",
) -> Tensor:
    if not any(map(any, widths.values())):
        return x
    pads = [widths.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(x.rank)]
    return op.Pad(x, pads, value, mode=mode)


def with_length(op: Builder, x: Tensor, axis: int, length: int) -> Tensor:
    """x with the end of one axis cut off, or filled up with zeros."""
    size = x.shape[axis]
    return pad(op, op.slice(x, {axis: range(min(size, length))}), {axis: (0, max(length - size, 0))})


def zeros(op: Builder, like: Tensor, shape: Sequence[int]) -> Tensor:
    return expand(op, op.scalar(0, like=like), shape)


def expand(op: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    return op.reshape(x, shape) if x.size == np.prod(shape) else op.Expand(x, list(shape))


def on_axis(op: Builder, vector: Tensor, axis: int, rank: int) -> Tensor:
    return op.reshape(vector, with_size([1] * rank, axis, vector.size))


def biased(op: Builder, y: Tensor, bias: Tensor | None) -> Tensor:
    """y plus one value for each channel, if there are any."""
    return y if bias is None else op.Add(y, on_axis(op, bias, 1, y.rank))


def repeated(op: Builder, x: Tensor, axis: int, times: int) -> Tensor:
    """Copies side by side, built up by doubling, so that no Concat gets thousands of inputs."""
    parts = []
    while times:
        if times % 2:
            parts.append(x)
        times //= 2
        if times:
            x = op.concat([x, x], axis)
    return op.concat(parts, axis)
