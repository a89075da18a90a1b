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

    frames: Tensor
    """As floats, N×H×W×C."""
    perm: tuple[int, ...]
    matrix: np.ndarray
    shift: np.ndarray

    @property
    def are_scaled_or_reordered(self) -> bool:
        return not np.array_equal(self.matrix, np.eye(len(self.matrix)))

    def then(self, matrix: np.ndarray, shift: np.ndarray | float = 0) -> "_Pixels":
        return self._replace(matrix=matrix @ self.matrix, shift=matrix @ self.shift + shift)

    def planes(self, op: Builder) -> Tensor:
        return op.transpose(self.frames, _CHANNELS_FIRST)

    def by_conv(self, op: Builder) -> Tensor:
        return op.Conv(self.planes(op), self.matrix[..., None, None], self.shift, kernel_shape=[1, 1])


@rule(*AFFINE_OPS, "Reshape", "Slice", "Transpose", always=True)
def normalize_frames_by_conv(node: Node, op: Builder) -> Outcome:
    """(pixel[order] - mean) / std is a 1×1 convolution.

    That runs on the convolution cores, at a fraction of the cost of any one of these steps.
    """
    pixels = _pixels(node.y)
    if pixels is None or pixels.perm != _CHANNELS_FIRST:
        return None
    if not pixels.are_scaled_or_reordered and not pixels.shift.any():
        return None
    if any(y.name and _pixels(y) for reader in node.readers if reader.op != "Conv" for y in reader.outputs):
        return None  # the steps are taken at the last one
    if pixels.shift.any() and small_values_matter(node.y):
        return MAGNIFIED
    return pixels.by_conv(op)


@rule("Conv", always=True)
def fold_normalization_into_conv(node: Node, op: Builder) -> Outcome:
    """W·(M·pixel + t) + b is (W·M)·pixel + (W·t + b).

    Padding stands for a pixel of the mean's colour, not a black one. There the shift stays: (W·M)·(pixel + t / M) + b.
    """
    pixels = _pixels(node.x) if node.x.made_by("Conv") and node.x.uses == 1 else None
    if pixels is None or not has_constant_weights(node):
        return None
    weights, bias, groups = node.inputs[1].values, node.input(2), node.attr("group")
    if groups == 1:
        folded = np.einsum("ochw,cp->ophw", weights, pixels.matrix)
        moved = weights.sum((2, 3), np.float64) @ pixels.shift
    elif weights.shape[1] == 1 and np.diag(pixels.matrix).all():
        scale, shift = (vector.repeat(len(weights) // groups) for vector in (np.diag(pixels.matrix), pixels.shift))
        folded = weights * scale[:, None, None, None]
        moved = weights.sum((1, 2, 3), np.float64) * shift
    else:
        return "the filters of a group cannot reach the channels of another"
    is_padded = any(node.attr("pads", [])) or node.attr("auto_pad").startswith("SAME")
    if is_padded and pixels.shift.any():
        if not pixels.are_scaled_or_reordered:
            return "the padding would be shifted too"
        centred = pixels._replace(matrix=np.eye(len(pixels.matrix)), shift=np.linalg.solve(pixels.matrix, pixels.shift))
        return op.like(node, [centred.by_conv(op), folded, bias])
    if pixels.shift.any() and small_values_matter(node.y):
        return MAGNIFIED
    return op.like(node, [pixels.planes(op), folded, moved if bias is None else moved + bias.values])


@rule("Cast")
def read_bytes_by_dequantizing(node: Node, op: Builder) -> Outcome:
    """float(n) is dequantize(n) with a scale of 1, for an input of uint8."""
    if not node.x.is_input or node.x.dtype != np.uint8 or node.y.dtype != np.float32 or not op.target.takes(np.uint8):
        return None
    return op.emit("DequantizeLinear", [node.x, op.constant(np.float32(1)), op.constant(np.uint8(0))], {})[0]


def _pixels(x: Tensor) -> _Pixels | None:
    """Follows x back to an input of raw frames."""
    steps = []
    while (node := x.producer) and not _reads_frames(node):
        if x.rank != 4 or not x.static or min(x.shape) > _MOST_CHANNELS or node.kept or not node.readable:
            return None
        computed = [operand for operand in node.inputs if operand.name and not operand.constant]
        if len(computed) != 1 or computed[0].size != x.size:
            return None
        steps.append(node)
        x = computed[0]
    if node is None:
        return None
    channels = x.shape[-1]
    pixels: _Pixels | None = _Pixels(x, _CHANNELS_LAST, np.eye(channels), np.zeros(channels))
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
    channel_axis, identity = pixels.perm.index(3), np.eye(len(pixels.matrix))
    if node.op == "Transpose":
        return pixels._replace(perm=tuple(pixels.perm[axis] for axis in permutation(node)))
    if node.op == "Reshape":  # a grey frame needs no Transpose
        planes = tuple(pixels.frames.shape[axis] for axis in _CHANNELS_FIRST)
        is_grey = len(identity) == 1 and pixels.perm == _CHANNELS_LAST
        return pixels._replace(perm=_CHANNELS_FIRST) if is_grey and node.y.shape == planes else None
    if node.op == "Slice" and list(ranges := slice_ranges(node)) == [channel_axis]:
        after = pixels.then(identity[ranges[channel_axis]])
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
