"""What the user's samples show of each tensor: its range, and how much the outputs depend on each channel."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphfix.files.inputs import Sample
from graphfix.files.weights import Array
from graphfix.ir.layers import Layer
from graphfix.ir.tensor import Tensor
from graphfix.quantize.channels import Channels
from graphfix.quantize.gradients import backward, probes
from graphfix.quantize.grid import LEVELS, Grid
from graphfix.quantize.network import Network
from graphfix.verify.activations import Activations

_FEWEST_PROBES, _MOST_PROBES = 4, 16


@dataclass(frozen=True)
class Range:
    """For each channel, the least and the greatest value, and zero between them."""

    low: Array
    high: Array
    likely_low: Array
    """With room for inputs that the samples did not show."""
    likely_high: Array

    @property
    def span(self) -> Array:
        return self.high - self.low


class _Peaks:
    """For each channel, how far below zero and how far above it the two furthest samples reach."""

    def __init__(self) -> None:
        self._best = self._second = np.zeros((), np.float32)
        self._count = 0

    def add(self, value: Array, axes: tuple[int, ...] | None) -> None:
        reach = np.abs(_extremes(value, axes))
        self._second = np.maximum(self._second, np.minimum(self._best, reach))
        self._best = np.maximum(self._best, reach)
        self._count += 1

    def range(self) -> Range:
        """Where the best stands far above the next, a later input may stand as far above it."""
        best = self._best.astype(np.float64)
        beyond = 2 * best - self._second if self._count > 1 else best
        least = best.max() / self._count**2
        likely = [np.maximum(far, min(least, side.max())) for side, far in zip(best, beyond, strict=True)]
        return Range(-best[0], best[1], -likely[0], likely[1])


@dataclass(frozen=True)
class Moments:
    """For each channel, averaged over the probes. Noise is in units of the outputs' own variance."""

    gain: Array
    """The noise that reaches the outputs from errors of variance 1, independent at each position."""
    rounding_gain: Array
    """The same for real rounding errors, which spare a zero, and are alike wherever the values are."""
    offset_gain: Array
    """The noise from an error of 1 at all positions alike."""
    power: Array
    """The mean square of the values."""
    offset_power: Array
    """The square of their mean over the positions."""
    mean: Array


class Calibration:
    def __init__(
        self,
        network: Network,
        samples: Sequence[Sample],
        weights: Mapping[Tensor, Array],
        progress: Callable[[str], None],
    ) -> None:
        """`weights` names the tensors by which the model is judged, and says how much each element counts."""
        self.network, self.samples, self.progress = network, samples, progress
        self._weights = {y: own for y, own in weights.items() if y.dtype.kind == "f"}
        self.channels = Channels(network)
        self._probes = _FEWEST_PROBES
        self._axes = {x: self._channel_axes(x) for x in network.npu.tensors if x.dtype.kind == "f" and x.static}

    @cached_property
    def ranges(self) -> dict[Tensor, Range]:
        network = self.network
        wanted = {x for group in network.rounded.values() for x in group} | set(network.applied)
        peaks = {x: _Peaks() for x in wanted}
        for x in wanted:
            if x.constant:
                peaks[x].add(x.values, None)
        for number, sample in enumerate(self.samples, 1):
            self.progress(f"calibrating, on sample {number} of {len(self.samples)}")
            for y, value in network.values(sample):
                if y in wanted:
                    peaks[y].add(value, self._axes.get(y))
        return {x: found.range() for x, found in peaks.items()}

    def grid(self, x: Tensor) -> Grid:
        ranges = [self.ranges[shared] for shared in self.network.rounded[x]]
        low, high = min(found.low.min() for found in ranges), max(found.high.max() for found in ranges)
        return Grid.covering(low, high, self.network.arithmetic.symmetric_activations)

    def gradients(self, samples: Sequence[Sample], count: int) -> Iterator[tuple[Tensor, Array, Array]]:
        """Each tensor's value and gradient, for this many random directions of the outputs."""
        random = np.random.default_rng(0)
        for index in range(count):
            self.progress(f"weighing the layers, on sample {index + 1} of {count}")
            values = Activations(self.network.graph, samples[index * len(samples) // count])
            for x, gradient in backward(
                self.network.nodes, values.of, probes(self._weights, values.of, random), random
            ):
                yield x, values.of(x), gradient

    @cached_property
    def moments(self) -> dict[Tensor, Moments]:
        network, ranges, random = self.network, self.ranges, np.random.default_rng(0)
        wanted = {*network.rounded, *network.applied, *(x for node in network.layers for x in (node.x, node.y))}
        wanted |= {operation.inputs[0] for operation in self.channels.activations}
        count = self._probes
        sums: dict[Tensor, list[Array]] = {}
        for x, value, gradient in self.gradients(self.samples, count):
            if x in wanted:
                step = ranges[x].span / LEVELS * random.uniform(1, 3) if x in ranges else None
                found = _moments_of(value, gradient, self._axes.get(x), step)
                sums[x] = [a + b for a, b in zip(sums[x], found, strict=True)] if x in sums else found
        return {
            x: Moments(*(np.nan_to_num(part, posinf=0, neginf=0) / count for part in parts))
            for x, parts in sums.items()
        }

    def weigh_thoroughly(self) -> None:
        """A few probes tell the layers apart. To tell the channels apart takes more."""
        count = min(len(self.samples), _MOST_PROBES)
        if count > self._probes:
            self._probes = count
            vars(self).pop("moments", None)

    def has_moments(self, layer: Layer) -> bool:
        """Whether they were taken by the layer's channels, and by nothing else."""
        sides = layer.node.x, layer.node.y
        return all(x in self.moments and self.moments[x].gain.size == x.shape[layer.axis] for x in sides)

    def _channel_axes(self, x: Tensor) -> tuple[int, ...]:
        labels, layers = self.channels.of(x), self.network.layers
        axes = {axis for axis, size in enumerate(labels.shape) if size > 1}
        axes |= {layers[node].axis for node in (x.producer, *x.consumers) if node in layers and not x.constant}
        return tuple(sorted(axes))


def _others(value: Array, axes: tuple[int, ...] | None) -> tuple[int, ...]:
    return tuple(axis for axis in range(value.ndim) if axis not in (axes or ()))


def _extremes(value: Array, axes: tuple[int, ...] | None) -> tuple[Array, Array]:
    others = _others(value, axes)
    low, high = value.min(others, keepdims=True, initial=0), value.max(others, keepdims=True, initial=0)
    if np.isfinite(low).all() and np.isfinite(high).all():
        return low, high
    finite = np.nan_to_num(value)  # no grid holds Inf, so it does the harm of the largest number
    return finite.min(others, keepdims=True, initial=0), finite.max(others, keepdims=True, initial=0)


def _moments_of(value: Array, gradient: Array, axes: tuple[int, ...] | None, step: Array | None) -> list[Array]:
    others = _others(value, axes)

    def total(terms: Array) -> Array:
        return np.asarray(terms.sum(others, keepdims=True), np.float64)

    gain = rounding_gain = total(np.square(gradient))
    if step is not None:
        levels = value / np.maximum(step, 1e-30, dtype=np.float32)
        errors = (np.rint(levels) - levels) * gradient
        rounding_gain = 6 * (np.square(total(errors)) + total(np.square(errors)))
    offset = total(value)
    count = max(value.size // max(offset.size, 1), 1)
    powers = total(np.square(value)) / count, np.square(offset / count)
    return [gain, rounding_gain, np.square(total(gradient)), *powers, offset / count]
