"""Moves work onto the convolution cores, in the shapes that they do cheaply."""

import math

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.affine_runs import AFFINE_OPS, finished_run
from ..helpers.layers import has_constant_weights
from ..helpers.movement import pad
from ..helpers.nonfinite import may_be_nonfinite
from ..helpers.parameters import permutation, reduced_axes
from ..helpers.windows import Window, unstrided, windows


@rule("Conv", always=True)
def give_row_kernel_height(node: Node, op: Builder) -> Outcome:
    """conv(x, W) is conv(x, W) with a row of zeros under both, for an x of one row.

    Otherwise the compiler stands a single row on end, where the cores idle.
    """
    x, kernel = node.x, node.inputs[1]
    if x.rank != 4 or node.attr("group") > 1 or not kernel.constant:
        return None
    column, row = windows(node)
    if not column.size == column.count == column.kernel == 1 or column.before:
        return None
    if row.kernel == 1 or row.dilation > 1 or row.stride > 2:
        return None
    taller = Window(size=1, kernel=2, stride=1, dilation=1, before=0, after=1, count=1)
    return unstrided(op, node, [x, pad(op, kernel, {2: (0, 1)}), node.input(2)], [taller, row])


@rule("Conv", always=True)
def split_wide_depthwise(node: Node, op: Builder) -> Outcome:
    """depthwise(x) is concat(depthwise(part) for each part of its channels).

    Slicing and joining channels costs nothing.
    """
    x, channels = node.x, node.x.shape[1]
    depthwise = node.attr("group") == channels == node.y.shape[1]
    if not depthwise or x.rank != 4 or x.shape[0] != 1 or node.input(2) is None:
        return None
    side = math.sqrt(math.prod(window.span for window in windows(node)))
    tuning = op.target.tuning
    count = min(int(channels * side / tuning.depthwise_width), channels // tuning.min_depthwise_channels)
    if count < 2:
        return None
    parts = []
    for share in np.array_split(np.arange(channels), count):
        own = range(share[0], share[-1] + 1)
        inputs = [op.slice(x, {1: own}), *(op.slice(constant, {0: own}) for constant in node.inputs[1:])]
        parts += op.like(node, inputs, group=len(own))
    return op.concat(parts, 1)


@rule("Relu", "Clip", always=True)
def activate_before_concat(node: Node, op: Builder) -> Outcome:
    """f(concat(a, b)) is concat(f(a), f(b)).

    There each convolution applies f for nothing.
    """
    concat = node.x.made_by("Concat")
    if concat is None or node.x.uses > 1 or not all(part.made_by("Conv") and part.uses == 1 for part in concat.inputs):
        return None
    return op.concat([op.like(node, [part, *node.inputs[1:]])[0] for part in concat.inputs], concat.axis)


@rule("Conv", always=True)
def gate_by_relu6(node: Node, op: Builder) -> Outcome:
    """conv(x * clip(g, 0, 1), W) is conv(x * clip(6 * g, 0, 6), W / 6).

    A convolution clips to 6 for nothing, but not to 1.
    """
    gating = node.x.made_by("Mul")
    if gating is None or node.x.uses > 1 or not has_constant_weights(node):
        return None
    for gate in gating.inputs:
        clip = gate.made_by("Clip")
        if clip is None or max(gate.uses, clip.x.uses) > 1 or not clip.x.made_by("Conv") or len(clip.inputs) < 3:
            continue
        if clip.inputs[1].is_all(0) and clip.inputs[2].is_all(1):
            if may_be_nonfinite(node.x):
                return "the model may make values near overflow here, which six times are past it"
            sixfold = op.Clip(op.Mul(clip.x, 6), 0, 6)
            gated = op.Mul(*(sixfold if x is gate else x for x in gating.inputs))
            return op.like(node, [gated, node.inputs[1].values / 6, node.input(2)])
    return None


@rule("GlobalAveragePool", "ReduceMean", always=True)
def plane_mean_as_conv(node: Node, op: Builder) -> Outcome:
    """The mean of n positions is a 1×1 convolution over them as channels, with weights of 1 / n.

    Left alone, it becomes a very wide depthwise convolution.
    """
    x = node.x
    if not _is_one_image(x) or (node.op == "ReduceMean" and reduced_axes(node) != [2, 3]):
        return None
    channels, area = x.shape[1], x.shape[2] * x.shape[3]
    tuning = op.target.tuning
    if area > tuning.max_plane_size:
        return "the plane has too many positions to be channels"
    if channels * math.sqrt(area) < 2 * tuning.depthwise_width:
        return "it is cheap as a depthwise convolution"
    turned = op.transpose(op.reshape(x, [1, 1, channels, area]), [0, 3, 1, 2])
    return op.reshape(op.Conv(turned, np.full([1, area, 1, 1], 1 / area), [0], kernel_shape=[1, 1]), node.y.shape)


@rule("ReduceL2", "ReduceSum", always=True)
def channel_sum_as_conv(node: Node, op: Builder) -> Outcome:
    """The sum over channels is a 1×1 convolution with weights of 1.

    This also holds where a Transpose has moved the channels to another axis.
    """
    turned = node.x.made_by("Transpose")
    x, perm = (turned.x, permutation(turned)) if turned else (node.x, list(range(node.x.rank)))
    if (
        not _is_one_image(x)
        or x.size < op.target.tuning.min_tensor_size
        or [perm[axis] for axis in reduced_axes(node)] != [1]
    ):
        return None
    terms = op.Mul(x, x) if node.op == "ReduceL2" else x
    total = op.Conv(terms, np.ones([1, x.shape[1], 1, 1]), [0], kernel_shape=[1, 1])
    return op.reshape(op.transpose(op.Sqrt(total) if node.op == "ReduceL2" else total, perm), node.y.shape)


@rule("Add", always=True)
def add_as_images(node: Node, op: Builder) -> Outcome:
    """a + b is (a[None] + b[None])[0].

    The cores add tensors of rank 4. Others, such as a transformer's residuals, go to the shaders.
    """
    y = node.y
    alike = all(x.shape == y.shape and not x.constant for x in node.inputs)
    if y.rank != 3 or y.dtype.kind != "f" or 2 * y.size < op.target.tuning.min_tensor_size or not alike:
        return None
    return op.reshape(op.Add(*(op.reshape(x, [1, *y.shape]) for x in node.inputs)), y.shape)


@rule(*AFFINE_OPS, always=True)
def scale_by_conv(node: Node, op: Builder) -> Outcome:
    """x * s + t is a 1×1 depthwise convolution with weights s and bias t.

    A scale and shift that could not be folded would otherwise run on the shaders.
    """
    if not _is_one_image(node.y) or node.y.size < op.target.tuning.min_tensor_size:
        return None
    run = finished_run(node)
    vectors = run and run.along(1)
    if not run or not vectors:
        return None
    scale, shift = vectors
    if (scale == 1).all() or not shift.any():
        return "a scale or a shift alone is one operation already"
    return op.Conv(run.x, scale.reshape(-1, 1, 1, 1), shift, group=len(scale), kernel_shape=[1, 1])


def _is_one_image(x: Tensor) -> bool:
    return x.rank == 4 and x.shape[0] == 1 and x.dtype == np.float32
