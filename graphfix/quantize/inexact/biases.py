"""Moves each bias so that the layer's mean in 8 bits is the original's mean in float."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from graphfix.files.inputs import Sample
from graphfix.files.weights import Array
from graphfix.ir.layers import Layer
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.inexact.changes import Changes
from graphfix.quantize.inexact.stacks import Stack, run_stacked
from graphfix.quantize.network import Network
from graphfix.quantize.simulation import Simulation

# The vendor's grids will differ a little from ours, so an error that hangs on their last digits is not corrected.
_JITTER = 0.01


def channel_means(network: Network, samples: Sequence[Sample]) -> dict[Node, Array]:
    """Of each layer's output, by sample and channel."""
    means = defaultdict(list)
    for sample in samples:
        for y, value in network.values(sample):
            if y.producer in network.layers:
                means[y.producer].append(_mean(value, network.layers[y.producer]))
    return {node: np.array(found) for node, found in means.items()}


def correct_biases(means: Mapping[Node, Array], calibration: Calibration, samples: Sequence[Sample]) -> Changes:
    network, simulation, changes = calibration.network, Simulation(calibration), Changes()
    random = np.random.default_rng(0)

    def run(node: Node, operands: Sequence[Stack]) -> list[list[Value]]:
        stretches = random.uniform(1 - _JITTER, 1 + _JITTER, len(operands))
        results = [simulation.compute(node, *pair) for pair in zip(operands, stretches, strict=True)]
        layer = network.layers.get(node)
        if layer and node in calibration.channels.absorbing and (place := _place_of_bias(layer, network)):
            shift = _sure_mean(means[node] - [_mean(y, layer) for [y] in results])
            bias = place[0].input(place[1])
            changes.constants[place] = shift if bias is None else bias.values + shift
            for [y] in results:
                y += shift.reshape(-1, *[1] * (y.ndim - 1 - layer.axis))
        return [simulation.rounded(node, *pair) for pair in zip(results, stretches, strict=True)]

    run_stacked(network, samples, run, calibration.progress, "correcting biases")
    return changes


def _place_of_bias(layer: Layer, network: Network) -> tuple[Node, int] | None:
    """A MatMul's is in the Add after it."""
    if layer.node.op != "MatMul":
        return layer.node, 2
    applied = network.applied.get(layer.node.y)
    if applied is None or applied.name != "Add":
        return None
    return applied.nodes[0], 1 if applied.nodes[0].x is layer.node.y else 0


def _sure_mean(errors: Array) -> Array:
    """The mean over the samples, less as far as it may be chance."""
    mean, doubt = errors.mean(0), errors.var(0) / len(errors)
    return np.asarray(np.nan_to_num(mean**3 / (mean**2 + doubt + 1e-30), posinf=0, neginf=0), np.float32)


def _mean(value: Array, layer: Layer) -> Array:
    return np.asarray(value.mean(tuple(axis for axis in range(value.ndim) if axis != layer.axis)), np.float64)
