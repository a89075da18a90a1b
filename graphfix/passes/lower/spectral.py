"""Writes Fourier transforms as products with their basis, and long ones as several short ones."""

import math

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor, rule

from ..helpers.movement import along, inverse, to_position, with_length, with_size

# A basis grows with the square of the length.
_LARGEST_BASIS = 1 << 20


@rule("DFT")
def dft_as_matmul(node: Node, op: Builder) -> Outcome:
    """A DFT is the signal times a matrix of cosines and sines."""
    rows, length = _signals(node, op)
    (_, size, parts), count, result_parts = rows.shape, node.y.shape[_axis(node)], node.y.shape[-1]
    if size * parts * count * result_parts > _LARGEST_BASIS:
        return None
    basis = _basis(size, count, length, node.attr("inverse"))[:, :parts, :, :result_parts]
    if node.attr("inverse"):
        basis = basis * along(_multiplicities(node, size, length), 0, 4) / length
    result = op.MatMul(op.reshape(rows, [1, rows.shape[0], size * parts]), basis.reshape(size * parts, -1))
    return _in_place(node, op, result)


@rule("DFT")
def dft_by_factors(node: Node, op: Builder) -> Outcome:
    """A DFT of m * n points is n DFTs of m points, a rotation of each result, and m DFTs of n points."""
    rows, length = _signals(node, op)
    batch, size, parts = rows.shape
    m = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if m == 1:
        return f"the basis for {length} points would be too large, and that number has no factors"
    n, backward = length // m, node.attr("inverse")
    rows = with_length(op, op.Mul(rows, along(_multiplicities(node, size, length), 1, 3)), 1, length)
    first = op.DFT(op.reshape(rows, [batch, m, n, parts]), None, 1, inverse=backward)
    angles = _angles(m, n, length, backward)[None, :, :, None]
    swapped = op.concat([op.slice(first, {3: range(1, 2)}), op.slice(first, {3: range(1)})], 3)
    rotated = op.Add(op.Mul(first, np.cos(angles)), op.Mul(swapped, np.sin(angles) * [-1, 1]))
    second = op.DFT(rotated, None, 2, inverse=backward)
    whole = op.reshape(op.transpose(second, [0, 2, 1, 3]), [batch, length, 2])
    return _in_place(node, op, op.slice(whole, {1: range(node.y.shape[_axis(node)]), 2: range(node.y.shape[-1])}))


@rule("STFT")
def stft_as_conv(node: Node, op: Builder) -> Outcome:
    """An STFT is a strided convolution, with one filter for each frequency's real part and one for its imaginary."""
    signal, window, bins, length = node.x, node.input(2), node.y.shape[2], _frame_length(node)
    batch, samples, parts = (*signal.shape, 1)[:3]
    if 2 * bins * parts * length > _LARGEST_BASIS:
        return None
    basis = _basis(length, bins, length, backward=False)[:, :parts]
    kernel = op.constant(basis.transpose(2, 3, 1, 0).reshape(2 * bins, parts, length), signal.dtype)
    channels = op.transpose(op.reshape(signal, [batch, samples, parts]), [0, 2, 1])
    frames = op.Conv(channels, kernel if window is None else op.Mul(kernel, window), strides=node.ints(1))
    return op.reshape(op.transpose(frames, [0, 2, 1]), node.y.shape)


@rule("STFT")
def stft_by_frames(node: Node, op: Builder) -> Outcome:
    """An STFT is the DFT of each frame times the window."""
    signal, window, count, length = node.x, node.input(2), node.y.shape[1], _frame_length(node)
    batch, samples, parts = (*signal.shape, 1)[:3]
    (hop,) = node.ints(1)
    hops = math.ceil(length / hop)
    signal = with_length(op, op.reshape(signal, [batch, samples, parts]), 1, (count + hops - 1) * hop)
    blocks = op.reshape(signal, [batch, count + hops - 1, hop, parts])
    shifted = [op.slice(blocks, {1: range(start, start + count)}) for start in range(hops)]
    frames = op.slice(op.concat(shifted, 2), {2: range(length)})
    if window is not None:
        frames = op.Mul(frames, op.reshape(window, [1, 1, length, 1]))
    return op.DFT(frames, None, 2, onesided=node.attr("onesided"))


def _frame_length(stft: Node) -> int:
    window = stft.input(2)
    return stft.ints(3)[0] if window is None else window.size


def _axis(dft: Node) -> int:
    return dft.ints(2, [-2])[0] % dft.x.rank


def _reads_half_spectrum(dft: Node) -> bool:
    return bool(dft.attr("inverse") and dft.attr("onesided"))


def _signals(dft: Node, op: Builder) -> tuple[Tensor, int]:
    """The input as [signal, position, part], less the positions that the transform drops, and its length."""
    x, axis = dft.x, _axis(dft)
    if _reads_half_spectrum(dft):
        length = dft.y.shape[axis]
        if x.shape[axis] > length // 2 + 1:
            raise Declined("it has more than half a spectrum, and onnxruntime does not drop the rest")
    else:
        (length,) = dft.ints(1, [x.shape[axis]])
    size = min(x.shape[axis], length)
    batch, parts = math.prod(with_size(x.shape[:-1], axis, 1)), x.shape[-1]
    rows = op.reshape(op.transpose(x, to_position(x.rank, axis, x.rank - 2)), [1, batch, x.shape[axis] * parts])
    return op.reshape(op.slice(rows, {2: range(size * parts)}), [batch, size, parts]), length


def _in_place(dft: Node, op: Builder, rows: Tensor) -> Tensor:
    """The results for `_signals`, in the shape of the node's output."""
    perm = to_position(dft.y.rank, _axis(dft), dft.y.rank - 2)
    return op.transpose(op.reshape(rows, [dft.y.shape[axis] for axis in perm]), inverse(perm))


def _multiplicities(dft: Node, size: int, length: int) -> np.ndarray:
    """How often each input counts. In half a spectrum, most frequencies also stand for their mirror image."""
    counts = np.ones(size)
    if _reads_half_spectrum(dft):
        counts[1 : (length + 1) // 2] = 2
    return counts


def _angles(inputs: int, outputs: int, length: int, backward: bool) -> np.ndarray:
    turns = np.outer(np.arange(inputs), np.arange(outputs)) % length / length
    return np.asarray(2 * np.pi * (turns if backward else -turns))


def _basis(inputs: int, outputs: int, length: int, backward: bool) -> np.ndarray:
    """Indexed by input, its real or imaginary part, output, and its part."""
    angles = _angles(inputs, outputs, length, backward)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 3, 1)
