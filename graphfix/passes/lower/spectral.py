"""Writes Fourier transforms as products with their basis."""

import math

import numpy as np

from graphfix import Builder, Node, Outcome, limits, rule

from ..helpers.movement import inverse, to_position


@rule("DFT")
def dft_as_matmul(node: Node, op: Builder) -> Outcome:
    x = node.x
    axis, backward = node.ints(2, [-2])[0] % x.rank, node.attr("inverse")
    from_half = backward and node.attr("onesided")
    size, count = x.shape[axis], node.y.shape[axis]
    length = node.ints(1, [count if from_half else size])[0]
    if 4 * size * count > limits.EVALUATED_ELEMENTS:
        return f"the basis for {length} points would be too large"
    basis = _basis(size, count, length, sign=1 if backward else -1) / (length if backward else 1)
    basis[length // 2 + 1 if from_half else length :] = 0
    if from_half:  # each of these frequencies also stands for its mirror image
        basis[1 : (length + 1) // 2] *= 2
    perm = to_position(x.rank, axis, x.rank - 2)
    rows = op.transpose(x, perm)
    matrix = basis[:, : x.shape[-1], :, : node.y.shape[-1]].reshape(size * x.shape[-1], -1)
    result = op.MatMul(op.reshape(rows, [1, math.prod(rows.shape[:-2]), len(matrix)]), matrix)
    return op.transpose(op.reshape(result, [*rows.shape[:-2], count, node.y.shape[-1]]), inverse(perm))


@rule("STFT")
def stft_as_conv(node: Node, op: Builder) -> Outcome:
    """One filter for each frequency's real part, and one for its imaginary part."""
    signal, window, bins = node.x, node.input(2), node.y.shape[2]
    length = node.ints(3)[0] if window is None else window.size
    batch, samples, parts = (*signal.shape, 1)[:3]
    filters = _basis(length, bins, length, sign=-1)[:, :parts].transpose(2, 3, 1, 0).reshape(2 * bins, parts, length)
    kernel = op.constant(filters, signal.dtype)
    channels = op.transpose(op.reshape(signal, [batch, samples, parts]), [0, 2, 1])
    frames = op.Conv(channels, kernel if window is None else op.Mul(kernel, window), strides=node.ints(1))
    return op.reshape(op.transpose(frames, [0, 2, 1]), node.y.shape)


def _basis(inputs: int, outputs: int, length: int, sign: int) -> np.ndarray:
    """Indexed by input, its real or imaginary part, output, and its part."""
    angles = sign * 2 * np.pi * (np.outer(np.arange(inputs), np.arange(outputs)) % length) / length
    cos, sin = np.cos(angles), np.sin(angles)
    return np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 3, 1)
