"""Finds which channels can be given a scale of their own, and which must share one.

Each channel gets a label where it is made. A layer can absorb any scale on either side, and an operator that commutes
with a scale hands the label on. Label 0 stands for the true scale.
"""

from collections.abc import Sequence

import numpy as np

from graphfix.families import BROADCASTING_OPS, UNARY_OPS
from graphfix.files.weights import Array
from graphfix.ir.layers import Layer
from graphfix.ir.node import Node
from graphfix.ir.runtime import run_node
from graphfix.ir.tensor import Tensor
from graphfix.quantize.network import Network, Operation
from graphfix.quantize.unions import Unions
from graphfix.verify.sensitivity import CANCELLATION, RANKING, STEP, Sensitivity, has_learnt_weights

PINNED = 0

_HOMOGENEOUS_OPS = {"Abs", "Identity", "LeakyRelu", "Neg", "PRelu", "Relu"}
_MOVING_OPS = {
    *("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Reshape", "Slice", "SpaceToDepth", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_PLANE_OPS = {"AveragePool", "BatchNormalization", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Pad", "Resize"}
_REDUCING_OPS = {"ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"}
_EXACT_OPS = _MOVING_OPS | {"Abs", "Identity", "MaxPool", "Neg", "Relu"}
"""These give the very same bits whether a scale comes before or after them."""
_UNRULY_OPS = {"Acos", "Acosh", "Asin", "Atanh", "Cosh", "Exp", "Log", "Pow", "Reciprocal", "Sinh", "Sqrt", "Tan"}
"""These can give NaN or Inf, which a convolution that regroups channels would spread to all of them."""
_TRUE_SCALE = np.zeros((), np.int64)


class Channels:
    def __init__(self, network: Network) -> None:
        self._labels: dict[Tensor, Array] = {}
        self._unions: Unions[int] = Unions()
        self.count = 1
        self.activations: list[Operation] = []
        """The elementwise functions that need their input at its true scale, with new labels for their result."""
        self.absorbing: set[Node] = set()
        """The nodes whose constants take up the scales of their channels."""
        self._sensitivity = Sensitivity()
        self._unaligned: set[Tensor] = set()
        """The inputs of layers whose labels vary along more than the layer's channels. They are pinned."""
        for operation in network.operations:
            if any(map(self._must_stay, operation.nodes)):
                self._pin(operation.inputs)
            elif _is_activation(operation) and operation.inputs[0] in self._labels:
                self.activations.append(operation)
                self._labels[operation.y] = self._fresh(self._labels[operation.inputs[0]].shape)
            else:
                for node in operation.nodes:
                    self._visit(node, network.layers.get(node))
        self._pin(network.npu.outputs)
        first = np.arange(self.count)
        for label in range(self.count):
            if first[label] == label and len(group := self._unions.group_of(label)) > 1:
                first[group] = label
        for x, labels in self._labels.items():
            is_scattered = x in self._unaligned or sum(size > 1 for size in labels.shape) > 1
            self._labels[x] = _compact(first[labels]) if is_scattered else first[labels]

    def of(self, x: Tensor) -> Array:
        """The tensor's labels, shaped to broadcast against it."""
        return self._labels.get(x, _TRUE_SCALE)

    def _must_stay(self, node: Node) -> bool:
        """Whether a rewrite of it would be declined, which would leave its neighbours' scales in the graph."""
        if node.op in _EXACT_OPS:
            return node.kept
        hazards = [STEP] if has_learnt_weights(node) else [STEP, RANKING, CANCELLATION]
        return node.kept or any(self._sensitivity.meets(hazard, node.outputs) for hazard in hazards)

    def _visit(self, node: Node, layer: Layer | None) -> None:
        is_usable = node.readable and node.static and node.y.dtype == np.float32 and all(y.size for y in node.outputs)
        results = None
        if is_usable:
            results = self._through_layer(layer) if layer else self._through(node)
        if results is None:
            self._pin(node.inputs)
            results = [self._from_gain(node)] if is_usable else []
        for y, labels in zip(node.outputs, results, strict=False):
            if labels.any():
                self._labels[y] = _compact(labels.reshape((1,) * (y.rank - labels.ndim) + labels.shape))

    def _through_layer(self, layer: Layer) -> list[Array]:
        node, labels = layer.node, self.of(layer.node.x)
        if not _varies_only_along(labels, [layer.axis]):
            if labels.shape[layer.axis] == 1 and _keeps_positions_apart(layer):
                return [labels]
            self._pin([node.x])
            self._unaligned.add(node.x)
        self.absorbing.add(node)
        return [self._fresh(_along(node.y, layer.axis))]

    def _from_gain(self, node: Node) -> Array:
        """A normalization's gain absorbs the scales of what it gives."""
        has_constants = len(node.inputs) > 1 and all(x.constant for x in node.inputs[1:] if x.name)
        if has_constants and node.op == "LayerNormalization" and node.axis == node.x.rank - 1:
            axis = node.axis
        elif has_constants and node.op == "InstanceNormalization":
            axis = 1
        else:
            return _TRUE_SCALE
        if any(x.shape != (node.y.shape[axis],) for x in node.inputs[1:] if x.name):
            return _TRUE_SCALE
        self.absorbing.add(node)
        return self._fresh(_along(node.y, axis))

    def _through(self, node: Node) -> list[Array] | None:
        """The labels of the outputs, if the operator commutes with its inputs' scales."""
        computed = [x for x in node.inputs if x.name and not x.constant]
        if node.op in ("Add", "Max", "Min", "Sub", "Sum") and computed == node.inputs:
            return [self._joined(computed)]
        if node.op in ("Add", "Sub"):
            return [self.of(computed[0])]
        if node.op in ("Mul", "Div"):
            return [self._through_product(node, computed)]
        if node.op == "MatMul" and min(x.rank for x in node.inputs) > 1:
            return self._through_attention(node)
        if node.op == "Concat":
            return self._moved(node)
        if computed != node.inputs[:1] or not computed:
            return None
        labels = self.of(node.x)
        if node.op in _HOMOGENEOUS_OPS or not labels.any():
            return [labels] if node.op not in ("InstanceNormalization", "LayerNormalization") else None
        if node.op in _MOVING_OPS:
            return self._moved(node)
        if node.op in _PLANE_OPS and _varies_only_along(labels, [1]) and _keeps_channels(node):
            return [labels]
        if node.op in _REDUCING_OPS and (axes := tuple(node.ints(1))) and all(labels.shape[a] == 1 for a in axes):
            return [labels if node.attr("keepdims") else labels.squeeze(axes)]
        return None

    def _through_product(self, node: Node, computed: Sequence[Tensor]) -> Array:
        """One factor carries the scale. Of a gate and what it gates, that is the latter."""
        factors = node.inputs if node.op == "Mul" else node.inputs[:1]
        data = max(factors, key=lambda x: (not x.constant, not _is_gate(x), x.size))
        others = list(node.inputs)
        others.remove(data)
        self._pin(others)
        [other] = others
        if node.op == "Mul" and other.constant and not self.of(data).any() and 1 < other.size == max(other.shape):
            self.absorbing.add(node)
            return self._fresh(other.shape)
        return self.of(data)

    def _through_attention(self, node: Node) -> list[Array] | None:
        """Averaging values by attention keeps their features apart."""
        weights, values = node.inputs
        labels = self.of(values)
        if not labels.any() or labels.shape[-2] > 1 or weights is values:
            return None
        self._pin([weights])
        return [labels]

    def _moved(self, node: Node) -> list[Array]:
        data = node.inputs if node.op == "Concat" else [node.x]
        if not any(x in self._labels for x in data):
            return []
        operands: list[Array | None] = [np.broadcast_to(self.of(x), x.shape).astype(np.int32) for x in data]
        operands += [x.values if x.name else None for x in node.inputs[len(data) :]]
        return run_node(node, operands)

    def _joined(self, tensors: Sequence[Tensor]) -> Array:
        """The terms of a sum have one scale."""
        first, *others = np.broadcast_arrays(*map(self.of, tensors))
        for other in others:
            for pair in np.unique(np.stack([first.ravel(), other.ravel()], 1), axis=0).tolist():
                self._unions.join(*pair)
        return first

    def _pin(self, tensors: Sequence[Tensor]) -> None:
        for x in tensors:
            if x in self._labels:
                self._unions.join(PINNED, *np.unique(self._labels[x]).tolist())

    def _fresh(self, shape: Sequence[int]) -> Array:
        labels = self.count + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        self.count += labels.size
        return labels


def _is_activation(operation: Operation) -> bool:
    if len(operation.inputs) != 1 or operation.y.dtype != np.float32:
        return False
    for node in operation.nodes:
        if node.op not in UNARY_OPS | BROADCASTING_OPS or node.op == "Cast" or not node.readable or not node.static:
            return False
        if node.op in _UNRULY_OPS or any(x.constant and x.size > 1 for x in node.inputs):
            return False
    is_linear = {node.op for node in operation.nodes} <= _HOMOGENEOUS_OPS | {"Add", "Div", "Mul", "Sub"}
    return not is_linear and operation.y.shape == operation.inputs[0].shape


def _is_gate(x: Tensor) -> bool:
    return bool(x.made_by("Clip", "HardSigmoid", "Sigmoid", "Softmax", "Tanh"))


def _keeps_channels(node: Node) -> bool:
    if node.op == "Pad":
        fill = node.input(2)
        return node.x.shape[:2] == node.y.shape[:2] and not node.ints(1)[1] and (fill is None or fill.is_all(0))
    is_plain = len(node.outputs) == 1 and not node.attr("extrapolation_value")
    return is_plain and node.x.shape[:2] == node.y.shape[:2]


def _keeps_positions_apart(layer: Layer) -> bool:
    """As a plane's mean does, when it is spelt as a convolution over the positions."""
    node = layer.node
    return layer.matrix.shape[-1] == 1 and node.x.shape[2:] == node.y.shape[2:] and not layer.bias.any()


def _along(x: Tensor, axis: int) -> list[int]:
    return [size if other == axis else 1 for other, size in enumerate(x.shape)]


def _varies_only_along(labels: Array, axes: Sequence[int]) -> bool:
    return all(size == 1 or axis in axes for axis, size in enumerate(labels.shape))


def _compact(labels: Array) -> Array:
    """With a length of 1 wherever they do not vary."""
    for axis in range(labels.ndim):
        first = labels.take([0], axis)
        if (labels == first).all():
            labels = first
    return labels
