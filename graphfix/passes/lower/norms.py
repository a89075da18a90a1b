"""Writes normalizations with means, products and roots."""

import math
from collections.abc import Sequence

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.movement import on_axis
from ..helpers.placement import first_taken
from ..helpers.stable import over_peak, widened


@rule("LayerNormalization", fixes="form")
def spell_out_layer_norm(node: Node, op: Builder) -> Outcome:
    """layernorm(x) is layernorm(x, axis=-1, epsilon=1e-5): the defaults, written out."""
    defaults = {"axis": node.attr("axis"), "epsilon": node.attr("epsilon")}
    return first_taken(op, [defaults], lambda attrs: op.like(node, node.inputs, **attrs))


@rule("LayerNormalization", "RMSNormalization", open_shapes=True)
def layer_norm_by_means(node: Node, op: Builder) -> Outcome:
    """layernorm(x) is d / sqrt(mean(d * d) + epsilon) * scale + bias, where d is x - mean(x), or x for RMS."""
    x, centred = node.x, node.op == "LayerNormalization"
    if not node.static and not _is_lacking(node, op):
        return None
    axis, epsilon = node.axis, node.attr("epsilon")
    rows = op.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])]) if x.static else x
    normal, mean, deviation = _standardized(op, rows, range(axis, rows.rank), epsilon, centred)

    def shaped_as(old: Tensor, new: Tensor) -> Tensor:
        return op.reshape(new, old.shape) if x.static else new

    statistics = zip(node.outputs[1:], (mean, op.Div(1, deviation)), strict=False)
    return [
        _scaled_and_shifted(op, shaped_as(x, normal), node.inputs[1], node.input(2)),
        *(op.cast(shaped_as(old, new), old.dtype) if old.name else None for old, new in statistics),
    ]


@rule("InstanceNormalization")
def instance_norm_as_2d(node: Node, op: Builder) -> Outcome:
    """instancenorm(x) is the same over x's positions laid out as rows and columns."""
    x = node.x
    if x.rank == 4:
        return None
    images = op.reshape(x, [*x.shape[:2], math.prod(x.shape[2:-1]), x.shape[-1]])
    return op.reshape(op.like(node, [images, *node.inputs[1:]])[0], x.shape)


