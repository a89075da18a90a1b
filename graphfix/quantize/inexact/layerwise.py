"""Fits one layer after another to its float outputs, given what reaches it in 8 bits."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphfix.files.inputs import Sample
from graphfix.files.weights import Array
from graphfix.ir.layers import Layer
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value, run_node
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.inexact.changes import Changes
from graphfix.quantize.inexact.rounding import rounded
from graphfix.quantize.inexact.stacks import Stack, run_stacked
from graphfix.quantize.inexact.targets import Target, channel_means
from graphfix.quantize.network import Network
from graphfix.quantize.simulation import Simulation, weight_grid

# The vendor's grids will differ a little from ours, so an error that hangs on their last digits is not corrected.
_JITTER = 0.02


def fit_layers(
    calibration: Calibration, samples: Sequence[Sample], targets: Mapping[Node, Target], rounds_weights: bool
) -> Changes:
    """Each bias is moved to give the float model's mean, after the weights are rounded, if they are to be."""
    network, simulation, changes = calibration.network, Simulation(calibration), Changes()
    random = np.random.default_rng(0)

    def fit(layer: Layer, operands: Sequence[Stack]) -> list[list[Value]]:
        node, target, place = layer.node, targets[layer.node], _place_of_bias(layer, network)
        matrix = layer.matrix
        grid = weight_grid(matrix, network.arithmetic)
        # A layer that only picks or scales channels is left as it is.
        if rounds_weights and node.op != "ConvTranspose" and np.count_nonzero(matrix, (2, 3)).max() > 1:
            patches = target.patches(layer, [x for x, *_ in operands])
            weights = layer.as_weights(rounded(matrix, grid, patches, target.outputs(layer), place is not None))
            changes.constants[node, 1] = weights
            operands = [[x, weights, *rest] for x, _, *rest in operands]
        results = [run_node(node, own) for own in operands]
        if place:
            shift = _sure_mean(np.subtract(target.means, [channel_means(y, layer) for [y] in results]))
            bias = place[0].input(place[1])
            changes.constants[place] = shift if bias is None else bias.values + shift
            for [y] in results:
                y += shift.reshape(-1, *[1] * (y.ndim - 1 - layer.axis))
        return results

    def run(node: Node, stacks: Sequence[Stack]) -> list[list[Value]]:
        stretches = random.uniform(1 - _JITTER, 1 + _JITTER, len(stacks))
        operands = [simulation.operands(node, *pair) for pair in zip(stacks, stretches, strict=True)]
        if node in network.layers and node in calibration.channels.absorbing:
            results = fit(network.layers[node], operands)
        else:
            results = [run_node(node, own) for own in operands]
        for index, stretch in enumerate(stretches):
            results[index] = simulation.rounded(node, results[index], stretch)
        return results

    run_stacked(network, samples, run, calibration.progress, "fitting the layers")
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
