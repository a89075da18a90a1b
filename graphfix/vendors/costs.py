"""Sums up the cycles that a compiler estimates, and traces each of its layers back to a node."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence

from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.records.vendors import Operation
from graphfix.vendors.toolchains import Layer

_LISTED = 8
_REACH = 40


def cycles_by_engine(layers: Sequence[Layer]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for layer in layers:
        totals[layer.engine] += layer.cycles
    return dict(totals.most_common())


def costliest_operations(layers: Sequence[Layer], graph: Graph, origins: Mapping[str, str]) -> list[Operation]:
    """A log names no nodes, so each layer goes to the nearest fitting node after those of the layers that it reads."""
    first = [reader for x in graph.inputs for reader in x.consumers]
    placed: dict[str, Node] = {}
    totals: Counter[tuple[str, str, str]] = Counter()
    for layer in layers:
        earlier = [placed[upstream] for upstream in layer.upstream if upstream in placed]
        if layer.id not in placed and (earlier or first):
            after = [reader for node in earlier for reader in node.readers] if earlier else first
            placed[layer.id] = _nearest(layer, after, set(placed.values())) or (earlier or first)[0]
        name = placed[layer.id].name if layer.id in placed else "?"
        totals[origins.get(name, name), layer.kind, layer.engine] += layer.cycles
    return [Operation(*key, cycles) for key, cycles in totals.most_common(_LISTED)]


def _nearest(layer: Layer, start: Sequence[Node], taken: set[Node]) -> Node | None:
    seen, queue = dict.fromkeys(start), deque(start)
    while queue and len(seen) < _REACH:
        for reader in queue.popleft().readers:
            if reader not in seen:
                seen[reader] = None
                queue.append(reader)
    fitting = [node for node in seen if _fits(layer, node)]
    free = [node for node in fitting if node not in taken]
    return next(iter(free or fitting), None)


def _fits(layer: Layer, node: Node) -> bool:
    return node.op in layer.ops and any(tensor.size in layer.sizes for tensor in node.tensors if not tensor.constant)
