"""One view of all nodes that apply constant weights: convolutions and products."""

import math
from dataclasses import dataclass

import numpy as np

from graphfix.files.weights import Array
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor


@dataclass(frozen=True)
class Layer:
    node: Node

    @classmethod
    def of(cls, node: Node) -> "Layer | None":
        if node.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or not node.readable or not node.static:
            return None
        weights, bias = node.inputs[1], node.input(2)
        if node.x.constant or not weights.constant or weights.dtype != np.float32 or not weights.size:
            return None
        if bias is not None and not (bias.constant and bias.shape == (node.y.shape[1],)):
            return None
        if node.op == "Gemm" and (node.attr("transA") or node.attr("alpha") != 1 or node.attr("beta") != 1):
            return None
        return cls(node) if node.op != "MatMul" or weights.rank == 2 else None

    @property
    def weights(self) -> Tensor:
        return self.node.inputs[1]

    @property
    def axis(self) -> int:
        """Where the channels are, in the input and in the output."""
        return self.node.x.rank - 1 if self.node.op == "MatMul" else 1

    @property
    def groups(self) -> int:
        return int(self.node.attr("group", 1))

    @property
    def bias(self) -> Array:
        bias = self.node.input(2)
        return np.zeros(self.node.y.shape[self.axis], np.float32) if bias is None else bias.values

    @property
    def matrix(self) -> Array:
        return self.as_matrix(self.weights.values)

    def as_matrix(self, weights: Array) -> Array:
        """The weights by group, output channel, input channel and tap."""
        matrix = weights.reshape(self.groups, -1, weights.shape[1], math.prod(weights.shape[2:]))
        return matrix.swapaxes(1, 2) if self._inputs_first else matrix

    def as_weights(self, matrix: Array) -> Array:
        matrix = matrix.swapaxes(1, 2) if self._inputs_first else matrix
        return np.ascontiguousarray(matrix, np.float32).reshape(self.weights.shape)

    @property
    def _inputs_first(self) -> bool:
        return self.node.op != "Conv" and not self.node.attr("transB")
