"""Folds scales, biases and BatchNormalization into the convolution or product before or after them."""

import numpy as np

from graphfix import Builder, Node, Outcome, rule
from graphfix.families import UNARY_OPS

from ..helpers.affine_runs import AFFINE_OPS, finished_run, run_ending_at, with_rank
from ..helpers.parameters import slice_ranges

# Larger ones stay as they lie in the file: to rewrite and verify them would multiply a run's time and memory.
LARGEST_MATRIX = 1 << 19


@rule(*AFFINE_OPS, always=True)
def fold_into_weights_before(node: Node, op: Builder) -> Outcome:
    """A run of scales and shifts is taken at its last node, so that the weights are rewritten once."""
    run = finished_run(node)
    layer = run and run.x.made_by("Conv", "ConvTranspose", "Gemm", "MatMul")
    if not run or not layer or run.x.uses > 1 or not has_constant_weights(layer):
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
    scaled = weights if (scale == 1).all() else weights.values * with_rank(factors, weights.rank)
    return op.like(layer, [layer.x, scaled, shift if bias is None else bias.values * scale + shift])


@rule("Conv", always=True)
def fold_into_weights_after(node: Node, op: Builder) -> Outcome:
    """A shift folds only without padding, since the padding would be shifted too."""
    last = node.x.made_by(*AFFINE_OPS)
    run = last and node.x.uses == 1 and run_ending_at(last)
    vectors = run and run.along(1)
    if not run or not vectors or not has_constant_weights(node):
        return None
    weights, bias, groups = node.inputs[1].values, node.input(2), node.attr("group")
    padded = any(node.attr("pads", [])) or node.attr("auto_pad").startswith("SAME")
    if padded and vectors[1].any():
        return None
    scale, shift = (
        with_rank(np.repeat(v.reshape(groups, -1), len(weights) // groups, 0), weights.ndim) for v in vectors
    )
    carried = (weights * shift).reshape(len(weights), -1).sum(1)
    return op.like(node, [run.x, weights * scale, carried if bias is None else carried + bias.values])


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
    if conv is None or conv.attr("group") > 1 or not has_constant_weights(conv) or node.x.is_output:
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


def has_constant_weights(layer: Node) -> bool:
    constant = all(x.constant for x in layer.inputs[1:] if x.name)
    matrix = layer.inputs[1].rank == 2 and layer.inputs[1].size <= LARGEST_MATRIX
    return constant and not layer.x.constant and (matrix or "Conv" in layer.op)
