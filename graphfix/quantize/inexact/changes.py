"""What a step would change, and making the change so that it can be taken back."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from graphfix.files.weights import Array
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.tensor import Constant, Tensor

RELU6_TOP = 6


@dataclass
class Changes:
    constants: dict[tuple[Node, int], Array] = field(default_factory=dict)
    """New values for a node's input."""
    clipped: list[Node] = field(default_factory=list)
    """Each of these Relus becomes a Clip to [0, 6]."""

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(node.origin for node in self.clipped or [node for node, _ in self.constants]))

    def make(self, graph: Graph) -> Callable[[], None]:
        """Returns what takes them back."""
        undo = ExitStack()
        for (node, index), values in self.constants.items():
            undo.callback(_set_inputs, node, list(node.inputs))
            _set_inputs(node, [*node.inputs[:index], _constant(graph, node, values), *node.inputs[index + 1 :]])
        for node in self.clipped:
            undo.callback(_set_inputs, node, list(node.inputs), node.op)
            _set_inputs(node, [node.x, *(_constant(graph, node, np.array(end)) for end in (0, RELU6_TOP))], "Clip")
        return undo.close


def _constant(graph: Graph, node: Node, values: Array) -> Tensor:
    return Constant(graph.fresh_name(f"{node.origin}/constant"), np.array(values, np.float32, order="C"))


def _set_inputs(node: Node, inputs: list[Tensor], op: str = "") -> None:
    node.inputs.clear()
    node.inputs.extend(inputs)
    node.op = op or node.op
    vars(node).pop("form", None)
