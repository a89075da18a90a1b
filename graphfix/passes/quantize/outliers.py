"""Spreads a transformer's outlier channels over all others, where they enter a normalization that needs true values."""

import math

import numpy as np

from graphfix import Builder, Layer, Node, Outcome, Tensor, rule

# At this ratio a typical channel has lost 2 of its 8 bits.
_RATIO = 4
_FEWEST_CHANNELS = 16
_SPELT_OUT = ("ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add")


@rule("Add", "LayerNormalization", always=True)
def rotate_outliers(node: Node, op: Builder) -> Outcome:
    """norm(x) is norm(x·Q)·Qᵀ, for an orthogonal Q whose rows add up to 1.

    The layer that makes the outliers takes Q into its weights, so they are never stored. The gain goes into Qᵀ.
    """
    nodes = _normalization(node)
    if nodes is None:
        return None
    x, (gain, bias) = nodes[0].x, _gain_and_bias(nodes)
    width = x.shape[-1]
    if gain is None or bias is None or {gain.shape, bias.shape} != {(width,)} or width < _FEWEST_CHANNELS:
        return None
    if x.dtype != np.float32 or x.is_output or not set(x.consumers) <= set(nodes):
        return None
    peaks = op.statistics(x, -1).peak
    if not peaks.max() > _RATIO * np.median(peaks):
        return None
    rotation = _rotation(np.argsort(-peaks))
    if (rotated := _in_weights(op, x, x.rank - 1, rotation)) is None:
        return None
    # Toolchains know a normalization by its gain and its bias, so it keeps both.
    replaced = {x: rotated, gain: op.constant(np.ones(width), x.dtype), bias: op.constant(np.zeros(width), x.dtype)}
    for step in nodes:
        replaced[step.y] = op.keep(op.like(step, [replaced.get(operand, operand) for operand in step.inputs])[0])
    return op.Add(op.MatMul(replaced[node.y], rotation.T * gain.values), bias)


def _normalization(last: Node) -> list[Node] | None:
    """The nodes of a LayerNormalization over the last axis, in one piece or spelt out."""
    if last.op == "LayerNormalization":
        return [last] if last.axis == last.x.rank - 1 and len(last.outputs) == 1 else None
    nodes = [last]
    for name in reversed(_SPELT_OUT[:-1]):
        later = nodes[0].inputs[-1] if nodes[0].op in ("Div", "Sub") else min(nodes[0].inputs, key=lambda x: x.constant)
        if (earlier := later.made_by(name)) is None:
            return None
        nodes.insert(0, earlier)
    mean, centred, square, variance, shifted, _, quotient, *_ = nodes
    is_wired = centred.x is mean.x and quotient.x is centred.y and square.inputs[1].is_all(2)
    is_plain = all(node.y.shape == (*mean.x.shape[:-1], 1) for node in (mean, variance, shifted))
    is_closed = all(set(node.readers) <= set(nodes) and not node.y.is_output for node in nodes[:-1])
    return nodes if is_wired and is_plain and is_closed else None


def _gain_and_bias(nodes: list[Node]) -> list[Tensor | None]:
    operands = [nodes[0].input(1), nodes[0].input(2)]
    if len(nodes) > 1:
        operands = [max(node.inputs, key=lambda x: x.constant) for node in nodes[-2:]]
    return [x if x and x.constant else None for x in operands]


def _rotation(channels: np.ndarray) -> np.ndarray:
    """Mixes runs of these channels, the longest first. Each run's entries have one size, which 8 bits hold well."""
    rotation = np.zeros((len(channels), len(channels)))
    while len(channels):
        hadamard: np.ndarray = np.eye(1)
        while 4 * len(hadamard) <= len(channels):
            hadamard = np.kron(hadamard, 0.5 - np.eye(4))
        run, channels = np.split(channels, [len(hadamard)])
        rotation[np.ix_(run, run)] = hadamard
    return rotation.astype(np.float32)


def _in_weights(op: Builder, x: Tensor, axis: int, rotation: np.ndarray) -> Tensor | None:
    """x, rotated along the axis by a layer that it comes from. A residual that joins it gets a product of its own."""
    node = x.made_by("Add", "Conv", "Gather", "MatMul", "Reshape", "Transpose")
    if node is None:
        return None
    if layer := Layer.of(node):
        if layer.axis != axis or layer.groups > 1:
            return None
        weights = layer.as_weights(np.einsum("goit,or->grit", layer.matrix, rotation, optimize=True))
        return op.like(node, [node.x, weights, *([layer.bias @ rotation] if node.input(2) else [])])[0]
    if node.op == "Gather":
        is_embedding = node.x.constant and node.axis < node.x.rank - 1 and axis == x.rank - 1
        return op.like(node, [node.x.values @ rotation, node.inputs[1]])[0] if is_embedding else None
    if node.op == "Add":
        return _in_terms(op, node, rotation) if axis == x.rank - 1 else None
    inner = _axis_before(node, axis)
    rotated = None if inner is None or node.x.uses > 1 else _in_weights(op, node.x, inner, rotation)
    return rotated and op.like(node, [rotated, *node.inputs[1:]])[0]


def _in_terms(op: Builder, add: Node, rotation: np.ndarray) -> Tensor | None:
    if any(x.shape[-1:] != add.y.shape[-1:] for x in add.inputs):
        return None
    folded = [_in_weights(op, x, x.rank - 1, rotation) if x.uses == 1 else None for x in add.inputs]
    if not any(folded):
        return None
    return op.Add(*(term or _by_product(op, x, rotation) for term, x in zip(folded, add.inputs, strict=True)))


def _by_product(op: Builder, x: Tensor, rotation: np.ndarray) -> Tensor:
    """Ahead of a Reshape, as some toolchains merge one into the product after it."""
    reshape = x.made_by("Reshape")
    source = reshape.x if reshape and reshape.x.shape[-1:] == x.shape[-1:] else x
    return op.reshape(op.MatMul(source, rotation), x.shape)


def _axis_before(move: Node, axis: int) -> int | None:
    if move.op == "Transpose":
        return int(move.attr("perm", range(move.x.rank)[::-1])[axis])
    if move.op != "Reshape":
        return None
    old, new = move.x.shape, move.y.shape
    same = (a for a, size in enumerate(old) if size == new[axis] and math.prod(old[:a]) == math.prod(new[:axis]))
    return next(same, None)
