"""Folds the mean, the scale and the channel order of raw uint8 frames into the first convolution."""

from typing import NamedTuple

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.affine_runs import AFFINE_OPS, affine_step
from ..helpers.layers import has_constant_weights
from ..helpers.parameters import permutation, slice_ranges
from ..helpers.small_values import MAGNIFIED, small_values_matter

_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 1, 2, 3)
_MOST_CHANNELS = 4


class _Pixels(NamedTuple):
    """A tensor of `matrix · pixel + shift` for each pixel of the frames. The matrix only scales and reorders."""

    reader: Node
    """It turns the frames, N×H×W×C, into floats."""
    perm: tuple[int, ...]
    matrix: np.ndarray
    shift: np.ndarray

    @property
    def are_only_shifted(self) -> bool:
        return np.array_equal(self.matrix, np.eye(len(self.matrix)))

    @property
    def are_raw(self) -> bool:
        return self.are_only_shifted and not self.shift.any()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.reader.y.shape[axis] for axis in self.perm)

    def then(self, matrix: np.ndarray, shift: np.ndarray | float = 0) -> "_Pixels":
        return self._replace(matrix=matrix @ self.matrix, shift=matrix @ self.shift + shift)

    def planes(self, op: Builder) -> Tensor:
        """Starts from the bytes, so that the check knows that no pixel is Inf or NaN."""
        return op.transpose(op.like(self.reader, self.reader.inputs)[0], _CHANNELS_FIRST)

    def by_conv(self, op: Builder) -> Tensor:
        return op.Conv(self.planes(op), self.matrix[..., None, None], self.shift, kernel_shape=[1, 1])


