"""Says where in the user's model the 8 bits' error arises, and how it grows."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

import numpy as np

from graphfix.ir.layers import Layer
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.measures import decibels
from graphfix.quantize.noise import exposures
from graphfix.quantize.simulation import Simulation, weight_grid
from graphfix.records.quantization import CurvePoint, LayerLoss

_MOST_LAYERS, _LEAST_SHARE = 10, 0.01
_CURVE_SAMPLES = 4


def damaging_layers(calibration: Calibration, ops: Mapping[str, str]) -> list[LayerLoss]:
    """To first order: each rounding's error, times how much the outputs depend on it. `ops` are the user's nodes'."""
    network, moments = calibration.network, calibration.moments
    noise: dict[tuple[str, Literal["weights", "result"]], float] = defaultdict(float)
    for x in network.rounded:
        if x in moments and not x.constant:
            name = x.producer.origin if x.producer else x.name
            noise[name, "result"] += float(moments[x].rounding_gain.sum()) * float(calibration.grid(x).step) ** 2 / 12
    for node, layer in network.layers.items():
        if calibration.has_moments(layer):
            noise[node.origin, "weights"] += _weight_noise(layer, calibration)
    total = sum(noise.values()) or np.inf
    worst = sorted(noise, key=lambda key: -noise[key])[:_MOST_LAYERS]
    losses = [LayerLoss(name, ops.get(name, "input"), part, noise[name, part] / total) for name, part in worst]
    return [loss for loss in losses if loss.share >= _LEAST_SHARE]


def error_curve(calibration: Calibration, simulation: Simulation) -> list[CurvePoint]:
    network, samples = calibration.network, calibration.samples
    last = {y.producer.origin: y for y in network.rounded if y.producer and not y.constant and y.size}
    origins = {y: origin for origin, y in last.items()}
    signal: dict[str, float] = defaultdict(float)
    noise: dict[str, float] = defaultdict(float)
    for index in range(min(len(samples), _CURVE_SAMPLES)):
        sample = samples[index]
        for (y, true), (_, rounded) in zip(network.values(sample), simulation.values(sample), strict=True):
            if y in origins and true.shape == rounded.shape and true.size:
                signal[origins[y]] += np.nan_to_num(true.var()).item()
                noise[origins[y]] += np.nan_to_num(np.square(rounded - true).mean()).item()
    return [CurvePoint(origin, decibels(signal[origin], noise[origin])) for origin in last if signal[origin]]


def _weight_noise(layer: Layer, calibration: Calibration) -> float:
    matrix, moments = layer.matrix, calibration.moments
    errors = weight_grid(matrix, calibration.network.arithmetic).round(matrix) - matrix
    # Where the input is the same at all positions, the errors of a kernel's taps add up before they are squared.
    squares = np.square(errors).sum(-1), np.square(errors.sum(-1))
    pairs = zip(squares, exposures(moments[layer.node.x], moments[layer.node.y]), strict=True)
    return sum(
        float(np.vdot(gain, np.matvec(square, power.reshape(layer.groups, -1)))) for square, (power, gain) in pairs
    )
