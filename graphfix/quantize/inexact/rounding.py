"""Rounds each weight so that the layer's output changes least, and leaves it on the grid that the vendor will choose.

The weights of a row are rounded in turn, and those still to come make up for the error, as far as the inputs that they
multiply are correlated. The method is that of GPTQ (Frantar and others, 2022).
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphfix.files.inputs import Sample
from graphfix.files.weights import Array
from graphfix.ir.layers import Layer
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value, run_node
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.grid import Grid
from graphfix.quantize.inexact.changes import Changes
from graphfix.quantize.inexact.stacks import Stack, run_stacked
from graphfix.quantize.simulation import weight_grid

_BLOCK = 640
"""The most weights of a row that make up for each other."""
_STRIDE = 32
_PATCHES_PER_WEIGHT, _FEWEST_PATCHES = 8, 2048
_DAMPING = 1e-3


def round_weights(calibration: Calibration, samples: Sequence[Sample]) -> Changes:
    network, random = calibration.network, np.random.default_rng(0)
    changes = Changes()

    def run(node: Node, operands: Sequence[Stack]) -> list[list[Value]]:
        if (layer := network.layers.get(node)) and node.op != "ConvTranspose":
            matrix = layer.matrix
            grid = weight_grid(matrix, network.arithmetic)
            if not np.allclose(grid.round(matrix), matrix, rtol=1e-4, atol=0):
                patches = _patches(layer, [own[0] for own in operands], random)
                changes.constants[node, 1] = layer.as_weights(_rounded(matrix, grid, patches))
        return [run_node(node, own) for own in operands]

    run_stacked(network, samples, run, calibration.progress, "rounding weights")
    return changes


def _patches(layer: Layer, inputs: Stack, random: np.random.Generator) -> Array:
    """Some of what the layer's rows multiply: by group, patch and weight."""
    node, width = layer.node, layer.matrix[0, 0].size
    wanted = max(_PATCHES_PER_WEIGHT * min(width, _BLOCK), _FEWEST_PATCHES) // len(inputs) + 1
    patches = []
    for x in inputs:
        windows = _windows(node, x) if node.op == "Conv" else x
        places = windows.shape[: x.ndim - 1]
        count = int(np.prod(places))
        chosen = np.unravel_index(random.choice(count, min(count, wanted), replace=False), places)
        patches.append(windows[chosen].reshape(-1, layer.groups, width))
    return np.concatenate(patches).swapaxes(0, 1)


def _windows(node: Node, x: Array) -> Array:
    """By batch, position, channel and tap."""
    axes, kernel = x.ndim - 2, np.array(node.inputs[1].shape[2:])
    strides, dilations = (node.attr(name, [1] * axes) for name in ("strides", "dilations"))
    pads = np.reshape(node.attr("pads", [0] * 2 * axes), (2, axes)).T
    spans = (kernel - 1) * dilations + 1
    pads[:, 1] = np.maximum(pads[:, 1], spans - x.shape[2:] - pads[:, 0])
    padded = np.pad(x, [(0, 0), (0, 0), *pads]) if pads.any() else x
    windows = sliding_window_view(padded, spans.tolist(), tuple(range(2, x.ndim)))
    steps = tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))
    return np.moveaxis(windows[steps], 1, axes + 1)


def _rounded(matrix: Array, grid: Grid, patches: Array) -> Array:
    groups, rows = matrix.shape[:2]
    levels = (matrix / grid.step).reshape(groups, rows, -1)
    lowest, highest = (np.broadcast_to(bound, (groups, rows, 1, 1))[..., 0, 0] for bound in (grid.lowest, grid.highest))
    # The extremes stay, as the vendor takes its grid from them.
    axes = (2, 3) if grid.step.size > 1 else None
    is_extreme = (matrix == matrix.min(axes, keepdims=True)) | (matrix == matrix.max(axes, keepdims=True))
    nearest = np.clip(np.rint(levels), lowest[..., None], highest[..., None])
    kept = np.where((is_extreme | (matrix == 0)).reshape(levels.shape), nearest, np.nan)
    for block in np.array_split(np.arange(levels.shape[2]), -(-levels.shape[2] // _BLOCK)):
        inputs = patches[..., block[0] : block[-1] + 1]
        products = (inputs.mT @ inputs).astype(np.float64)
        energy = np.diagonal(products, 0, 1, 2).copy()
        # With few patches for each weight, their correlations are mostly chance.
        damping = (_DAMPING + len(block) / inputs.shape[1] / 10) * energy + 1e-6 * energy.mean(1, keepdims=True) + 1e-30
        products += damping[..., None] * np.eye(len(block))
        order = np.argsort(-energy.sum(0))
        factor = np.linalg.cholesky(np.linalg.inv(products[:, order][:, :, order]), upper=True)
        feedback = (factor / np.diagonal(factor, 0, 1, 2)[..., None]).astype(np.float32)
        columns = block[order]
        levels[..., columns] = _in_turn(
            levels[..., columns].mT.copy(), kept[..., columns].mT, feedback, lowest, highest
        ).mT
    return np.asarray(levels.reshape(matrix.shape) * grid.step)


def _in_turn(levels: Array, kept: Array, feedback: Array, lowest: Array, highest: Array) -> Array:
    """`levels` are by group, column and row. A stride of columns passes its errors to the rest in one product."""
    errors = np.zeros_like(levels)
    for start in range(0, levels.shape[1], _STRIDE):
        stop = min(start + _STRIDE, levels.shape[1])
        levels[:, start:stop] -= feedback[:, :start, start:stop].mT @ errors[:, :start]
        for column in range(start, stop):
            wanted = levels[:, column] - np.vecmat(feedback[:, start:column, column], errors[:, start:column])
            chosen = np.where(np.isnan(kept[:, column]), np.clip(np.rint(wanted), lowest, highest), kept[:, column])
            errors[:, column], levels[:, column] = wanted - chosen, chosen
    return levels
