"""Fits one layer after another to its float outputs, given what reaches it through the layers before."""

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
from graphfix.quantize.inexact.targets import Target
from graphfix.quantize.network import Network
from graphfix.quantize.simulation import Simulation

# The vendor's grids will differ a little from ours, so an error that hangs on their last digits is not corrected.
_JITTER = 0.02


def fit_layers(
    calibration: Calibration,
    samples: Sequence[Sample],
    targets: Mapping[Node, Target],
    rounds_weights: bool,
    rounds_results: bool,
) -> Changes:
    """Each layer's bias is moved to give the float model's mean, after its weights are rounded, if they are to be.

    With `rounds_results`, they also make up for the rounding of the activations, which helps only some models.
    """
    network, simulation, changes = calibration.network, Simulation(calibration), Changes()
    random = np.random.default_rng(0)

    def fit(layer: Layer, operands: Sequence[Stack]) -> list[list[Value]]:
        node, target, place = layer.node, targets[layer.node], _place_of_bias(layer, network)
        results = [run_node(node, own) for own in operands]
        errors = target.errors(layer, results)
        trust = _trust(errors)
        if rounds_weights and target.places:
            results.clear()
            sides = target.patches(layer, [x for x, *_ in operands]), target.outputs(layer)
            weighted = (_weighted(side, trust, centred=place is not None) for side in sides)
            weights = layer.as_weights(rounded(layer.matrix, network.arithmetic, *weighted))
            changes.constants[node, 1] = weights
            results = [run_node(node, [x, weights, *rest]) for x, _, *rest in operands]
            errors = target.errors(layer, results)
        if place:
            shift = np.average(errors, 0, trust).astype(np.float32)
            bias = place[0].input(place[1])
            changes.constants[place] = shift if bias is None else bias.values + shift
            for [y] in results:
                y += shift.reshape(-1, *[1] * (y.ndim - 1 - layer.axis))
        return results

    def compute(node: Node, operands: Sequence[Stack]) -> list[list[Value]]:
        if node in network.layers and node in calibration.channels.absorbing:
            return fit(network.layers[node], operands)
        return [run_node(node, own) for own in operands]

    def run(node: Node, stacks: Sequence[Stack]) -> list[list[Value]]:
        if not rounds_results:
            return compute(node, stacks)
        stretches = random.uniform(1 - _JITTER, 1 + _JITTER, len(stacks))
        results = compute(node, [simulation.operands(node, *pair) for pair in zip(stacks, stretches, strict=True)])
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


def _trust(errors: Array) -> Array:
    """A weight for each sample. One that 8 bits treat far worse than most, as they may a blank page, must not steer."""
    sizes = np.nan_to_num(np.square(errors - np.median(errors, 0)).sum(1), nan=np.inf)
    return np.asarray(1 / np.maximum(sizes / (np.median(sizes) + 1e-30), 1), np.float32)


def _weighted(values: Array, trust: Array, centred: bool) -> Array:
    """`values` are by group and place, with as many places from each sample. A bias takes care of their mean."""
    weights = np.repeat(trust, values.shape[1] // len(trust))
    values = np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    if centred:
        values = values - np.vecmat(weights / weights.sum(), values)[:, None]
    return np.asarray(values * np.sqrt(weights)[:, None])
