"""Rounds a layer's weights to the vendor's grid, so that its output comes closest to the float model's.

The weights first make up for the errors in their inputs, by least squares. They are then rounded in turn, and those
still to come make up for each one's error. That part is the method of GPTQ (Frantar and others, 2022).
"""

import math

import numpy as np

from graphfix.files.weights import Array
from graphfix.quantize.simulation import weight_grid
from graphfix.targets.arithmetic import Arithmetic

BLOCK = 640
"""The most weights of a row that are solved for at once."""
_STRIDE = 32
_DAMPING = 1e-3


def rounded(matrix: Array, arithmetic: Arithmetic, patches: Array, targets: Array) -> Array:
    """`patches` are by group, position and weight, and `targets` by group, position and output channel."""
    groups, rows = matrix.shape[:2]
    grid = weight_grid(matrix, arithmetic)
    step, lowest, highest = (
        np.broadcast_to(part, (groups, rows, 1, 1))[:, None, :, 0, 0] for part in (grid.step, grid.lowest, grid.highest)
    )
    lowest = np.maximum(lowest, -highest) if arithmetic.symmetric_weights else lowest
    levels = matrix.reshape(groups, rows, -1).mT / step
    # The extremes stay, as the vendor takes its grid from them. So do zeros, which a kernel may be padded with.
    axes = (2, 3) if arithmetic.per_channel_weights else None
    stays = (matrix == matrix.min(axes, keepdims=True)) | (matrix == matrix.max(axes, keepdims=True)) | (matrix == 0)
    kept = np.where(stays.reshape(groups, rows, -1).mT, np.clip(np.rint(levels), lowest, highest), np.nan)
    missing = targets / step - patches @ levels
    width, energy = levels.shape[1], np.einsum("gpw,gpw->w", patches, patches)
    for block in np.array_split(np.arange(width), math.ceil(width / BLOCK)):
        columns = block[np.argsort(-energy[block])]
        inputs, start = patches.take(columns, 2), levels[:, columns]
        products = (inputs.mT @ inputs).astype(np.float64)
        if not np.isfinite(products).all():  # the inputs overflow, and tell nothing
            continue
        fitted = start + _inverse(products, width / inputs.shape[1]).astype(np.float32) @ (inputs.mT @ missing)
        factor = np.linalg.cholesky(_inverse(products, len(block) / inputs.shape[1] / 10), upper=True)
        feedback = (factor / np.diagonal(factor, 0, 1, 2)[..., None]).astype(np.float32)
        levels[:, columns] = _in_turn(fitted, kept[:, columns], feedback, lowest[:, 0], highest[:, 0])
        missing -= inputs @ (levels[:, columns] - start)
    return np.asarray((levels * step).mT.reshape(matrix.shape))


def _inverse(products: Array, doubt: float) -> Array:
    """With few positions for each weight, their correlations are mostly chance, and `doubt` damps them."""
    energy = np.diagonal(products, 0, 1, 2)
    sizes = np.sqrt(energy + _DAMPING**2 * energy.mean(1, keepdims=True) + 1e-12)
    outer = sizes[:, :, None] * sizes[:, None]
    correlations = products / outer
    np.einsum("gii->gi", correlations)[:] = 1 + _DAMPING + doubt
    return np.asarray(np.linalg.inv(correlations) / outer)


def _in_turn(levels: Array, kept: Array, feedback: Array, lowest: Array, highest: Array) -> Array:
    """`levels` are by group, column and row. A stride of columns takes all earlier errors in one product."""
    errors = np.zeros_like(levels)
    for start in range(0, levels.shape[1], _STRIDE):
        stop = min(start + _STRIDE, levels.shape[1])
        levels[:, start:stop] -= feedback[:, :start, start:stop].mT @ errors[:, :start]
        for column in range(start, stop):
            wanted = levels[:, column] - np.vecmat(feedback[:, start:column, column], errors[:, start:column])
            chosen = np.where(np.isnan(kept[:, column]), np.clip(np.rint(wanted), lowest, highest), kept[:, column])
            errors[:, column], levels[:, column] = wanted - chosen, chosen
    return levels
