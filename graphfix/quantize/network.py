"""A graph as the target's quantizer sees it: its operations, and the tensors that are rounded between them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from graphfix.families import MOVEMENT_OPS
from graphfix.files.inputs import Sample
from graphfix.files.weights import Array
from graphfix.ir.evaluate import execute, stream
from graphfix.ir.graph import Graph
from graphfix.ir.layers import Layer
from graphfix.ir.node import Node
from graphfix.ir.part import Part
from graphfix.ir.runtime import Value, run_node
from graphfix.ir.tensor import Tensor
from graphfix.quantize.unions import Unions
from graphfix.targets.arithmetic import Arithmetic
from graphfix.verify.activations import Activations

RunNode: TypeAlias = Callable[[Node, Sequence[Value | None]], list[Value]]

# These pass 8-bit values on as they are, so their inputs and outputs have one scale.
_COPYING_OPS = (MOVEMENT_OPS - {"Where"}) | {"GlobalMaxPool", "MaxPool"}
_WITH_ROUNDED_CONSTANTS = MOVEMENT_OPS | {"Add", "Div", "MatMul", "Mul", "Sub"}


@dataclass(frozen=True)
class Operation:
    """Nodes that the target runs as one."""

    nodes: tuple[Node, ...]

    @property
    def name(self) -> str:
        return " ".join(map(_name, self.nodes))

    @property
    def y(self) -> Tensor:
        return self.nodes[-1].y

    @cached_property
    def inputs(self) -> list[Tensor]:
        """The computed tensors that enter it."""
        read = dict.fromkeys(x for node in self.nodes for x in node.inputs if x.name and not x.constant)
        return [x for x in read if x.producer not in self.nodes]

    def applied_to(self, numbers: Array) -> Array:
        """Of an elementwise function."""
        values: dict[Tensor, Value] = {x: x.values for node in self.nodes for x in node.inputs if x.constant}
        values[self.inputs[0]] = numbers.reshape(1, 1, 1, -1)
        execute(self.nodes, values)
        return np.ravel(values[self.y])


class Network:
    def __init__(self, graph: Graph, arithmetic: Arithmetic) -> None:
        self.graph, self.arithmetic = graph, arithmetic
        self.nodes = [node for node in graph.nodes if not node.y.constant]
        """The host's too."""
        self.npu = Part.of([node for node in self.nodes if node.role == "npu"])
        self.operations = list(_operations(self.npu.nodes, arithmetic.fuses))
        layers = filter(None, map(Layer.of, self.npu.nodes))
        self.layers = {layer.node: layer for layer in layers if np.isfinite(layer.weights.values).all()}
        self.applied = self._applied_by_layers()
        """For each sum that a layer leaves unrounded, the operation that it applies to it."""
        self.sharing: Unions[Tensor] = Unions()
        self.rounded = self._rounded()
        """Each tensor that is rounded, with all whose values its scale must cover."""

    def values(self, sample: Sample, run: RunNode = run_node) -> Iterator[tuple[Tensor, Value]]:
        """Each tensor in turn: in float, unless nodes are run otherwise."""
        given = Activations(self.graph, sample)
        yield from list(given.items())
        yield from stream([node for node in self.nodes if node.y not in given], given.of, run)

    def _rounded(self) -> dict[Tensor, list[Tensor]]:
        rounded = [x for x in self.npu.inputs if _is_float(x)]
        for operation in self.operations:
            node = operation.nodes[-1]
            results = [y for y in node.outputs if _is_float(y) and y not in self.applied]
            operands = [x for x in node.inputs if _is_float(x) and (x.size > 1 or not x.constant)]
            if node.op in _COPYING_OPS and not node.domain:
                self.sharing.join(*results, *operands)
            elif not _reads_bytes(node):
                rounded += results
            is_folded = node in self.layers or any(self.applied.get(x) is operation for x in node.inputs)
            if node.op in _WITH_ROUNDED_CONSTANTS and len(operation.nodes) == 1 and not is_folded:
                rounded += [x for x in operands if x.constant]
        return {x: self.sharing.group_of(x) for x in rounded}

    def _applied_by_layers(self) -> dict[Tensor, Operation]:
        applied, sums = {}, {node.y for node in self.layers}
        for operation in self.operations:
            x = operation.inputs[0] if len(operation.inputs) == 1 else None
            if x in sums and operation.name in self.arithmetic.layers_apply:
                assert x
                is_read_twice = operation.nodes[0].inputs.count(x) > 1
                if not x.is_output and not is_read_twice and set(x.consumers) <= set(operation.nodes):
                    applied[x] = operation
                    if operation.name in ("Add", "BatchNormalization", "Div", "Mul", "Mul Add", "Sub"):
                        sums.add(operation.y)
        return applied


def _operations(nodes: Sequence[Node], fuses: Sequence[str]) -> Iterator[Operation]:
    runs = sorted((run.split() for run in fuses), key=len, reverse=True)
    fused: dict[Node, Operation] = {}
    for node in nodes:
        if node not in fused:
            found = next(filter(None, (_run_from(node, names) for names in runs)), Operation((node,)))
            if any(other in fused or other.role != node.role for other in found.nodes):
                found = Operation((node,))
            fused |= dict.fromkeys(found.nodes, found)
        if node is fused[node].nodes[-1]:
            yield fused[node]


def _run_from(first: Node, names: Sequence[str]) -> Operation | None:
    """A run has one computed input, and only its last result is read elsewhere."""
    nodes, candidates = [], [first]
    for name in names:
        node = next((node for node in candidates if name in (node.op, _name(node))), None)
        if node is None:
            return None
        nodes.append(node)
        candidates = node.y.consumers
    operation = Operation(tuple(nodes))
    is_closed = all(not node.y.is_output and set(node.readers) <= set(nodes) for node in nodes[:-1])
    return operation if is_closed and len(operation.inputs) == 1 else None


def _name(node: Node) -> str:
    if node.op == "Clip" and len(node.inputs) == 3 and node.inputs[1].is_all(0) and node.inputs[2].is_all(6):
        return "Relu6"
    return node.op


def _reads_bytes(node: Node) -> bool:
    """Values that come in 8 bits, such as a camera's, keep the grid that they have."""
    return node.op in ("Cast", "DequantizeLinear") and node.x.dtype.itemsize == 1


def _is_float(x: Tensor) -> bool:
    return bool(x.name) and x.dtype.kind == "f" and not x.container
