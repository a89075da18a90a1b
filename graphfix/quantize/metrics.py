"""The terms in which an output is judged, and how its float values alone say which fit it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar, NamedTuple

import numpy as np

from graphfix.files.weights import Array
from graphfix.records.quantization import Measure

DETECTED = 0.25
"""The score from which detectors usually report a box."""
_SCORE_SLACK = 0.2
_LONG_VECTOR = 64
_FEWEST_STEPS, _LONGEST_SEQUENCE = 8, 64
_SMALLEST_MAP = 16


class Tally(NamedTuple):
    """What one sample adds. Over all samples, `agreeing / total` is the figure and `kept / total` decides."""

    agreeing: float
    kept: float
    total: float


class Metric:
    """Signal-to-noise alone, where nothing more is known of the values."""

    measure: ClassVar[Measure] = "signal-to-noise"
    least_kept: ClassVar[float] = 0.0
    least_snr_db: ClassVar[float] = 10.0
    """What decides where the samples give too little to count."""
    doubt: ClassVar[float] = 0.0
    """How many counted things weigh as much as the signal-to-noise ratio does."""

    def tally(self, expected: Array, got: Array) -> Tally:
        return Tally(0, 0, 0)


@dataclass(frozen=True)
class TopClass(Metric):
    """A change of class costs what the float model's own odds say, so that one between near ties costs little."""

    axis: int
    probabilities: bool
    measure: ClassVar[Measure] = "top class"
    least_kept, least_snr_db, doubt = 0.87, 7.0, 10

    def tally(self, expected: Array, got: Array) -> Tally:
        odds = self._odds(expected, got)
        return Tally(float(np.sum(expected.argmax(self.axis) == got.argmax(self.axis))), float(odds.sum()), odds.size)

    def _odds(self, expected: Array, got: Array) -> Array:
        """How likely the float model finds the class that 8 bits choose, beside its own choice."""
        best = expected.max(self.axis, keepdims=True)
        chosen = np.take_along_axis(expected, got.argmax(self.axis, keepdims=True), self.axis)
        odds: Array = chosen / best if self.probabilities else np.exp(chosen - best)
        return odds


@dataclass(frozen=True)
class Sequences(TopClass):
    """Classes for each step, read as CTC reads them: repeats merge, and the blank is dropped."""

    blank: int
    measure = "sequences"
    least_kept, least_snr_db, doubt = 0.85, 10.0, 5

    def tally(self, expected: Array, got: Array) -> Tally:
        same = _read(expected, self.blank) == _read(got, self.blank)
        return Tally(same, 1.0 if same else float(self._odds(expected, got).prod()), 1)


@dataclass(frozen=True)
class Regions(Metric):
    """A class for each pixel. The commonest is the background, which does not count."""

    axis: int
    background: int
    measure = "overlap"
    least_kept = 0.8

    def tally(self, expected: Array, got: Array) -> Tally:
        first, second = expected.argmax(self.axis), got.argmax(self.axis)
        return _share(first == second, (first != self.background) | (second != self.background))


class Mask(Metric):
    measure = "overlap"
    least_kept = 0.85

    def tally(self, expected: Array, got: Array) -> Tally:
        first, second = expected > 0.5, got > 0.5
        return _share(first & second, first | second)


class Detections(Metric):
    """Scores that are nearly all zero. Only those count that either model would report."""

    measure = "detections"
    least_kept, doubt = 0.8, 5

    def tally(self, expected: Array, got: Array) -> Tally:
        return _share(np.abs(got - expected) <= _SCORE_SLACK, np.maximum(expected, got) >= DETECTED)


class Cosine(Metric):
    measure = "cosine"
    least_kept = 0.9

    def tally(self, expected: Array, got: Array) -> Tally:
        first, second = (np.linalg.norm(vectors.astype(np.float64), axis=-1) for vectors in (expected, got))
        products = np.sum(expected * got, -1, np.float64)
        cosines = float(np.sum(products / np.maximum(first * second, np.finfo(np.float64).tiny)))
        return Tally(cosines, cosines, int(np.count_nonzero(first)))


