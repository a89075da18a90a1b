"""Writes newer activations with older ones."""

import math

import numpy as np

from graphfix import Builder, Node, Outcome, rule

from ..helpers.stable import log1p, widened


@rule("Gelu")
def gelu_by_erf(node: Node, op: Builder) -> Outcome:
    """gelu(x) is x * (1 + erf(x / sqrt(2))) / 2, or its tanh approximation.

    The order is that of PyTorch's older exporter, which toolchains recognise.
    """
    x = node.x
    if node.attr("approximate") == "tanh":
        inner = op.Tanh(op.Mul(op.Add(x, op.Mul(op.Mul(op.Mul(x, x), x), 0.044715)), math.sqrt(2 / math.pi)))
    else:
        inner = op.Erf(op.Div(x, math.sqrt(2)))
    if x.dtype == np.float16:  # twice x may overflow
        return op.Mul(x, op.Mul(op.Add(inner, 1), 0.5))
    return op.Mul(op.Mul(x, op.Add(inner, 1)), 0.5)


@rule("HardSwish")
def hard_swish_by_clip(node: Node, op: Builder) -> Outcome:
    """hardswish(x) is x * clip(x + 3, 0, 6) / 6."""
    x, gate = node.x, op.Clip(op.Add(node.x, 3), 0, 6)
    if x.dtype == np.float16:  # six times x may overflow
        return op.Mul(x, op.Div(gate, 6))
    return op.Div(op.Mul(x, gate), 6)


@rule("HardSigmoid")
def hard_sigmoid_by_clip(node: Node, op: Builder) -> Outcome:
    """hardsigmoid(x) is clip(alpha * x + beta, 0, 1)."""
    return op.Clip(op.Add(op.Mul(node.x, node.attr("alpha")), node.attr("beta")), 0, 1)


@rule("PRelu")
def prelu_by_relus(node: Node, op: Builder) -> Outcome:
    """prelu(x, slope) is relu(x) - slope * relu(-x), and a LeakyRelu if there is one slope."""
    x, slope = node.inputs
    if x.dtype.kind == "u" or not x.size:
        return x
    if slope.constant and x.dtype.kind == "f":
        alpha = float(slope.values.flat[0])
        if slope.is_all(alpha):
            return op.LeakyRelu(x, alpha=alpha)
    return op.Sub(op.Relu(x), op.Mul(op.Relu(op.Neg(x)), slope))


@rule("LeakyRelu")
def leaky_relu_by_relus(node: Node, op: Builder) -> Outcome:
    """leakyrelu(x) is relu(x) - alpha * relu(-x)."""
    return op.Sub(op.Relu(node.x), op.Mul(op.Relu(op.Neg(node.x)), node.attr("alpha")))


@rule("Elu", "Selu")
def elu_by_exp(node: Node, op: Builder) -> Outcome:
    """elu(x) is relu(x) + alpha * (exp(min(x, 0)) - 1), and selu(x) is gamma times that."""
    x = node.x
    negative = op.Mul(op.Sub(op.Exp(op.Min(x, 0)), 1), node.attr("alpha"))
    return op.Mul(op.Add(op.Relu(x), negative), node.attr("gamma", 1))


@rule("Softplus")
def softplus_by_log(node: Node, op: Builder) -> Outcome:
    """softplus(x) is relu(x) + log1p(exp(-|x|)), which neither overflows nor loses its tail."""
    x = widened(op, node.x)
    return op.cast(op.Add(op.Relu(x), log1p(op, op.Exp(op.Neg(op.Abs(x))))), node.y.dtype)


@rule("Clip", "Relu")
def clip_by_extremes(node: Node, op: Builder) -> Outcome:
    """clip(x, low, high) is min(max(x, low), high), and relu(x) is max(x, 0)."""
    if node.op == "Relu":
        return op.Max(node.x, 0)
    x, low, high = node.x, node.input(1), node.input(2)
    x = x if low is None else op.Max(x, low)
    return x if high is None else op.Min(x, high)
