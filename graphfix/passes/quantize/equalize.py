"""Gives channels scales of their own, so that a few loud ones do not take all of a tensor's 256 levels.

Each rewrite computes its node on scaled tensors, and multiplies the result back. The next one skips that product.
"""

import numpy as np

from graphfix import Builder, Layer, Node, Outcome, Tensor, rule

_MERGED_INTO = {"Add": ("Gemm", "MatMul"), "Gemm": ("Reshape",), "MatMul": ("Reshape",)}


@rule("Conv", "ConvTranspose", "Gemm", "MatMul", always=True)
def scale_weights(node: Node, op: Builder) -> Outcome:
    """W·x + b is s * ((W * r / s)·(x / r) + b / s), for any scales r and s of its channels."""
    plan, layer = op.equalization, Layer.of(node)
    if node not in plan.scales or node not in plan.absorbing or layer is None:
        return None
    (before, *_), [after] = plan.scales[node]
    columns, rows = (
        np.broadcast_to(scale.ravel(), x.shape[layer.axis]).reshape(layer.groups, -1)
        for scale, x in ((before, node.x), (after, node.y))
    )
    weights = layer.as_weights(layer.matrix * (columns[:, None, :, None] / rows[:, :, None, None]))
    bias = [layer.bias / rows.ravel()] if node.input(2) else []
    return restored(op, op.like(node, [_operand(op, node, node.x, before), weights, *bias])[0], after)


@rule("InstanceNormalization", "LayerNormalization", "Mul", always=True)
def scale_gain(node: Node, op: Builder) -> Outcome:
    """norm(x) * g + b is s * (norm(x) * (g / s) + b / s)."""
    plan = op.equalization
    if node not in plan.scales or node not in plan.absorbing:
        return None
    after = plan.scales[node][1][0]
    inputs = [(x.values.ravel() / after.ravel()).reshape(x.shape) if x.constant else x for x in node.inputs]
    y, *others = op.like(node, inputs)
    return [restored(op, y, after), *others]


@rule(always=True)
def pass_scales_on(node: Node, op: Builder) -> Outcome:
    """f(s * x) is s * f(x), where f commutes with a scale: a Relu, a sum, a pooling, a gate's product, a move."""
    plan = op.equalization
    if node not in plan.scales or node in plan.absorbing or node in plan.regroupings:
        return None
    befores, afters = plan.scales[node]
    if not any(x.made_by("Mul") for x in node.inputs):  # the rewrite before it was declined
        return None
    inputs: list[Tensor | np.ndarray] = [_operand(op, node, *pair) for pair in zip(node.inputs, befores, strict=True)]
    for index, x in enumerate(node.inputs):
        if x.constant and node.op in ("Add", "Sub"):
            inputs[index] = x.values / afters[0].reshape(np.trim_zeros(np.subtract(afters[0].shape, 1), "f") + 1)
        elif node.op == "BatchNormalization" and index in (2, 3):
            inputs[index] = x.values / afters[0].ravel()
    return [restored(op, y, scale) for y, scale in zip(op.like(node, inputs), afters, strict=True)]


def _operand(op: Builder, reader: Node, x: Tensor, scale: np.ndarray) -> Tensor:
    skipped = stored(op, x, scale)
    return _unshared(op, reader, skipped) if skipped is not x and x.uses == 1 else skipped


def _unshared(op: Builder, reader: Node, x: Tensor) -> Tensor:
    """x, made again if toolchains merge its maker into the reader. The old reader would still count against that."""
    maker = x.made_by(*_MERGED_INTO.get(reader.op, ()))
    if maker is None or x.uses > 1:
        return x
    return op.like(maker, [_unshared(op, maker, maker.x), *maker.inputs[1:]])[0]


def stored(op: Builder, x: Tensor, scale: np.ndarray) -> Tensor:
    """x / scale."""
    if (scale == 1).all():
        return x
    product = x.producer
    if product and product.op == "Mul" and product.inputs[1].constant:
        factor = product.inputs[1].values
        if factor.shape == scale.shape and (factor == scale).all():
            return product.x
    return op.Div(x, scale)


def restored(op: Builder, x: Tensor, scale: np.ndarray) -> Tensor:
    return x if (scale == 1).all() else op.Mul(x, scale)
