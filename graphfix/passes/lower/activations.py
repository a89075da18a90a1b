"""Writes newer activations with older ones."""

import math

from graphfix import Builder, Node, Outcome, rule


@rule("Gelu")
def gelu_by_erf(node: Node, op: Builder) -> Outcome:
    """In the order in which PyTorch's older exporter writes it, which toolchains recognise."""
    x = node.x
    if node.attr("approximate") == "tanh":
        inner = op.Tanh(op.Mul(op.Add(x, op.Mul(op.Mul(op.Mul(x, x), x), 0.044715)), math.sqrt(2 / math.pi)))
    else:
        inner = op.Erf(op.Div(x, math.sqrt(2)))
    return op.Mul(op.Mul(x, op.Add(inner, 1)), 0.5)


@rule("HardSwish")
def hard_swish_by_clip(node: Node, op: Builder) -> Outcome:
    return op.Div(op.Mul(node.x, op.Clip(op.Add(node.x, 3), 0, 6)), 6)


@rule("HardSigmoid")
def hard_sigmoid_by_clip(node: Node, op: Builder) -> Outcome:
    return op.Clip(op.Add(op.Mul(node.x, node.attr("alpha")), node.attr("beta")), 0, 1)


@rule("PRelu")
def prelu_by_relus(node: Node, op: Builder) -> Outcome:
    x, slope = node.inputs
    if slope.constant and x.dtype.kind == "f" and slope.is_all(alpha := float(slope.values.flat[0])):
        return op.LeakyRelu(x, alpha=alpha)
    return op.Sub(op.Relu(x), op.Mul(op.Relu(op.Neg(x)), slope))


@rule("LeakyRelu")
def leaky_relu_by_relus(node: Node, op: Builder) -> Outcome:
    return op.Sub(op.Relu(node.x), op.Mul(op.Relu(op.Neg(node.x)), node.attr("alpha")))


@rule("Elu", "Selu")
def elu_by_exp(node: Node, op: Builder) -> Outcome:
    x = node.x
    negative = op.Mul(op.Sub(op.Exp(op.Min(x, 0)), 1), node.attr("alpha"))
    return op.Mul(op.Add(op.Relu(x), negative), node.attr("gamma", 1))


@rule("Softplus")
def softplus_by_log(node: Node, op: Builder) -> Outcome:
    """In the form that cannot overflow."""
    return op.Add(op.Relu(node.x), op.Log(op.Add(op.Exp(op.Neg(op.Abs(node.x))), 1)))


@rule("Clip", "Relu")
def clip_by_extremes(node: Node, op: Builder) -> Outcome:
    """Bounds that are computed, or integers, which older opsets do not clip."""
    x, low, high = node.x, node.input(1) if node.op == "Clip" else op.scalar(0, like=node.x), node.input(2)
    x = x if low is None else op.Max(x, low)
    return x if high is None else op.Min(x, high)
