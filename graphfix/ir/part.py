"""Some of a graph's nodes, with the tensors at their borders."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphfix.ir.node import Node
from graphfix.ir.tensor import Constant, Tensor


@dataclass(frozen=True)
class Part:
    nodes: Sequence[Node]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]

    @property
    def tensors(self) -> list[Tensor]:
        inside = (tensor for node in self.nodes for tensor in node.tensors)
        return list(dict.fromkeys([*self.inputs, *inside, *self.outputs]))

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "Part":
        inside = set(nodes)
        read = dict.fromkeys(x for node in nodes for x in node.inputs if x.name and not isinstance(x, Constant))
        made = [y for node in nodes for y in node.outputs]
        outputs = [y for y in made if y.is_output or not inside.issuperset(y.consumers)]
        return cls(nodes, [x for x in read if x.producer not in inside], outputs)
