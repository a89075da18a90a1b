"""Folds scales, biases and BatchNormalization into the convolution or product before or after them."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule
from graphfix.families import UNARY_OPS

from ..helpers.affine_runs import (
    AFFINE_OPS,
    LARGEST_BIAS,
    LARGEST_MEAN,
    finished_run,
    peak,
    product_is_in_range,
    run_ending_at,
    with_rank,
)
from ..helpers.layers import has_constant_weights
from ..helpers.parameters import slice_ranges
from ..helpers.small_values import MAGNIFIED, small_values_matter

_OUT_OF_RANGE = "the scaled weights would overflow or underflow"
_BRIGHTEST_PIXEL = 255


@rule(*AFFINE_OPS, always=True)
def fold_into_weights_before(node: Node, op: Builder) -> Outcome:
    """(W·x + b) * s + t is (W * s)·x + (b * s + t).

    A run of scales and shifts is taken at its last node, so that the weights are rewritten once.
    """
    run = finished_run(node)
    layer = run and run.x.made_by("Conv", "ConvTranspose", "Gemm", "MatMul")
    if not run or not layer or run.x.uses > 1 or not has_constant_weights(layer) or layer.attr("beta", 1) != 1:
        return None
    vectors = run.along(1 if "Conv" in layer.op else run.x.rank - 1)
    if vectors is None:
        return None
    (scale, shift), weights, bias = vectors, layer.inputs[1], layer.input(2)
    if bias is not None:
        moved = bias.values * scale.astype(np.float64)
        if peak(moved) > LARGEST_BIAS:
            return "the bias is so large that the layer's sum may have to cancel it exactly"
        # A BatchNormalization's shift is tiny only by chance, and is no epsilon.
        swallowed = (shift != 0) & (np.abs(shift) * LARGEST_BIAS < np.abs(moved))
        if swallowed.any() and node.op != "BatchNormalization" and small_values_matter(node.y):
            return MAGNIFIED
        shift = bias.values * scale + shift
    if (scale == 1).all():  # MatMul has no bias, so a shift alone leaves nothing to fold
        return None if layer.op == "MatMul" else op.like(layer, [layer.x, weights, shift])
    values = weights.values
    if not product_is_in_range(values, scale):
        return _OUT_OF_RANGE
    scaled = values * _against_weights(scale, layer)
    if layer.op == "MatMul":
        return op.Add(op.MatMul(layer.x, scaled), shift)
    return op.like(layer, [layer.x, scaled, shift])


@rule("Conv", always=True)
def fold_into_weights_after(node: Node, op: Builder) -> Outcome:
    """W·(x * s + t) + b is (W * s)·x + (W·t + b)."""
    last = node.x.made_by(*AFFINE_OPS)
    if last is None or node.x.uses > 1 or not has_constant_weights(node):
        return None
    run = run_ending_at(last)
    vectors = run and run.along(1)
    if not run or not vectors:
        return None
    padded = any(node.attr("pads", [])) or node.attr("auto_pad").startswith("SAME")
    if padded and run.shift.any():
        return "the padding would be shifted too"
    weights, bias, groups = node.inputs[1].values, node.input(2), node.attr("group")
    if not product_is_in_range(weights, run.scale):
        return _OUT_OF_RANGE
    scale, shift = (
        with_rank(np.repeat(v.reshape(groups, -1), len(weights) // groups, 0), weights.ndim) for v in vectors
    )
    terms = (weights * shift).reshape(len(weights), -1)
    largest_mean = _BRIGHTEST_PIXEL if _is_colour_image(run.x) else LARGEST_MEAN
    if peak(shift) > largest_mean or peak(np.linalg.norm(terms.astype(np.float64), axis=1)) > LARGEST_BIAS:
        return "the mean is so large that its rounding would drown the data"
    if shift.any() and small_values_matter(node.y):
        return MAGNIFIED
    moved = terms.sum(1)
    return op.like(node, [run.x, weights * scale, moved if bias is None else moved + bias.values])


@rule(*UNARY_OPS, "Mul", "Div", always=True)
def compute_before_reshaping(node: Node, op: Builder) -> Outcome:
    """f(reshape(x)) is reshape(f(x)), for an elementwise f.

    Next to its convolution, a scale folds into it and an activation fuses with it.
    """
    reshape = node.x.made_by("Reshape")
    if reshape is None or max(node.x.uses, reshape.x.uses) > 1:
        return None
    if reshape.x.rank != 4 or not reshape.x.made_by("Conv", "Slice"):
        return None
    if not all(x.constant and x.size == 1 for x in node.inputs[1:] if x.name):
        return None
    scalars = [op.reshape(x, []) if x.name else x for x in node.inputs[1:]]
    return op.reshape(op.like(node, [reshape.x, *scalars])[0], node.y.shape)


@rule("Slice", always=True)
def convolve_only_these_filters(node: Node, op: Builder) -> Outcome:
    """conv(x, W)[:, i:j] is conv(x, W[i:j])."""
    conv = node.x.made_by("Conv")
    if conv is None or conv.attr("group") > 1 or not has_constant_weights(conv) or node.x.is_output:
        return None
    slices = node.x.consumers
    if not all(cut.op == "Slice" and cut.readable and cut.static and cut.y.size for cut in slices):
        return None
    if any(list(slice_ranges(cut)) != [1] for cut in slices):
        return None
    used = [channel for cut in slices for channel in slice_ranges(cut)[1]]
    if len(set(used)) < len(used):
        return "some filters would be computed twice"
    scaled = any(finished_run(reader) for cut in slices if cut.y.uses == 1 for reader in cut.y.consumers)
    if len(used) == node.x.shape[1] and not scaled:
        return "all filters are used, and no part has a scale of its own to fold"
    own = {0: slice_ranges(node)[1]}
    return op.like(conv, [conv.x, *(op.slice(constant, own) for constant in conv.inputs[1:] if constant.name)])


def _against_weights(scale: np.ndarray, layer: Node) -> np.ndarray:
    """One factor for each output channel, shaped to broadcast against the layer's weights."""
    weights = layer.inputs[1]
    if layer.op == "ConvTranspose":
        groups = layer.attr("group")
        factors = np.repeat(scale.reshape(groups, -1), weights.shape[0] // groups, 0)
    elif layer.op == "Conv" or layer.attr("transB"):
        factors = scale[:, None]
    else:
        factors = scale[None]
    return with_rank(factors, weights.rank)


def _is_colour_image(x: Tensor) -> bool:
    """Pixels vary about as much as their mean, so that mean is not large, whatever its unit."""
    return x.rank == 4 and x.shape[1] == 3
