"""Runs a network in the target's 8 bits: in float, with weights and results moved to their grids."""

from collections.abc import Iterator, Sequence

from graphfix.files.inputs import Sample
from graphfix.files.weights import Array
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value, run_node
from graphfix.ir.tensor import Tensor
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.grid import Grid
from graphfix.targets.arithmetic import Arithmetic


def weight_grid(matrix: Array, arithmetic: Arithmetic) -> Grid:
    axes = (2, 3) if arithmetic.per_channel_weights else None
    return Grid.covering(matrix.min(axes, keepdims=True), matrix.max(axes, keepdims=True), arithmetic.symmetric_weights)


class Simulation:
    def __init__(self, calibration: Calibration) -> None:
        self._network = network = calibration.network
        self._grids = {x: calibration.grid(x) for x in network.rounded}
        self._npu = set(network.npu.nodes)
        self._constants = {x: grid.round(x.values) for x, grid in self._grids.items() if x.constant}
        for layer in network.layers.values():
            matrix = layer.matrix
            self._constants[layer.weights] = layer.as_weights(weight_grid(matrix, network.arithmetic).round(matrix))

    def values(self, sample: Sample) -> Iterator[tuple[Tensor, Value]]:
        """Each tensor in turn."""
        return self._network.values(
            sample, lambda node, values: self.rounded(node, run_node(node, self.operands(node, values)))
        )

    def operands(self, node: Node, values: Sequence[Value | None], stretch: float = 1) -> Sequence[Value | None]:
        """As the node reads them. `stretch` widens the grids of activations."""
        if node not in self._npu:
            return values
        return [self._entering(x, value, stretch) for x, value in zip(node.inputs, values, strict=True)]

    def rounded(self, node: Node, results: Sequence[Value], stretch: float = 1) -> list[Value]:
        named = zip([y for y in node.outputs if y.name], results, strict=True)
        return [self._round(y, value, stretch) if node in self._npu else value for y, value in named]

    def _entering(self, x: Tensor, value: Value, stretch: float) -> Value:
        if x.constant:
            return self._constants.get(x, value)
        return value if x.producer in self._npu else self._round(x, value, stretch)

    def _round(self, x: Tensor, value: Value, stretch: float) -> Value:
        return self._grids[x].stretched(stretch).round(value) if x in self._grids else value
