"""Divides an output that mixes unlike values, as a detector's mixes boxes and scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from graphfix.files.weights import Array

# At this ratio the smaller part is left with 16 of the 256 levels.
_RATIO = 16
_FEWEST_IN_A_SLICE = 8
_MOST_NAMED_RUNS = 3
_BOX = 4


@dataclass(frozen=True)
class OutputPart:
    """Some slices along one axis, or with no axis the whole."""

    axis: int | None = None
    slices: tuple[int, ...] = ()

    def of(self, value: Array) -> Array:
        return value if self.axis is None else np.take(value, self.slices, self.axis)

    @property
    def name(self) -> str:
        """As NumPy would index it."""
        if self.axis is None:
            return ""
        runs = [[index for _, index in run] for _, run in groupby(enumerate(self.slices), lambda at: at[1] - at[0])]
        spans = [f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0]) for run in runs]
        if len(spans) > _MOST_NAMED_RUNS:
            spans[_MOST_NAMED_RUNS:] = ["…"]
        index = spans[0] if len(spans) == 1 else f"({', '.join(spans)})"
        return f"[{':, ' * self.axis}{index}]"


def parts_of(values: Sequence[Array]) -> list[OutputPart]:
    """`values` are one output's finite floats on several samples."""
    shape = values[0].shape
    if any(value.shape != shape for value in values):
        return [OutputPart()]
    count = len(values) * values[0].size
    # Fields lie along a short axis, and the things that have them along a long one.
    for axis in sorted(range(len(shape)), key=shape.__getitem__):
        if shape[axis] > 1 and count >= _FEWEST_IN_A_SLICE * shape[axis]:
            groups = _groups(values, axis)
            if len(groups) > 1:
                return [OutputPart(axis, group) for group in groups]
    return [OutputPart()]


def _groups(values: Sequence[Array], axis: int) -> list[tuple[int, ...]]:
    others = tuple(other for other in range(values[0].ndim) if other != axis)
    low = np.min([value.min(others) for value in values], 0)
    high = np.max([value.max(others) for value in values], 0)
    mean = np.mean([value.mean(others, np.float64) for value in values], 0)
    scores = (low >= 0) & (high <= 1)
    # A score that no sample raises is still a score, and no part of its own.
    peaks = np.where(scores, 1, np.maximum(-low, high))
    ranked = np.sort(peaks)
    borders = ranked[1:][ranked[1:] > _RATIO * ranked[:-1]]
    if borders.size:
        kinds = 2 * np.searchsorted(borders, peaks, "right") + scores
    elif _opens_with_a_box(mean) and scores[_BOX:].all():
        kinds = np.arange(len(peaks)) >= _BOX
    else:
        return []
    return sorted(tuple(np.flatnonzero(kinds == kind).tolist()) for kind in np.unique(kinds))


def _opens_with_a_box(mean: Array) -> bool:
    """Boxes in shares of the picture are as small as scores, but the scores are nearly all zero."""
    return len(mean) > _BOX and bool(mean[:_BOX].min() > max(0.05, _RATIO * mean[_BOX:].max()))
