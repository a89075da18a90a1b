"""Clips rare outliers, so that the grid is finer for all other values.

A vendor takes each grid from the float model's extremes, and a layer clips for nothing only at 6. So the layers on both
sides of a Relu are scaled to put the threshold there.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphfix.files.inputs import Sample
from graphfix.ir.layers import Layer
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.channels import PINNED
from graphfix.quantize.inexact.changes import RELU6_TOP, Changes
from graphfix.quantize.unions import Unions

_SHARES = np.array([0.85, 0.7, 0.6, 0.5, 0.4, 0.3])
"""The thresholds that are tried, as shares of the peak."""
_LEAST_SHARE = 0.03
"""Of all the activations' noise, what a clip must remove to be worth its risk."""
# An outlier that one sample in many shows is easily missed.
_CAUTION = 2


@dataclass(eq=False)
class _Stretch:
    """The tensors between some layers and the next, which can be scaled together."""

    writers: list[Layer] = field(default_factory=list)
    readers: list[Layer] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)

    @property
    def relus(self) -> list[Node]:
        return [layer.node.readers[0] for layer in self.writers]


def clip_outliers(calibration: Calibration, samples: Sequence[Sample]) -> Changes:
    least = _LEAST_SHARE * _rounding_noise(list(calibration.network.rounded), calibration)
    noisy = [stretch for stretch in _stretches(calibration) if _rounding_noise(stretch.tensors, calibration) > least]
    stretches = {relu.y: stretch for stretch in noisy for relu in stretch.relus}
    peaks = {stretch: max(calibration.ranges[r.y].high.max() for r in stretch.relus) for stretch in stretches.values()}
    noise = {stretch: np.zeros(len(_SHARES)) for stretch in peaks}
    for y, value, gradient in calibration.gradients(samples, len(samples)) if stretches else ():
        if stretch := stretches.get(y):
            thresholds = peaks[stretch] * _SHARES
            high = value > thresholds[-1]
            errors = np.maximum(value[high] - thresholds[:, None], 0)
            noise[stretch] += _CAUTION * np.square(errors @ gradient[high]) / len(samples)

    changes, factors = Changes(), defaultdict[Layer, list[float]](lambda: [1, 1])
    for stretch, peak in peaks.items():
        gains = _rounding_noise(stretch.tensors, calibration) * (1 - _SHARES**2) - noise[stretch]
        if gains.max() > least:
            changes.clipped += stretch.relus
            factor = RELU6_TOP / (peak * _SHARES[gains.argmax()])
            for side, layers in enumerate((stretch.readers, stretch.writers)):
                for layer in layers:
                    factors[layer][side] = factor
    for layer, (of_input, of_output) in factors.items():
        changes.constants[layer.node, 1] = layer.weights.values * (of_output / of_input)
        if layer.node.input(2):
            changes.constants[layer.node, 2] = layer.bias * of_output
    return changes


def _rounding_noise(tensors: Sequence[Tensor], calibration: Calibration) -> float:
    rounded = [x for x in tensors if x in calibration.network.rounded and x in calibration.moments]
    return sum(float(calibration.moments[x].rounding_gain.sum() * calibration.grid(x).step ** 2) / 12 for x in rounded)


def _stretches(calibration: Calibration) -> Iterator[_Stretch]:
    """Those in which each writer applies a Relu, and nothing needs the true scale."""
    network, channels = calibration.network, calibration.channels
    unions: Unions[int] = Unions()
    for x in network.npu.tensors:
        unions.join(*np.unique(channels.of(x)).tolist())
    fixed = [x for operation in channels.activations for x in (*operation.inputs, operation.y)]
    fixed += [node.y for node in channels.absorbing if node not in network.layers]
    for node in network.npu.nodes:
        if node.op in ("Add", "BatchNormalization", "Sub") and any(x.constant for x in node.inputs):
            fixed.append(node.y)
    unions.join(PINNED, *(int(channels.of(x).flat[0]) for x in fixed))

    found: dict[int, _Stretch] = defaultdict(_Stretch)

    def stretch_of(x: Tensor) -> _Stretch:
        return found[unions.group_of(int(channels.of(x).flat[0]))[0]]

    for x in network.npu.tensors:
        stretch_of(x).tensors.append(x)
    for node, layer in network.layers.items():
        if node in channels.absorbing:
            stretch_of(node.x).readers.append(layer)
            stretch_of(node.y).writers.append(layer)
    found.pop(unions.group_of(PINNED)[0], None)
    for stretch in found.values():
        applied = [network.applied.get(layer.node.y) for layer in stretch.writers]
        if "Relu6" in network.arithmetic.layers_apply and applied and all(op and op.name == "Relu" for op in applied):
            yield stretch
