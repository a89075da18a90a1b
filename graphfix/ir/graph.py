"""The graph, and the few edits that the engine makes to it."""

from collections.abc import Iterable, Sequence

import onnx
import onnx_graphsurgeon as gs

from graphfix.errors import InputError
from graphfix.ir.evaluate import ancestors
from graphfix.ir.infer import infer
from graphfix.ir.node import Body, Node
from graphfix.ir.tensor import Tensor


class Graph(gs.Graph):
    nodes: list[Node]
    inputs: list[Tensor]
    outputs: list[Tensor]

    __setattr__ = object.__setattr__

    def __init__(self, shell: onnx.ModelProto, names: Iterable[str]) -> None:
        super().__init__()
        self.shell = shell
        """The user's model without nodes or weights: its metadata, opsets and declared ports."""
        self._names = dict.fromkeys(names, 0)

    def fresh_name(self, stem: str) -> str:
        name = stem
        while name in self._names:
            self._names[stem] += 1
            name = f"{stem}_{self._names[stem]}"
        self._names[name] = 0
        return name

    def subgraph(self, body: Body) -> "Graph":
        """The body as a graph that draws on the same names. Its inputs are the outer node's business."""
        graph = Graph(self.shell, ())
        graph.nodes, graph.outputs, graph._names = body.nodes, body.outputs, self._names
        return graph

    def sort(self) -> None:
        """Puts producers first, and otherwise keeps the order."""
        self.nodes = ancestors([node.outputs[0] for node in self.nodes if not node.removed], lambda node: node.inputs)
        placed: set[Node] = set()
        for node in self.nodes:
            if any(x.inputs and x.inputs[0] not in placed for x in node.inputs):
                raise InputError(f"The graph has a cycle through node {node.name!r}. Export the model again.")
            placed.add(node)

    def infer(self) -> None:
        for node in self.nodes:
            if node.stale:
                infer(node)

    def redirect(self, old: Tensor, new: Tensor) -> None:
        """Makes everything that reads `old` read `new`."""
        learnt = new.constant != old.constant or not old.static
        for consumer in dict.fromkeys(old.consumers):
            consumer.stale |= learnt or bool(consumer.invalid)
            for index, x in enumerate(consumer.inputs):
                if x is old:
                    consumer.inputs[index] = new
        if old.is_output:
            old.is_output, new.is_output, new.name = False, True, old.name
            self.outputs = [new if y is old else y for y in self.outputs]

    def remove_unused(self, nodes: Sequence[Node]) -> list[Node]:
        """Removes those of these nodes that nothing reads, and whatever only they read."""
        removed, pending = [], list(nodes)
        while pending:
            node = pending.pop()
            if not node.removed and not any(y.uses for y in node.outputs):
                pending += [x.inputs[0] for x in node.inputs if x.inputs]
                node.inputs.clear()
                node.removed = True
                removed.append(node)
        return removed
