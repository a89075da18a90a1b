"""The terms in which an output is judged."""

import math
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar, NamedTuple

import numpy as np

from graphfix.files.weights import Array
from graphfix.records.quantization import Measure

DETECTED = 0.25
"""The score from which detectors usually report a box."""
_SCORE_SLACK = 0.2
_PLAUSIBLE_ODDS = 0.1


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
        wanted, found = ctc_reading(expected, self.blank), ctc_reading(got, self.blank)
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


def _area(low: Array, high: Array) -> Array:
    area: Array = np.maximum(high - low, 0).prod(1, np.float64)
    return area


def _logits(scores: Array, probabilities: bool) -> Array:
    logits: Array = np.log(np.maximum(scores, 1e-30)) if probabilities else scores.astype(np.float64)
    return logits


def ctc_reading(scores: Array, blank: int) -> list[int]:
    return [symbol for symbol, _ in groupby(scores.argmax(-1).ravel().tolist()) if symbol != blank]


def _share(agreeing: Array, counted: Array) -> Tally:
    count = int(np.count_nonzero(agreeing & counted))
    return Tally(count, count, int(np.count_nonzero(counted)))
