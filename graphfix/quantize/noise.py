"""Predicts the noise that each rounding adds to the outputs, for any choice of the channels' scales.

A channel with scale s is stored as its true value / s. A rounding adds an error of variance step² / 12, and the
outputs get that times the gain. A step follows the largest value, for which a high norm stands in, to be smooth.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from graphfix.files.weights import Array
from graphfix.ir.layers import Layer
from graphfix.ir.tensor import Tensor
from graphfix.quantize.calibration import Calibration, Moments
from graphfix.quantize.grid import LEVELS

ORDER = 16
VARIANCE = 1 / (12 * LEVELS**2)
"""Of the error, where the grid spans 1."""
_LEFT_BY_ROUNDING = 0.1
"""The share of the weights' noise that is left once they are rounded against the layer's output."""
_ANCHOR, _MOMENTUM = 1e-3, 0.6
_WIDEST = 4096
_TINY = 1e-300


class Pull(NamedTuple):
    """The noise's slope by the logarithm of some channels' scales, as two parts that are never negative."""

    labels: Array
    up: Array
    down: Array


class Source(Protocol):
    labels: Array

    def noise(self, scales: Array) -> tuple[float, list[Pull]]: ...


class Values(NamedTuple):
    """One tensor's channels, as flat arrays."""

    labels: Array
    low: Array
    high: Array
    gain: Array

    @classmethod
    def of(cls, x: Tensor, calibration: Calibration, is_rounded: bool = True) -> "Values":
        span, moments = calibration.ranges[x], calibration.moments.get(x)
        gain = moments.rounding_gain if moments and is_rounded else 0.0
        columns = np.broadcast_arrays(calibration.channels.of(x), span.likely_low, span.likely_high, gain)
        return cls(*(column.ravel() for column in columns))


class ActivationNoise:
    """Of tensors that share one grid."""

    def __init__(self, tensors: Sequence[Values]) -> None:
        self.labels, low, high, self._gain = (np.concatenate(column) for column in zip(*tensors, strict=True))
        self._sides = [side for side in (-low, high) if side.any()]

    def noise(self, scales: Array) -> tuple[float, list[Pull]]:
        own = scales[self.labels]
        span, reach = _TINY, np.zeros(len(own))
        for side in self._sides:
            stored = side / own
            largest = stored.max()
            shares = (stored / largest) ** ORDER
            total = shares.sum()
            length = largest * total ** (1 / ORDER)
            span, reach = span + length, reach + shares * (length / total)
        down = VARIANCE * span**2 * self._gain * own**2
        noise = float(down.sum())
        return noise, [Pull(self.labels, reach * (noise / span), down)]


class WeightNoise:
    """If the model is to be `refined`, inexact steps will take most of it away."""

    def __init__(self, layer: Layer, calibration: Calibration, refined: bool) -> None:
        node, matrix = layer.node, layer.matrix
        groups, _, _, taps = matrix.shape
        peaks = np.abs(matrix).max(-1).astype(np.float64)
        self._per_channel = calibration.network.arithmetic.per_channel_weights
        self._powers = (peaks / (peaks.max() or 1)) ** ORDER
        self._variance = VARIANCE * (2 * peaks.max()) ** 2 * taps * (_LEFT_BY_ROUNDING if refined else 1)

        def by_group(values: Array, x: Tensor) -> Array:
            return np.broadcast_to(values.ravel(), x.shape[layer.axis]).reshape(groups, -1)

        self._inputs, self._outputs = (by_group(calibration.channels.of(x), x) for x in (node.x, node.y))
        self.labels = np.concatenate([self._inputs.ravel(), self._outputs.ravel()])
        read, made = calibration.moments[node.x], calibration.moments[node.y]
        self._exposures = [
            (by_group(power, node.x), by_group(gain, node.y)) for power, gain in exposures(read, made, refined)
        ]

    def noise(self, scales: Array) -> tuple[float, list[Pull]]:
        inputs, outputs = scales[self._inputs], scales[self._outputs]
        raised = inputs**ORDER
        rows = np.matvec(self._powers, raised) / outputs**ORDER + _TINY
        grids = rows if self._per_channel else np.full_like(rows, rows.sum())
        variances = self._variance * grids ** (2 / ORDER) * outputs**2
        by_output, by_input = np.zeros_like(outputs), np.zeros_like(inputs)
        for power, gain in self._exposures:
            stored, heard = power / inputs**2, gain * variances
            by_output += heard * stored.sum(1, keepdims=True)
            by_input += stored * heard.sum(1, keepdims=True)
        noise = float(by_output.sum())
        # Who sets the step answers for its noise.
        setting = by_output if self._per_channel else noise * rows / grids
        columns = np.vecmat(setting / (rows * outputs**ORDER), self._powers) * raised
        pulls = [Pull(self._inputs.ravel(), by_input.ravel(), columns.ravel())]
        if not self._per_channel:
            pulls.append(Pull(self._outputs.ravel(), setting.ravel(), by_output.ravel()))
        return noise, pulls


def exposures(read: Moments, made: Moments, refined: bool = False) -> list[tuple[Array, Array]]:
    """A weight's error meets its input's variation over the positions, and its input's mean, which adds up."""
    offset = read.offset_power - read.mean**2 if refined else read.offset_power
    variation = read.power - read.offset_power
    return [(np.maximum(variation, 0), made.gain), (np.maximum(offset, 0), made.offset_gain)]


def total_noise(sources: Sequence[Source], scales: Array) -> float:
    return sum(source.noise(scales)[0] for source in sources)


def balanced(sources: Sequence[Source], scales: Array, free: Array, rounds: int) -> Array:
    """The scales with the least noise. The problem is convex in their logarithms, so each just follows its pulls."""
    scales, step = scales.copy(), np.zeros(len(free))
    position = np.full(len(scales), len(free))
    position[free] = np.arange(len(free))
    for _ in range(rounds):
        noises, pulls = zip(*(source.noise(scales) for source in sources), strict=True)
        labels, ups, downs = (np.concatenate(part) for part in zip(*(p for own in pulls for p in own), strict=True))
        up, down = (np.bincount(position[labels], part, len(free) + 1)[:-1] for part in (ups, downs))
        # A slight pull to the true scale keeps channels that do not matter where they are.
        anchor = _ANCHOR * sum(noises) / len(free) + _TINY
        own = scales[free]
        step = _MOMENTUM * step + np.log((up + anchor / own) / (down + anchor * own)) / (2 * ORDER)
        scales[free] = np.clip(own * np.exp(step), 1 / _WIDEST, _WIDEST)
    return scales
