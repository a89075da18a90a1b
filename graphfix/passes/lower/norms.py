"""Writes normalizations with means, products and roots."""

import math

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.movement import on_axis
from ..helpers.placement import first_taken


@rule("LayerNormalization", fixes="form")
def spell_out_layer_norm(node: Node, op: Builder) -> Outcome:
    defaults = {"axis": node.attr("axis"), "epsilon": node.attr("epsilon")}
    return first_taken(op, [defaults], lambda attrs: op.like(node, node.inputs, **attrs))


@rule("LayerNormalization", "RMSNormalization")
def layer_norm_by_means(node: Node, op: Builder) -> Outcome:
    x, axis = node.x, node.axis
    rows = op.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])])
    normal, mean, deviation = _standardized(op, rows, node.attr("epsilon"), centred=node.op == "LayerNormalization")
    y = op.Mul(op.cast(op.reshape(normal, x.shape), node.y.dtype), node.inputs[1])
    bias = node.input(2)
    statistics = zip((mean, op.Div(1, deviation)), node.outputs[1:], strict=False)
    return [
        y if bias is None else op.Add(y, bias),
        *(op.cast(op.reshape(s, old.shape), old.dtype) if old.name else None for s, old in statistics),
    ]


@rule("InstanceNormalization")
def instance_norm_as_2d(node: Node, op: Builder) -> Outcome:
    x = node.x
    if x.rank == 4:
        return None
    images = op.reshape(x, [*x.shape[:2], math.prod(x.shape[2:-1]), x.shape[-1]])
    return op.reshape(op.like(node, [images, *node.inputs[1:]])[0], x.shape)


@rule("GroupNormalization", "InstanceNormalization")
def group_norm_by_means(node: Node, op: Builder) -> Outcome:
    x = node.x
    groups = node.attr("num_groups", x.shape[1])
    normal = _standardized(
        op, op.reshape(x, [x.shape[0], groups, math.prod(x.shape[1:]) // groups]), node.attr("epsilon")
    )[0]
    scale, bias = (on_axis(op, vector, 1, x.rank) for vector in node.inputs[1:])
    return op.Add(op.Mul(op.cast(op.reshape(normal, x.shape), x.dtype), scale), bias)


@rule("BatchNormalization")
def batch_norm_by_scaling(node: Node, op: Builder) -> Outcome:
    if node.attr("training_mode"):
        return "it is in training mode. Call model.eval() before exporting"
    x = node.x
    scale, bias, mean, variance = (
        on_axis(op, op.cast(v, x.dtype), min(1, x.rank - 1), x.rank) for v in node.inputs[1:]
    )
    gain = op.Div(scale, op.Sqrt(op.Add(variance, node.attr("epsilon"))))
    return op.Add(op.Mul(x, gain), op.Sub(bias, op.Mul(mean, gain)))


@rule("LpNormalization")
def lp_norm_by_reducing(node: Node, op: Builder) -> Outcome:
    """A vector of zeros stays zero."""
    length = op.emit(f"ReduceL{node.attr('p')}", [node.x, [node.axis]])[0]
    return op.Div(node.x, op.Max(length, np.finfo(node.x.dtype).tiny))


@rule("LRN")
def local_norm_by_pooling(node: Node, op: Builder) -> Outcome:
    x, size = node.x, node.attr("size")
    squares = op.reshape(op.Mul(x, x), [x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])])
    pads = [(size - 1) // 2, 0, size // 2, 0]
    mean = op.reshape(op.AveragePool(squares, kernel_shape=[size, 1], pads=pads, count_include_pad=1), x.shape)
    return op.Div(x, op.Pow(op.Add(op.Mul(mean, node.attr("alpha")), node.attr("bias")), node.attr("beta")))


def _standardized(op: Builder, x: Tensor, epsilon: float, centred: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """Over the last axis: the result, the mean and the deviation. Half precision would overflow in the squares."""
    x = op.cast(x, np.float32) if x.dtype.itemsize < 4 else x
    mean = op.ReduceMean(x, [x.rank - 1])
    offset = op.Sub(x, mean) if centred else x
    deviation = op.Sqrt(op.Add(op.ReduceMean(op.Mul(offset, offset), [x.rank - 1]), epsilon))
    return op.Div(offset, deviation), mean, deviation
