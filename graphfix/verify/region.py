"""What one rewrite spans: the nodes that it replaces, those that replace them, and the tensors that enter both."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from graphfix.families import MOVEMENT_OPS
from graphfix.ir.evaluate import ancestors
from graphfix.ir.node import Node
from graphfix.ir.tensor import Constant, Tensor
from graphfix.verify.tolerance import EXACT, REWRITE

_REACH = 16


@dataclass
class Region:
    node: Node
    after: list[Node]
    replacements: Mapping[Tensor, Tensor]

    @cached_property
    def reads(self) -> list[Tensor]:
        """The existing tensors that the replacement is made from."""
        made = {y for node in self.after for y in node.outputs}
        read = [*(x for node in self.after for x in node.inputs), *self.replacements.values()]
        return [x for x in dict.fromkeys(read) if x.name and x not in made and not isinstance(x, Constant)]

    @cached_property
    def before(self) -> list[Node]:
        """The node, and those that tie its inputs to what the replacement reads.

        Nothing else is let in, since a producer may give only positive or dead values and so hide an error.
        """
        inputs, reads = {x for x in self.node.inputs if not x.constant}, {x for x in self.reads if not x.constant}
        tying = _between(inputs - reads, reads) or _between(reads - inputs, inputs)
        if not reads:  # the result is a constant, which the node's producers must account for
            tying = {x.producer for x in inputs if x.producer}
        for x in inputs & reads:  # it may be read both as it is, and through what it is a copy of
            if x.producer and x.producer.op in MOVEMENT_OPS and (reads - inputs).intersection(x.producer.inputs):
                tying.add(x.producer)
        tying.add(self.node)
        return ancestors(
            [*(x for x in self.reads if x.producer in tying), self.node.y], lambda node: _made_by(node, tying)
        )

    @cached_property
    def roots(self) -> list[Tensor]:
        made = {y for node in self.before for y in node.outputs}
        read = [*(x for node in self.before for x in node.inputs), *self.reads]
        return [x for x in dict.fromkeys(read) if x.name and x not in made]

    @cached_property
    def tolerance(self) -> float:
        floats = {t.dtype for node in (*self.before, *self.after) for t in node.tensors if t.dtype.kind == "f"}
        moves_data = all(node.op in MOVEMENT_OPS and node.attr("reduction", "none") == "none" for node in self.before)
        return EXACT if moves_data and len(floats) <= 1 else REWRITE


def _made_by(node: Node, producers: set[Node]) -> list[Tensor]:
    return [x for x in node.inputs if x.producer in producers]


def _between(ends: set[Tensor], starts: set[Tensor]) -> set[Node]:
    """The nodes on the shortest stretch of graph that leads from `starts` to each of `ends`."""
    found: set[Node] = set()
    for end in ends:
        if all(x.producer and end in x.producer.inputs for x in starts):  # they all come after it
            continue
        seen: set[Node] = set()
        layer, unmet = [end], set(starts)
        for _ in range(_REACH):
            nodes = {x.producer for x in layer if x.producer and x not in starts and not x.constant} - seen
            if not nodes or (not unmet and len(nodes) > 2):
                break
            seen |= nodes
            layer = [x for node in nodes for x in node.inputs]
            unmet -= set(layer)
        for node in ancestors([end], lambda node: [x for x in _made_by(node, seen) if x not in starts]):  # noqa: B023
            if node in seen and any(x in starts or x.producer in found for x in node.inputs):
                found.add(node)
    return found