class Equal(Metric):
    """Whole numbers, such as the classes that an ArgMax chose."""

    measure = "equal"
    least_kept = 0.8

    def tally(self, expected: Array, got: Array) -> Tally:
        return _share(expected == got, np.ones(expected.shape, bool))


def metric_for(values: Sequence[Array]) -> Metric:
    """`values` are finite floats: one output, or one part of it, on several samples."""
    low, high = min(value.min() for value in values), max(value.max() for value in values)
    shape = values[0].shape
    if not shape or low == high or any(value.shape != shape for value in values):
        return Metric()
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    if low >= 0 and high <= 1 + 1e-3:
        for axis in reversed(long_axes):
            if all(np.allclose(value.sum(axis), 1, atol=1e-2) for value in values):
                return _for_classes(values, axis, probabilities=True)
        return _for_scores(values)
    if len(long_axes) not in (1, 2):
        return Metric()
    if low < 0 and _one_stands_out(values, long_axes[-1]):
        return _for_classes(values, long_axes[-1], probabilities=False)
    return Cosine() if len(shape) <= 3 and shape[-1] >= _LONG_VECTOR else Metric()


def _for_classes(values: Sequence[Array], axis: int, probabilities: bool) -> Metric:
    chosen = np.stack([value.argmax(axis) for value in values])
    commonest = int(np.bincount(chosen.ravel()).argmax())
    lengths = [length for length in chosen.shape[1:] if length > 1]
    if len(lengths) >= 2 and min(lengths[-2:]) >= _SMALLEST_MAP:
        return Regions(axis, commonest)
    if probabilities and np.median([value.max(axis) for value in values]) < min(0.2, 2 / values[0].shape[axis]):
        return Metric()  # it chooses no class, as with random weights
    if len(lengths) == 1 and lengths[0] >= _FEWEST_STEPS and axis == values[0].ndim - 1:
        symbols = np.mean([len(_read(value, commonest)) for value in values])
        if 0.25 <= np.mean(chosen == commonest) <= 0.95 and symbols <= _LONGEST_SEQUENCE:
            return Sequences(axis, probabilities, commonest)
    return TopClass(axis, probabilities)


def _for_scores(values: Sequence[Array]) -> Metric:
    size = len(values) * values[0].size
    raised, sure = (sum(np.count_nonzero(value >= level) for value in values) for level in (DETECTED, 0.9))
    unsure = sum(np.count_nonzero((value > 0.1) & (value < 0.9)) for value in values)
    is_map = values[0].ndim >= 2 and min(values[0].shape[-2:]) >= _SMALLEST_MAP
    if is_map and sure > raised / 2 and unsure < size / 5:
        return Mask()
    if raised < size / 10 or unsure < size / 5:
        return Detections()
    return Metric()


def _one_stands_out(values: Sequence[Array], axis: int) -> bool:
    """Logits have a clear winner that depends on the input. An embedding has none, or always the same."""
    rows = np.concatenate([np.moveaxis(value, axis, -1).reshape(-1, value.shape[axis])[:64] for value in values])
    classes = rows.shape[1]
    if len(rows) >= 4 and len(set(rows.argmax(1))) == 1:
        return False
    if classes < _LONG_VECTOR:
        second, first = np.sort(rows)[:, -2:].T
        return bool(np.median(first - second) >= 1)
    above, below = rows.max(1) - rows.mean(1), rows.mean(1) - rows.min(1)
    by_chance = math.sqrt(2 * math.log(classes)) * rows.std(1)
    return bool(np.mean((above > by_chance) & (above > 1.3 * below) & (above > 2)) >= 0.5)


def _read(scores: Array, blank: int) -> list[int]:
    return [symbol for symbol, _ in groupby(scores.argmax(-1).ravel().tolist()) if symbol != blank]


def _share(agreeing: Array, counted: Array) -> Tally:
    count = int(np.count_nonzero(agreeing & counted))
    return Tally(count, count, int(np.count_nonzero(counted)))
