"""Carries a change of the outputs back through the graph, to learn how much each value matters.

The gradients only rank errors, so some are approximate.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphfix.families import MOVEMENT_OPS, UNARY_OPS
from graphfix.files.weights import Array
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value, run_node
from graphfix.ir.schemas import WORKING_OPSET
from graphfix.ir.tensor import Tensor, Variable

ValueOf: TypeAlias = Callable[[Tensor], Value]
Derivative: TypeAlias = Callable[[Node, int, ValueOf, Array], Array]
"""For a node and the index of an input, turns the gradient at its output into that at the input."""

_TEMPERATURE = 2


def backward(
    nodes: Sequence[Node], value_of: ValueOf, probes: Mapping[Tensor, Array], random: np.random.Generator
) -> Iterator[tuple[Tensor, Array]]:
    """Each tensor with its gradient, from the last to the first."""
    gradients = dict(probes)
    for node in reversed(nodes):
        onward = {y: gradients.pop(y) for y in node.outputs if y in gradients}
        yield from onward.items()
        for index, x in enumerate(node.inputs):
            if x.constant or x.dtype.kind != "f" or x.container:
                continue
            if node.y in onward and (derivative := _derivative_of(node)):
                gradient = derivative(node, index, value_of, onward[node.y])
            elif node.op == "Split" and onward:
                parts = [onward.get(y, np.zeros_like(value_of(y))) for y in node.outputs]
                gradient = np.concatenate(parts, node.axis)
            else:
                gradient = probe(value_of(x), random) * _relative_size(node, onward, value_of)
            gradients[x] = np.asarray(gradients[x] + gradient if x in gradients else gradient, np.float32)
    yield from gradients.items()


def probes(weights: Mapping[Tensor, Array], value_of: ValueOf, random: np.random.Generator) -> dict[Tensor, Array]:
    """For the tensors by which a model is judged. Confident probabilities hardly move, so their logits stand in."""
    found: dict[Tensor, Array] = {}
    for y, own in weights.items():
        node = y.made_by("Sigmoid", "Softmax")
        if node is None or not y.size:
            found[y] = found.get(y, 0) + probe(value_of(y), random, own)
            continue
        logits = value_of(node.x)
        [odds] = run_node(node, [np.asarray(logits / _TEMPERATURE)])
        doubt = odds * (1 - odds)
        direction = probe(logits, random) * np.sqrt(doubt / (doubt.mean() or np.inf))
        if node.op == "Softmax":
            direction -= odds * direction.sum(node.axis, keepdims=True)
        found[node.x] = np.asarray(found.get(node.x, 0) + direction, np.float32)
    return found


def probe(value: Array, random: np.random.Generator, weights: Array | None = None) -> Array:
    """A random direction, so scaled that an error as large as the value's spread projects to about 1."""
    if weights is None:
        finite = value[np.isfinite(value)]
        weights = np.asarray(1 / (finite.std(dtype=np.float64) or np.inf) if finite.size else 0)
    signs = random.integers(0, 2, value.shape, np.int8) * 2 - 1
    return np.asarray(signs * (weights / np.sqrt(max(value.size, 1))), np.float32)


def _relative_size(node: Node, onward: Mapping[Tensor, Array], value_of: ValueOf) -> float:
    """An operator with no known derivative is taken to pass on its input's signal-to-noise ratio."""
    if not onward:
        return float(any(y.dtype.kind != "f" for y in node.outputs))
    size = sum(np.linalg.norm(gradient) * value_of(y).std() for y, gradient in onward.items() if gradient.size)
    return float(np.nan_to_num(size, posinf=0))


def _derivative_of(node: Node) -> Derivative | None:
    if not node.readable or not node.static or not all(t.size for t in (node.x, node.y)):
        return None
    if node.op in _WITH_PARAMETERS and not all(x.constant for x in node.inputs[1:] if x.name):
        return None
    return _DERIVATIVES.get(node.op)


def _run(op: str, *operands: Array, outputs: int = 1, **attrs: Any) -> list[Array]:
    inputs, results = [Variable("x") for _ in operands], [Variable("y") for _ in range(outputs)]
    return run_node(Node(op, op, attrs, inputs, results, WORKING_OPSET), operands)