@rule("GroupNormalization", "InstanceNormalization", open_shapes=True)
def group_norm_by_means(node: Node, op: Builder) -> Outcome:
    """groupnorm(x) is d / sqrt(mean(d * d) + epsilon) * scale + bias, where d is x - mean(x) within each group."""
    x, epsilon = node.x, node.attr("epsilon")
    if not node.static and not (_is_lacking(node, op) and node.inputs[1].static):
        return None
    channels = node.inputs[1].size
    groups = node.attr("num_groups", channels)
    if x.static:
        grouped = op.reshape(x, [x.shape[0], groups, math.prod(x.shape[1:]) // groups])
        normal = op.reshape(_standardized(op, grouped, [2], epsilon)[0], x.shape)
    else:  # every size is named, since a -1 has no answer if the batch turns out empty
        sizes = op.Concat(op.Shape(x, end=1), [groups, channels // groups], op.Shape(x, start=2), axis=0)
        grouped = op.Reshape(x, sizes, allowzero=1)
        normal = op.Reshape(_standardized(op, grouped, range(2, x.rank + 1), epsilon)[0], op.Shape(x), allowzero=1)
    scale, bias = (on_axis(op, vector, 1, x.rank) for vector in node.inputs[1:])
    return _scaled_and_shifted(op, normal, scale, bias)


@rule("MeanVarianceNormalization", open_shapes=True)
def standardize_by_means(node: Node, op: Builder) -> Outcome:
    """mvn(x) is d / sqrt(mean(d * d)), where d is x - mean(x)."""
    if not node.static and not _is_lacking(node, op):
        return None
    x = widened(op, node.x)
    axes = sorted(axis % x.rank for axis in node.attr("axes"))
    offset = op.Sub(x, op.ReduceMean(x, axes))
    deviation = op.Sqrt(op.ReduceMean(op.Mul(offset, offset), axes))
    # Until it became an attribute, onnxruntime added no epsilon. A floor still keeps a constant input from giving NaN.
    epsilon = node.attr("epsilon")
    divisor = op.Max(deviation, np.finfo(x.dtype).tiny) if epsilon is None else op.Add(deviation, epsilon)
    return op.cast(op.Div(offset, divisor), node.y.dtype)


@rule("BatchNormalization")
def batch_norm_by_scaling(node: Node, op: Builder) -> Outcome:
    """batchnorm(x) is x * gain + (bias - mean * gain), where gain is scale / sqrt(variance + epsilon)."""
    if node.attr("training_mode"):
        return "it is in training mode. Call model.eval() before exporting"
    x = node.x
    wide = np.float64 if x.dtype == np.float64 else np.float32  # a variance may not fit half precision
    axis = min(1, x.rank - 1)
    scale, bias, mean, variance = (on_axis(op, op.cast(vector, wide), axis, x.rank) for vector in node.inputs[1:])
    # In onnxruntime's order, since a large mean magnifies the gain's last bit.
    gain = op.Mul(op.Div(1, op.Sqrt(op.Add(variance, node.attr("epsilon")))), scale)
    shift = op.Sub(bias, op.Mul(mean, gain))
    return op.Add(op.Mul(x, op.cast(gain, x.dtype)), op.cast(shift, x.dtype))


@rule("LpNormalization")
def lp_norm_by_reducing(node: Node, op: Builder) -> Outcome:
    """normalize(x) is x / length(x), and zero where the length is zero."""
    x, order = node.x, node.attr("p")
    if x.dtype == np.float16:
        x, _ = over_peak(op, x, [node.axis])
    tiny = np.finfo(x.dtype if x.dtype.kind == "f" else np.float32).tiny
    length = op.emit(f"ReduceL{order}", [x, [node.axis]])[0]
    y = op.Div(x, op.Max(length, tiny))
    if order == 1:
        return y
    # Squares can underflow, so a length of zero may belong to values that the floor would blow up.
    is_positive = first_taken(op, [length], op.Sign) or op.Div(op.Min(length, tiny), tiny)
    return op.Mul(y, is_positive)


@rule("LRN")
def local_norm_by_pooling(node: Node, op: Builder) -> Outcome:
    """lrn(x) is x / (bias + alpha * mean(x * x))^beta, with the mean over neighbouring channels."""
    x, size = widened(op, node.x), node.attr("size")
    squares = op.reshape(op.Mul(x, x), [x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])])
    pads = [(size - 1) // 2, 0, size // 2, 0]
    mean = op.reshape(op.AveragePool(squares, kernel_shape=[size, 1], pads=pads, count_include_pad=1), x.shape)
    divisor = op.Pow(op.Add(op.Mul(mean, node.attr("alpha")), node.attr("bias")), node.attr("beta"))
    return op.cast(op.Div(x, divisor), node.y.dtype)


def _is_lacking(node: Node, op: Builder) -> bool:
    """Whether the target would refuse the node even if its shapes were fixed."""
    return node.x.ranked and (op.target.refuses(node, "operator") or op.target.refuses(node, "opset"))


def _scaled_and_shifted(op: Builder, normal: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    """In the scale's type. Half precision is rounded to only once, at the end, since the bias may cancel."""
    gain = widened(op, scale)
    y = op.Mul(op.cast(normal, gain.dtype), gain)
    if bias is not None:
        y = op.Add(y, widened(op, bias))
    return op.cast(y, scale.dtype)


def _standardized(
    op: Builder, x: Tensor, axes: Sequence[int], epsilon: float, centred: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the deviation. The mean comes off first, as mean(x * x) - mean(x)^2 would cancel."""
    x = widened(op, x)
    mean = op.ReduceMean(x, axes)
    offset = op.Sub(x, mean) if centred else x
    deviation = op.Sqrt(op.Add(op.ReduceMean(op.Mul(offset, offset), axes), epsilon))
    return op.Div(offset, deviation), mean, deviation
