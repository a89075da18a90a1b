"""Sparse linear maps along one axis. A matrix would grow with the length squared, and its zeros would spread a NaN."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from graphfix import Builder, Tensor

from .movement import along, occurrences, pad
from .windows import Window, reduce_windows

# Past this many terms, it takes fewer nodes to gather them all at once and add them in pairs.
_MOST_TERMS = 4


@dataclass(frozen=True, eq=False)
class Taps:
    """Of `count` results, the one at `targets[i]` has the term `weights[i] * x[sources[i]]`."""

    count: int
    targets: np.ndarray
    sources: np.ndarray
    weights: np.ndarray

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Taps) and all(map(np.array_equal, vars(self).values(), vars(other).values()))


def weighted_sums(op: Builder, x: Tensor, axis: int, taps: Taps) -> Tensor:
    """Each result reads only its own sources. One that has fewer than the others adds zeros from the end of x."""
    size, slots = x.shape[axis], occurrences(taps.targets)
    width = int(slots.max(initial=0)) + 1
    sources, weights = np.full((taps.count, width), size), np.ones((taps.count, width))
    sources[taps.targets, slots], weights[taps.targets, slots] = taps.sources, taps.weights
    if (sources == size).any():
        x = pad(op, x, {axis: (0, 1)})

    def terms(positions: np.ndarray, factors: np.ndarray) -> Tensor:
        gathered = op.keep(op.Gather(x, positions, axis=axis))  # RKNN leaves a Slice with steps to the CPU
        return gathered if (factors == 1).all() else op.Mul(gathered, along(factors, axis, x.rank))

    if width <= _MOST_TERMS:
        return reduce(op.Add, map(terms, sources.T, weights.T))
    all_terms = terms(sources.T.ravel(), weights.T.ravel())
    window = Window(all_terms.shape[axis], width, stride=1, dilation=taps.count, before=0, after=0, count=taps.count)
    return reduce_windows(op, all_terms, axis, window, op.Add)