def _operands(node: Node, value_of: ValueOf) -> list[Value]:
    return [value_of(x) if x.name else None for x in node.inputs]


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size < gradient.shape[axis])
    return (gradient.sum(axes) if axes else gradient).reshape(shape)


def _of_convolution(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    weights = value_of(node.inputs[1]).astype(np.float32, copy=False)
    axes, groups = node.x.rank - 2, node.attr("group")
    strides, dilations = (np.array(node.attr(name, [1] * axes)) for name in ("strides", "dilations"))
    small, large = np.array(node.y.shape[2:]), np.array(node.x.shape[2:])
    if node.op == "ConvTranspose":
        small, large = large, small
    reach = (np.array(weights.shape[2:]) - 1) * dilations
    excess = (small - 1) * strides + reach + 1 - large
    halves = np.maximum(excess + (node.attr("auto_pad") == "SAME_LOWER"), 0) // 2
    before = np.array(node.attr("pads", halves)[:axes])
    after = excess - before
    attrs = {"group": groups, "strides": strides.tolist(), "dilations": dilations.tolist()}
    pads = [*before.tolist(), *np.maximum(after, 0).tolist()]
    if node.op == "ConvTranspose":
        return _run("Conv", gradient, weights, pads=pads, **attrs)[0][tuple(map(slice, node.x.shape))]
    if (strides == 1).all() and (np.maximum(before, after) <= reach).all():  # much faster than ConvTranspose
        turned = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
        flipped = np.flip(turned.reshape(node.x.shape[1], -1, *weights.shape[2:]), tuple(range(2, weights.ndim)))
        pads = [*(reach - before).tolist(), *(reach - after).tolist()]
        return _run("Conv", gradient, np.ascontiguousarray(flipped), pads=pads, **attrs)[0]
    unread = np.maximum(-after, 0).tolist()
    return np.pad(_run("ConvTranspose", gradient, weights, pads=pads, **attrs)[0], [(0, n) for n in (0, 0, *unread)])


def _of_product(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    a, b = (value_of(x) for x in node.inputs[:2])
    if node.op == "Gemm":
        result = node.attr("alpha") * gradient @ (b if node.attr("transB") else b.T)
        return np.asarray(result.T if node.attr("transA") else result)
    a, b = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    gradient = gradient.reshape(*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    result = _summed_to(a.mT @ gradient, b.shape) if index else _summed_to(gradient @ b.mT, a.shape)
    return result.reshape(node.inputs[index].shape)


def _of_arithmetic(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    if node.op == "Mul":
        gradient = gradient * value_of(node.inputs[1 - index])
    elif node.op == "Div":
        gradient = gradient / value_of(node.inputs[1])
        gradient = -gradient * value_of(node.y) if index else gradient
    elif node.op == "Sub" and index:
        gradient = -gradient
    return _summed_to(gradient, node.inputs[index].shape)


def _of_choice(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    x = node.inputs[index]
    return _summed_to(gradient * (value_of(x) == value_of(node.y)), x.shape)


def _of_function(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    """By a finite difference, which serves every elementwise function."""
    x, *parameters = _operands(node, value_of)
    step = 1e-3 * (np.abs(x) + 1e-1)
    [moved] = run_node(node, [np.asarray(x + step), *parameters])
    return _summed_to(np.asarray(gradient * (moved - value_of(node.y)) / step), x.shape)


def _of_sigmoid(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    y = value_of(node.y)
    return np.asarray(gradient * y * (1 - y))


def _of_softmax(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    y = value_of(node.y)
    if node.op == "LogSoftmax":
        return np.asarray(gradient - np.exp(y) * gradient.sum(node.axis, keepdims=True))
    return np.asarray(y * (gradient - (gradient * y).sum(node.axis, keepdims=True)))


def _of_normalization(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    x, gain, *rest = _operands(node, value_of)
    per_channel = [-1] + [1] * (x.ndim - 2)
    if node.op == "BatchNormalization":
        return np.asarray(gradient * (gain / np.sqrt(rest[2] + node.attr("epsilon"))).reshape(per_channel))
    if node.op == "InstanceNormalization":
        axes, gain = tuple(range(2, x.ndim)), gain.reshape(per_channel)
    else:
        axes = tuple(range(node.axis, x.ndim))
    spread = np.sqrt(x.var(axes, keepdims=True) + node.attr("epsilon"))
    normal, gradient = (x - x.mean(axes, keepdims=True)) / spread, gradient * gain / spread
    along = (gradient * normal).mean(axes, keepdims=True)
    return np.asarray(gradient - gradient.mean(axes, keepdims=True) - normal * along)


def _of_averaging(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    """Each result's gradient is shared among the inputs nearest to it."""
    shape = node.x.shape
    if gradient.ndim < len(shape):
        reduced = [axis % len(shape) for axis in node.ints(1, range(len(shape)))] or range(len(shape))
        gradient = np.expand_dims(gradient, tuple(reduced))
    for axis, (old, new) in enumerate(zip(shape, gradient.shape, strict=True)):
        if new > old:
            gradient = np.add.reduceat(gradient, np.arange(old) * new // old, axis)
        elif new < old:
            share = 1 if node.op == "ReduceSum" else new / old
            gradient = (gradient * share).take(np.arange(old) * new // old, axis)
    return gradient


def _of_max_pool(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    _, chosen = _run("MaxPool", value_of(node.x), outputs=2, **(node.attrs | {"storage_order": 0}))
    return _scattered(gradient, np.maximum(chosen + 1, 0), node.x)


def _of_movement(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    """The node is run on its input's positions, which shows where each value went."""
    x, operands = node.inputs[index], _operands(node, value_of)
    operands = [np.zeros(v.shape) if v is not None and v.dtype == x.dtype else v for v in operands]
    operands[index] = np.arange(1.0, x.size + 1).reshape(x.shape)
    return _scattered(gradient, run_node(node, operands)[0].astype(np.intp).clip(0, x.size), x)


def _scattered(gradient: Array, sources: Array, x: Tensor) -> Array:
    """Sources count from 1, and 0 is none."""
    return np.bincount(sources.ravel(), gradient.ravel(), x.size + 1)[1:].astype(np.float32).reshape(x.shape)


def _of_reshape(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    return gradient.reshape(node.x.shape)


def _of_transpose(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    return gradient.transpose(np.argsort(node.attr("perm", range(gradient.ndim)[::-1])))


def _of_concat(node: Node, index: int, value_of: ValueOf, gradient: Array) -> Array:
    return np.split(gradient, np.cumsum([x.shape[node.axis] for x in node.inputs]), node.axis)[index]


def _each(ops: str, derivative: Derivative) -> dict[str, Derivative]:
    return dict.fromkeys(ops.split(), derivative)


_WITH_PARAMETERS = {
    *("BatchNormalization", "Clip", "Conv", "ConvTranspose", "Gemm", "InstanceNormalization", "LayerNormalization"),
    *("PRelu", "Pow", "Resize"),
}
_DERIVATIVES: dict[str, Derivative] = {
    **dict.fromkeys(UNARY_OPS | {"PRelu", "Pow"}, _of_function),
    **dict.fromkeys(MOVEMENT_OPS - {"Split"}, _of_movement),
    **_each("Cast Flatten Identity Reshape Squeeze Unsqueeze", _of_reshape),
    **_each("Transpose", _of_transpose),
    **_each("Concat", _of_concat),
    **_each("Conv ConvTranspose", _of_convolution),
    **_each("Gemm MatMul", _of_product),
    **_each("Add Div Mul Sub Sum", _of_arithmetic),
    **_each("Clip Max Min Relu", _of_choice),
    **_each("Sigmoid", _of_sigmoid),
    **_each("LogSoftmax Softmax", _of_softmax),
    **_each("BatchNormalization InstanceNormalization LayerNormalization", _of_normalization),
    **_each("AveragePool GlobalAveragePool ReduceMean ReduceSum Resize", _of_averaging),
    **_each("MaxPool", _of_max_pool),
}