@rule("Conv", always=True)
def fold_normalization_into_conv(node: Node, op: Builder) -> Outcome:
    """W·(M·pixel + t) + b is (W·M)·pixel + (W·t + b).

    Padding stands for a pixel of the mean's colour, not a black one. There the shift stays: (W·M)·(pixel + t / M) + b.
    """
    pixels = _planes(node.x)
    if pixels is None or node.x.uses > 1 or not _can_absorb(node, pixels):
        return None
    weights, bias, groups = node.inputs[1].values, node.input(2), node.attr("group")
    if groups == 1:
        folded = np.einsum("ochw,cp->ophw", weights, pixels.matrix)
        moved = weights.sum((2, 3), np.float64) @ pixels.shift
    else:
        scale, shift = (vector.repeat(len(weights) // groups) for vector in (np.diag(pixels.matrix), pixels.shift))
        folded = weights * scale[:, None, None, None]
        moved = weights.sum((1, 2, 3), np.float64) * shift
    is_padded = any(node.attr("pads", [])) or node.attr("auto_pad").startswith("SAME")
    if is_padded and pixels.shift.any():
        if pixels.are_only_shifted and node.x.made_by("Conv"):
            return "the padding would be shifted too"
        centred = pixels._replace(matrix=np.eye(len(pixels.matrix)), shift=np.linalg.solve(pixels.matrix, pixels.shift))
        return op.like(node, [centred.by_conv(op), folded, bias])
    if pixels.shift.any() and small_values_matter(node.y):
        return MAGNIFIED
    return op.like(node, [pixels.planes(op), folded, moved if bias is None else moved + bias.values])


@rule(*AFFINE_OPS, "Gather", "Reshape", "Slice", "Transpose", always=True)
def normalize_frames_by_conv(node: Node, op: Builder) -> Outcome:
    """(pixel[order] - mean) / std is a 1×1 convolution, where none follows that could absorb it.

    That runs on the convolution cores, at a fraction of the cost of any one of these steps.
    """
    pixels = _planes(node.y)
    if pixels is None:
        return None
    if node.y.uses == 1 and any(_can_absorb(reader, pixels) or _pixels(reader.y) for reader in node.readers):
        return None  # a later node takes this step with it
    if pixels.shift.any() and small_values_matter(node.y):
        return MAGNIFIED
    return pixels.by_conv(op)


@rule("Cast")
def read_bytes_by_dequantizing(node: Node, op: Builder) -> Outcome:
    """float(n) is dequantize(n) with a scale of 1, for an input of uint8."""
    if not node.x.is_input or node.x.dtype != np.uint8 or node.y.dtype != np.float32 or not op.target.takes(np.uint8):
        return None
    return op.emit("DequantizeLinear", [node.x, op.constant(np.float32(1)), op.constant(np.uint8(0))], {})[0]


def _can_absorb(conv: Node, pixels: _Pixels) -> bool:
    """A depthwise filter cannot reach another channel."""
    if conv.op != "Conv" or not has_constant_weights(conv):
        return False
    return conv.attr("group") == 1 or (conv.inputs[1].shape[1] == 1 and bool(np.diag(pixels.matrix).all()))


def _planes(x: Tensor) -> _Pixels | None:
    """If x holds normalized pixels as a convolution takes them."""
    pixels = _pixels(x)
    return pixels if pixels and pixels.perm == _CHANNELS_FIRST and x.rank == 4 and not pixels.are_raw else None


def _pixels(x: Tensor) -> _Pixels | None:
    """Follows x back to an input of raw frames. On the way, a single image may lose its batch axis."""
    steps = []
    while (node := x.producer) and not _reads_frames(node):
        if not x.static or x.rank not in (3, 4) or min(x.shape[-3:]) > _MOST_CHANNELS or node.kept or not node.readable:
            return None
        computed = [operand for operand in node.inputs if operand.name and not operand.constant]
        if len(computed) != 1 or not computed[0].static or computed[0].size != x.size:
            return None
        steps.append(node)
        x = computed[0]
    if node is None:
        return None
    channels = x.shape[-1]
    pixels: _Pixels | None = _Pixels(node, _CHANNELS_LAST, np.eye(channels), np.zeros(channels))
    for step in reversed(steps):
        pixels = pixels and _after(step, pixels)
    return pixels


def _reads_frames(node: Node) -> bool:
    """Whether the node turns an input of raw frames into floats of the same values."""
    if node.op not in ("Cast", "DequantizeLinear") or node.y.dtype != np.float32:
        return False
    if not all(x.is_all(neutral) for x, neutral in zip(node.inputs[1:], (1, 0), strict=False) if x.name):
        return False
    x = node.x
    return x.is_input and x.dtype == np.uint8 and x.rank == 4 and x.static and 0 < x.shape[-1] <= _MOST_CHANNELS


def _after(node: Node, pixels: _Pixels) -> _Pixels | None:
    dropped = len(pixels.perm) - node.y.rank
    channel_axis, identity = pixels.perm.index(3) - dropped, np.eye(len(pixels.matrix))
    if node.op == "Transpose":
        perm = [*range(dropped), *(axis + dropped for axis in permutation(node))]
        return pixels._replace(perm=tuple(pixels.perm[axis] for axis in perm))
    if node.op == "Reshape":
        shape, planar = (1,) * dropped + node.y.shape, pixels._replace(perm=_CHANNELS_FIRST)
        if len(identity) == 1 and pixels.perm == _CHANNELS_LAST and shape == planar.shape:
            return planar  # a grey frame needs no Transpose
        return pixels if shape == pixels.shape else None
    if channel_axis < 0:
        return None
    if node.op == "Slice" and list(ranges := slice_ranges(node)) == [channel_axis]:
        after = pixels.then(identity[ranges[channel_axis]])
    elif node.op == "Gather" and node.axis == channel_axis and node.inputs[1].constant and node.inputs[1].rank == 1:
        after = pixels.then(identity[node.inputs[1].values])
    elif node.op == "Conv" and pixels.perm == _CHANNELS_FIRST and _is_per_pixel(node):
        bias = node.input(2)
        after = pixels.then(node.inputs[1].values[..., 0, 0], 0 if bias is None else bias.values)
    elif (step := affine_step(node)) and (vectors := step.along(channel_axis)):
        after = pixels.then(np.diag(vectors[0]), vectors[1])
    else:
        return None
    is_set = after.matrix != 0
    return after if (is_set.sum(0) == 1).all() and (is_set.sum(1) == 1).all() else None


def _is_per_pixel(conv: Node) -> bool:
    channels = conv.x.shape[1]
    keeps_size = conv.y.shape == conv.x.shape and not any(conv.attr("pads", []))
    return keeps_size and has_constant_weights(conv) and conv.inputs[1].shape == (channels, channels, 1, 1)
