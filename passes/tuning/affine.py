"""Folds scales, biases and BatchNormalization into the convolution or product before or after them."""

from typing import NamedTuple

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule
from graphfix.families import UNARY_OPS

from ..reading import aligned, slice_ranges

AFFINE_OPS = ("Add", "BatchNormalization", "Div", "Mul", "Neg", "Sub")
# Larger ones stay as they lie in the file: to rewrite and verify them would multiply a run's time and memory.
LARGEST_MATRIX = 1 << 19


class Affine(NamedTuple):
    """x * scale + shift, with constants that broadcast against x."""

    x: Tensor
    scale: np.ndarray
    shift: np.ndarray

    def along(self, axis: int) -> "tuple[np.ndarray, np.ndarray] | None":
        """The scale and shift as vectors, if they vary along this axis alone."""
        size = self.x.shape[axis]
        if any(values.size != values.shape[axis] for values in (self.scale, self.shift)):
            return None
        return np.broadcast_to(self.scale.ravel(), size), np.broadcast_to(self.shift.ravel(), size)


@rule(*AFFINE_OPS, always=True)
def fold_into_weights_before(node: Node, op: Builder) -> Outcome:
    """A run of scales and shifts is taken at its last node, so that the weights are rewritten once."""
    run = finished_run(node)
    layer = run and run.x.made_by("Conv", "ConvTranspose", "Gemm", "MatMul")
    if not run or not layer or run.x.uses > 1 or not _has_constant_weights(layer):
        return None
    vectors = run.along(1 if "Conv" in layer.op else run.x.rank - 1)
    if vectors is None:
        return None
    (scale, shift), weights, bias = vectors, layer.inputs[1], layer.input(2)
    if layer.op == "MatMul":  # it has no bias, so a shift alone leaves nothing to fold
        return None if (scale == 1).all() else op.Add(op.MatMul(layer.x, weights.values * scale), shift)
    if layer.op == "ConvTranspose":
        factors = np.repeat(scale.reshape(layer.attr("group"), -1), weights.shape[0] // layer.attr("group"), 0)
    elif layer.op == "Conv" or layer.attr("transB"):
        factors = scale[:, None]
    else:
        factors = scale[None]
    if layer.attr("beta", 1) != 1:
        return None
    scaled = weights if (scale == 1).all() else weights.values * _padded(factors, weights.rank)
    return op.like(layer, [layer.x, scaled, shift if bias is None else bias.values * scale + shift])


@rule("Conv", always=True)
def fold_into_weights_after(node: Node, op: Builder) -> Outcome:
    """A shift folds only without padding, since the padding would be shifted too."""
    last = node.x.made_by(*AFFINE_OPS)
    run = last and node.x.uses == 1 and _run_ending_at(last)
    vectors = run and run.along(1)
    if not run or not vectors or not _has_constant_weights(node):
        return None
    weights, bias, groups = node.inputs[1].values, node.input(2), node.attr("group")
    padded = any(node.attr("pads", [])) or node.attr("auto_pad").startswith("SAME")
    if padded and vectors[1].any():
        return None
    scale, shift = (_padded(np.repeat(v.reshape(groups, -1), len(weights) // groups, 0), weights.ndim) for v in vectors)
    carried = (weights * shift).reshape(len(weights), -1).sum(1)
    return op.like(node, [run.x, weights * scale, carried if bias is None else carried + bias.values])


@rule(*AFFINE_OPS, always=True)
def merge_scales(node: Node, op: Builder) -> Outcome:
    """Three or more in a row, or two of a kind, as one product and one sum."""
    run, step = finished_run(node), _step(node)
    if not run or not step or run.x is step.x:
        return None
    earlier = step.x.producer
    minimal = earlier is not None and run.x in earlier.inputs and (run.scale != 1).any() and run.shift.any()
    if minimal or max(run.scale.size, run.shift.size) > max(run.x.shape):
        return None
    scaled = run.x if (run.scale == 1).all() else op.Mul(run.x, run.scale)
    return op.Add(scaled, run.shift) if run.shift.any() else scaled


@rule(*UNARY_OPS, "Mul", "Div", always=True)
def compute_before_reshaping(node: Node, op: Builder) -> Outcome:
    """Next to its convolution, a scale folds into it and an activation fuses with it."""
    reshape = node.x.made_by("Reshape")
    if (
        reshape is None
        or max(node.x.uses, reshape.x.uses) > 1
        or not reshape.x.made_by("Conv", "Slice")
        or reshape.x.rank != 4
    ):
        return None
    if not all(x.constant and x.size == 1 for x in node.inputs[1:] if x.name):
        return None
    scalars = [op.reshape(x, []) if x.name else x for x in node.inputs[1:]]
    return op.reshape(op.like(node, [reshape.x, *scalars])[0], node.y.shape)


@rule("Slice", always=True)
def convolve_only_these_filters(node: Node, op: Builder) -> Outcome:
    """One convolution for each Slice of its channels, if some go unused or a part has a scale of its own to fold."""
    conv = node.x.made_by("Conv")
    if conv is None or conv.attr("group") > 1 or not _has_constant_weights(conv) or node.x.is_output:
        return None
    cuts = [slice_ranges(n) if n.op == "Slice" and n.readable and n.static else {} for n in node.x.consumers]
    if any(list(cut) != [1] for cut in cuts):
        return None
    used = [channel for cut in cuts for channel in cut[1]]
    scaled = any(finished_run(reader) for cut in node.x.consumers for reader in cut.y.consumers if cut.y.uses == 1)
    if len(set(used)) < len(used) or (len(used) == node.x.shape[1] and not scaled):
        return None
    own = {0: slice_ranges(node)[1]}
    return op.like(conv, [conv.x, *(op.slice(constant, own) for constant in conv.inputs[1:] if constant.name)])


def _has_constant_weights(layer: Node) -> bool:
    constant = all(x.constant for x in layer.inputs[1:] if x.name)
    matrix = layer.inputs[1].rank == 2 and layer.inputs[1].size <= LARGEST_MATRIX
    return constant and not layer.x.constant and (matrix or "Conv" in layer.op)


def _padded(values: np.ndarray, rank: int) -> np.ndarray:
    return values.reshape(values.shape + (1,) * (rank - values.ndim))


def finished_run(node: Node) -> Affine | None:
    """The run that ends at this node, unless the next node carries it on."""
    carried_on = node.y.uses == 1 and any(_step(reader) for reader in node.y.consumers)
    return None if carried_on else _run_ending_at(node)


def _run_ending_at(node: Node) -> Affine | None:
    run = _step(node)
    while run and run.x.uses == 1 and run.x.producer and (earlier := _step(run.x.producer)):
        run = Affine(earlier.x, earlier.scale * run.scale, earlier.shift * run.scale + run.shift)
    return run


def _step(node: Node) -> Affine | None:
    """One node, if it scales or shifts a float tensor by finite constants that vary along at most one axis."""
    if node.op not in AFFINE_OPS or not node.readable or not node.static or node.y.dtype != np.float32:
        return None
    computed = [x for x in node.inputs if not x.constant]
    if (
        len(computed) != 1
        or computed[0].shape != node.y.shape
        or not node.y.rank
        or _ends_a_fused_form(node, computed[0])
    ):
        return None
    x = computed[0]
    one = np.ones([1] * x.rank, np.float32)
    if node.op == "Neg":
        if x.made_by("Neg") or any(reader.op == "Neg" for reader in node.y.consumers):
            return None  # a pair is there to keep two nodes apart
        return Affine(x, -one, 0 * one)
    if node.op == "BatchNormalization":
        if x is not node.x or node.attr("training_mode") or x.rank < 2:
            return None
        gain, bias, mean, variance = (_padded(v.values[None], x.rank) for v in node.inputs[1:])
        scale = gain / np.sqrt(variance + np.float32(node.attr("epsilon")))
        return Affine(x, scale, bias - mean * scale)
    constant, first = node.inputs[x is node.x], x is node.x
    if constant.size != max(constant.shape, default=1):
        return None
    values = constant.values.reshape(aligned(constant, x.rank))
    if not np.isfinite(values).all() or (node.op == "Div" and not (first and values.all())):
        return None
    match node.op:
        case "Add":
            return Affine(x, one, values)
        case "Sub":
            return Affine(x, one, -values) if first else Affine(x, -one, values)
    return Affine(x, values if node.op == "Mul" else 1 / values, 0 * one)


def _ends_a_fused_form(node: Node, x: Tensor) -> bool:
    """Compilers recognise HardSwish, Gelu and LayerNormalization only with their last factors in place."""
    before = x.made_by("Mul", "Div")
    if before is None:
        return False
    if node.op == "Add":
        return any(operand.made_by("Div") and _ends_a_fused_form(before, operand) for operand in before.inputs)
    if before.op == "Div":
        return before.inputs[1].made_by("Sqrt") is not None
    gated = not any(operand.constant for operand in before.inputs)
    return gated and any(
        operand.is_all(number) for operand in node.inputs for number in (0.5, 6, float(np.float32(1 / 6)))
    )
