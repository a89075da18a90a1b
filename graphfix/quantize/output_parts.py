"""Divides an output that mixes unlike values, as a detector's mixes boxes and scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.files.weights import Array

BOX = 4
LONG_VECTOR = 64
# At this ratio the smaller part is left with 16 of the 256 levels.
_RATIO = 16
_FEWEST_IN_A_SLICE = 8
_MOST_NAMED_RUNS = 3
_SPARSE = 0.05


@dataclass(frozen=True)
class OutputPart:
    """Some slices along one axis, or with no axis the whole."""

    axis: int | None = None
    slices: tuple[int, ...] = ()

    def of(self, value: Array) -> Array:
        return value if self.axis is None else np.take(value, self.slices, self.axis)

    def rows(self, value: Array) -> Array:
        """As a matrix, with a column for each slice."""
        return np.moveaxis(self.of(value), self.axis or 0, -1).reshape(-1, len(self.slices))

    @property
    def name(self) -> str:
        """As NumPy would index it."""
        if self.axis is None:
            return ""
        runs = np.split(self.slices, np.flatnonzero(np.diff(self.slices) > 1) + 1)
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
    kinds = 2 * np.searchsorted(borders, peaks, "right") + scores
    if not borders.size:
        if not _opens_with_a_box(mean, scores):
            return []
        kinds = np.arange(len(peaks)) >= BOX
    elif not _are_fields(kinds):
        return []
    groups = [tuple(np.flatnonzero(kinds == kind).tolist()) for kind in np.unique(kinds)]
    return sorted(
        piece for group in groups for piece in (_objectness_apart(group, mean) if scores[group[0]] else [group])
    )


def _are_fields(kinds: Array) -> bool:
    """Fields follow a box, or each lie together. An embedding's loud and silent channels are scattered, and lone."""
    if len(kinds) > BOX and np.all(kinds[:BOX] == kinds.max()) and kinds[BOX] != kinds.max():
        return True
    sizes = np.unique(kinds, return_counts=True)[1]
    together = np.count_nonzero(np.diff(kinds)) < len(sizes)
    return bool(together and (sizes.min() > 1 or len(kinds) < LONG_VECTOR))


def _opens_with_a_box(mean: Array, scores: Array) -> bool:
    """Boxes that are undecoded, or in shares of the picture, are as small as scores. But scores are nearly all zero."""
    return len(mean) > BOX and bool(scores[BOX:].all() and mean[BOX] < _SPARSE < np.abs(mean[:BOX]).min() / 2)


def _objectness_apart(group: tuple[int, ...], mean: Array) -> list[tuple[int, ...]]:
    """After an objectness, the classes' scores are high in the background too, where they mean nothing."""
    first, others = group[:1], group[1:]
    return [first, others] if mean[first[0]] < _SPARSE and mean[list(others)].sum() > 4 * _SPARSE else [group]
