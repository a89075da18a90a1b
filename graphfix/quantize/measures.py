"""Measures what a model's outputs lose, each in terms that fit it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from graphfix.files.weights import Array
from graphfix.quantize.metric_choice import metric_at_detections, metric_for
from graphfix.quantize.metrics import DETECTED, Detections, Equal, Mask, Metric, Tally
from graphfix.quantize.output_parts import OutputPart, parts_of
from graphfix.records.quantization import OutputLoss

Outputs: TypeAlias = Mapping[str, Array]

MOST_DB = 150.0
"""The bound on a signal-to-noise ratio either way, as equal values would have an infinite one."""
_STUDIED_ELEMENTS = 1 << 25
_FEWEST_FOR_A_VARIANCE = 8
_MASKED = np.float32(-1e8)


def output_losses(expected: Sequence[Outputs], got: Iterable[Outputs]) -> list[OutputLoss]:
    """The float model's outputs against another's, on the same samples."""
    return Yardstick(expected).losses(expected, got)


def error_weights(values: Sequence[Array]) -> Array:
    """For one output's float values on some samples: 1 / the spread of each part, shaped to broadcast against it."""
    values = [_unmasked(value) for value in values[:: _step(len(values), values[0].size)] if value.size]
    if not values:
        return np.ones((), np.float32)
    parts = parts_of(values)
    weights = [1 / math.sqrt(_Sums.of(part.of(value) for value in values).variance or 1) for part in parts]
    axis = parts[0].axis
    if axis is None:
        return np.array(weights[0], np.float32)
    along = np.empty(values[0].shape[axis], np.float32)
    for part, weight in zip(parts, weights, strict=True):
        along[list(part.slices)] = weight
    return along.reshape(-1, *[1] * (values[0].ndim - 1 - axis))


class Yardstick:
    """The parts and the metrics that fit a model's outputs, chosen once from the float values. It keeps no values."""

    def __init__(self, expected: Sequence[Outputs]) -> None:
        first = expected[0]
        names = [name for name, value in first.items() if isinstance(value, np.ndarray) and value.dtype.kind in "fiub"]
        step = _step(len(expected), sum(first[name].size for name in names))
        studied = [expected[index] for index in range(0, len(expected), step)]
        self._gauges = [gauge for name in names for gauge in _gauges(name, [outputs[name] for outputs in studied])]

    def losses(self, expected: Iterable[Outputs], got: Iterable[Outputs]) -> list[OutputLoss]:
        """Reads one sample at a time, so both may be generators."""
        readings = [_Reading(gauge) for gauge in self._gauges]
        for wanted, found in zip(expected, got, strict=True):
            for reading in readings:
                reading.add(wanted[reading.gauge.output], found[reading.gauge.output])
        return [reading.loss() for reading in readings]


@dataclass(frozen=True)
class _Gauge:
    output: str
    part: OutputPart
    metric: Metric
    scores: OutputPart | None = None
    """Where given, the part counts only at what these scores detect: the background's boxes mean nothing."""


def _gauges(output: str, values: Sequence[Array]) -> list[_Gauge]:
    kind = values[0].dtype.kind
    if kind != "f":
        return [_Gauge(output, OutputPart(), Mask() if kind == "b" and values[0].ndim > 2 else Equal())]
    values = [_unmasked(value) for value in values if value.size]
    if not values:
        return []
    metrics = {part: metric_for([part.of(value) for value in values]) for part in parts_of(values)}
    scores = next((part for part, metric in metrics.items() if isinstance(metric, Detections)), None)
    if scores is None or not any(scores.of(value).max() >= DETECTED for value in values):
        return [_Gauge(output, part, metric) for part, metric in metrics.items()]
    return [
        _Gauge(output, part, metric)
        if part == scores
        else _Gauge(output, part, metric_at_detections(part.rows(values[0])), scores)
        for part, metric in metrics.items()
    ]


@dataclass
class _Sums:
    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, values: Iterable[Array]) -> "_Sums":
        sums = cls()
        for value in values:
            sums.add(value)
        return sums

    def add(self, value: Array) -> None:
        wide = value.astype(np.float64).ravel()
        self.count += wide.size
        self.total += float(wide.sum())
        self.squares += float(np.square(wide, out=wide).sum())

    @property
    def power(self) -> float:
        return self.squares / max(self.count, 1)

    @property
    def variance(self) -> float:
        """Of a handful of values, or of ones that are all but constant, their power."""
        variance = self.power - (self.total / max(self.count, 1)) ** 2
        return variance if self.count >= _FEWEST_FOR_A_VARIANCE and variance > 1e-6 * self.power else self.power


class _Reading:
    """One gauge's sums over the samples."""

    def __init__(self, gauge: _Gauge) -> None:
        self.gauge = gauge
        self._signal, self._noise = _Sums(), _Sums()
        self._tallies: list[Tally] = []

    def add(self, expected: Array, got: Array) -> None:
        part, scores = self.gauge.part, self.gauge.scores
        if not expected.size:
            return
        # A result of another size shares nothing with the original's.
        got = got.reshape(expected.shape) if got.size == expected.size else np.zeros_like(expected)
        expected, got = _unmasked(expected), _unmasked(got, by=expected)
        if scores is None:
            wanted, found = part.of(expected), part.of(got)
        else:
            detected = scores.rows(expected).max(1) >= DETECTED
            wanted, found = part.rows(expected)[detected], part.rows(got)[detected]
        self._signal.add(wanted)
        self._noise.add(np.subtract(found, wanted, dtype=np.float64))
        self._tallies.append(self.gauge.metric.tally(wanted, found))

    def loss(self) -> OutputLoss:
        output, part, metric = self.gauge.output, self.gauge.part.name, self.gauge.metric
        snr_db = decibels(self._signal.variance, self._noise.power)
        agreeing, kept, total = (sum(column) for column in zip(Tally(0, 0, 0), *self._tallies, strict=True))
        if not total:
            return OutputLoss(output, part, Metric.measure, snr_db, snr_db, snr_db < metric.least_snr_db)
        # A few samples can all agree, or all differ, by luck. The noise then says more than their count.
        by_noise = max(0.0, 1 - (1 - metric.least_kept) * 10 ** ((metric.least_snr_db - snr_db) / 10))
        likely_kept = (kept + metric.doubt * by_noise) / (total + metric.doubt)
        return OutputLoss(output, part, metric.measure, agreeing / total, snr_db, likely_kept < metric.least_kept)


def decibels(signal: float, noise: float) -> float:
    """The ratio of two powers."""
    if not noise or not signal:
        return -MOST_DB if noise else MOST_DB
    return max(-MOST_DB, min(MOST_DB, 10 * (math.log10(signal) - math.log10(noise))))


def _unmasked(value: Array, by: Array | None = None) -> Array:
    """As floats, with 0 where it is not finite, or where it or `by` is masked. A mask's size would hide all else."""
    if value.dtype not in (np.float32, np.float64):
        value = value.astype(np.float32)
    counted = np.isfinite(value)
    mask = value if by is None else by
    if mask.dtype.kind == "f":
        counted &= np.isfinite(mask) & (mask > _MASKED)
    return value if counted.all() else np.where(counted, value, 0)


def _step(samples: int, elements: int) -> int:
    """The stride between the samples that are studied, which bounds the memory."""
    return max(1, math.ceil(samples * elements / _STUDIED_ELEMENTS))
