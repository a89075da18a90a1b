"""The terms in which an output is judged, and how its float values alone say which fit it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar, NamedTuple

import numpy as np

from graphfix.files.weights import Array
from graphfix.quantize.output_parts import BOX, LONG_VECTOR
from graphfix.records.quantization import Measure

DETECTED = 0.25
"""The score from which detectors usually report a box."""
_SCORE_SLACK = 0.2
_PLAUSIBLE_ODDS = 0.1
_LARGEST_LOGIT = 100
_FEWEST_STEPS, _LONGEST_SEQUENCE = 8, 64
_FEWEST_ANCHORS = 300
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
    measure = "top class"
    least_kept, least_snr_db, doubt = 0.86, 5.0, 10

    def tally(self, expected: Array, got: Array) -> Tally:
        logits, chosen = _logits(expected, self.probabilities), got.argmax(self.axis, keepdims=True)
        odds = np.exp(np.take_along_axis(logits, chosen, self.axis) - logits.max(self.axis, keepdims=True))
        return Tally(float(np.sum(chosen == expected.argmax(self.axis, keepdims=True))), float(odds.sum()), odds.size)


@dataclass(frozen=True)
class Sequences(Metric):
    """Classes for each step, read as CTC reads them. Another reading is no loss if the float model half believes it."""

    blank: int
    probabilities: bool
    measure = "sequences"
    least_kept, doubt = 0.85, 5

    def tally(self, expected: Array, got: Array) -> Tally:
        wanted, found = _read(expected, self.blank), _read(got, self.blank)
        if wanted == found:
            return Tally(1, 1, 1)
        steps = expected.reshape(-1, expected.shape[-1])
        log_odds = self._log_likelihood(steps, found) - self._log_likelihood(steps, wanted)
        return Tally(0, float(log_odds >= math.log(_PLAUSIBLE_ODDS)), 1)

    def _log_likelihood(self, steps: Array, reading: list[int]) -> float:
        """CTC's forward algorithm, up to a term that all readings share."""
        states = np.full(2 * len(reading) + 1, self.blank)
        states[1::2] = reading
        skips_a_blank = states[2:] != states[:-2]
        paths = np.full(len(states), -np.inf)
        paths[0] = 0
        for step in _logits(steps[:, states], self.probabilities):
            reached = paths.copy()
            reached[1:] = np.logaddexp(reached[1:], paths[:-1])
            reached[2:] = np.logaddexp(reached[2:], np.where(skips_a_blank, paths[:-2], -np.inf))
            paths = reached + step
        return float(np.logaddexp.reduce(paths[-2:]))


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
    least_kept, least_snr_db, doubt = 0.65, 3.0, 5

    def tally(self, expected: Array, got: Array) -> Tally:
        return _share(np.abs(got - expected) <= _SCORE_SLACK, np.maximum(expected, got) >= DETECTED)


@dataclass(frozen=True)
class ForegroundDetections(Detections):
    """Classes for each anchor, of which one stands for no object, as in an SSD."""

    axis: int
    background: int

    def tally(self, expected: Array, got: Array) -> Tally:
        return super().tally(*(np.delete(scores, self.background, self.axis) for scores in (expected, got)))


@dataclass(frozen=True)
class Boxes(Metric):
    """Rows of four, as two corners or as a centre and a size. A box is kept if it overlaps the original by half."""

    corners: bool
    measure = "overlap"
    least_kept = 0.87

    def tally(self, expected: Array, got: Array) -> Tally:
        (low, high), (got_low, got_high) = self._corners(expected), self._corners(got)
        shared = _area(np.maximum(low, got_low), np.minimum(high, got_high))
        overlaps = shared / np.maximum(_area(low, high) + _area(got_low, got_high) - shared, 1e-30)
        return Tally(float(overlaps.sum()), float(np.sum(overlaps >= 0.5)), len(overlaps))

    def _corners(self, boxes: Array) -> tuple[Array, Array]:
        first, second = boxes[:, :2], boxes[:, 2:]
        return (first, second) if self.corners else (first - second / 2, first + second / 2)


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
    are_boxes = len(long_axes) == 2 and shape[-1] == BOX
    if low < 0 and high < _LARGEST_LOGIT and not are_boxes and _one_stands_out(values, long_axes[-1]):
        return _for_classes(values, long_axes[-1], probabilities=False)
    return Cosine() if len(shape) <= 3 and shape[-1] >= LONG_VECTOR else Metric()


def metric_at_detections(rows: Array) -> Metric:
    """For a part that goes with a detector's scores. It has a row for each place where an object might be."""
    if rows.shape[1] != BOX:
        return Detections() if rows.min() >= 0 and rows.max() <= 1 else Metric()
    if np.mean(rows[:, 2:] > rows[:, :2]) > 0.99 and np.mean(rows < 0) < 0.1:
        return Boxes(corners=True)
    return Boxes(corners=False) if np.mean(rows > 0) > 0.99 else Metric()


def _for_classes(values: Sequence[Array], axis: int, probabilities: bool) -> Metric:
    chosen = np.stack([value.argmax(axis) for value in values])
    commonest = int(np.bincount(chosen.ravel()).argmax())
    lengths = [length for length in chosen.shape[1:] if length > 1]
    if len(lengths) >= 2 and min(lengths[-2:]) >= _SMALLEST_MAP:
        return Regions(axis, commonest)
    if probabilities and np.median([value.max(axis) for value in values]) < min(0.2, 2 / values[0].shape[axis]):
        return Metric()  # it chooses no class, as with random weights
    background = np.mean(chosen == commonest)
    if probabilities and math.prod(lengths) >= _FEWEST_ANCHORS and background >= 0.9:
        return ForegroundDetections(axis, commonest)
    if len(lengths) == 1 and lengths[0] >= _FEWEST_STEPS and axis == values[0].ndim - 1:
        symbols = np.mean([len(_read(value, commonest)) for value in values])
        if background >= 0.25 and symbols <= _LONGEST_SEQUENCE:
            return Sequences(commonest, probabilities)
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
    if classes < LONG_VECTOR:
        second, first = np.sort(rows)[:, -2:].T
        return bool(np.median(first - second) >= 1)
    above, below = rows.max(1) - rows.mean(1), rows.mean(1) - rows.min(1)
    by_chance = math.sqrt(2 * math.log(classes)) * rows.std(1)
    return bool(np.mean((above > by_chance) & (above > 1.3 * below) & (above > 2)) >= 0.5)


def _area(low: Array, high: Array) -> Array:
    area: Array = np.maximum(high - low, 0).prod(1, np.float64)
    return area


def _logits(scores: Array, probabilities: bool) -> Array:
    logits: Array = np.log(np.maximum(scores, 1e-30)) if probabilities else scores.astype(np.float64)
    return logits


def _read(scores: Array, blank: int) -> list[int]:
    return [symbol for symbol, _ in groupby(scores.argmax(-1).ravel().tolist()) if symbol != blank]


def _share(agreeing: Array, counted: Array) -> Tally:
    count = int(np.count_nonzero(agreeing & counted))
    return Tally(count, count, int(np.count_nonzero(counted)))
