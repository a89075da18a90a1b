"""Reads the cycles that Acuity's compiler estimates, and traces each of its operations back to a node."""

import math
import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.records.vendors import Operation

_LISTED = 8
_REACH = 40
# A word in the compiler's name for a layer, and the operators from which such a layer can come.
_ORIGINS = {
    "Conv": "Add AveragePool Conv ConvTranspose Gemm GlobalAveragePool MatMul ReduceMean Resize",
    "Concat|Copy": "Concat Pad Reshape Slice",
    "Slice": "Gather Slice Split",
    "Transpose": "MatMul Transpose",
    "Reorg": "ConvTranspose DepthToSpace Resize SpaceToDepth",
    "Scale": "Resize",
    "Softmax": "LogSoftmax Softmax",
    "Reduce": "GlobalAveragePool GlobalMaxPool ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum",
    "Pool|Max": "AveragePool Max MaxPool MaxRoiPool",
}


class _Layer(NamedTuple):
    number: str
    kind: str
    engine: str
    cycles: int
    sizes: set[int]
    upstream: list[str]


def cycles_by_engine(log: str) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for layer in _layers(log):
        totals[layer.engine] += layer.cycles
    return dict(totals.most_common())


def costliest_operations(log: str, graph: Graph, origins: Mapping[str, str]) -> list[Operation]:
    """The log names no nodes, so each layer goes to the nearest fitting node after those of the layers before it."""
    first = [reader for x in graph.inputs for reader in x.consumers]
    placed: dict[str, Node] = {}
    totals: Counter[tuple[str, str, str]] = Counter()
    for layer in _layers(log):
        earlier = [placed[number] for number in layer.upstream if number in placed]
        if layer.number not in placed and (earlier or first):
            after = [reader for node in earlier for reader in node.readers] if earlier else first
            placed[layer.number] = _nearest(layer, after, set(placed.values())) or (earlier or first)[0]
        name = placed[layer.number].name if layer.number in placed else "?"
        totals[origins.get(name, name), layer.kind, layer.engine] += layer.cycles
    return [Operation(*key, cycles) for key, cycles in totals.most_common(_LISTED)]


def _nearest(layer: _Layer, start: Sequence[Node], taken: set[Node]) -> Node | None:
    ops = next((ops.split() for word, ops in _ORIGINS.items() if re.search(word, layer.kind)), None)
    seen, queue = dict.fromkeys(start), deque(start)
    while queue and len(seen) < _REACH:
        for reader in (reader for reader in queue.popleft().readers if reader not in seen):
            seen[reader] = None
            queue.append(reader)
    structural = {op for listed in _ORIGINS.values() for op in listed.split()} - {"Add", "MatMul"}
    kindred = [node for node in seen if (node.op in ops if ops else node.op not in structural)]
    fitting = [
        node for node in kindred if layer.sizes & {tensor.size for tensor in node.tensors if not tensor.constant}
    ]
    return next(iter([node for node in fitting if node not in taken] or fitting), None)


def _layers(log: str) -> Iterator[_Layer]:
    for block in log.split("Show Perf****")[1:]:
        head = re.search(r"layer_id:(\d+) layer_name:(\S+).*?_TARGET_(\w+)", block, re.DOTALL)
        cycles = re.search(r"^CycleCount: (\d+)", block, re.MULTILINE)
        if head and cycles:
            extents = (re.findall(rf"^{side}Image[XYZ]: (\d+)", block, re.MULTILINE) for side in ("OrigIn", "Out"))
            kind = re.sub(r"ReluPooling|Layer\d*|^Tensor|^com\.\w+\.extension\.(evis\.|cl\.)?", "", head[2])[:24]
            sizes = {math.prod(map(int, extent)) for extent in extents}
            yield _Layer(head[1], kind, head[3], int(cycles[1]), sizes, re.findall(r"upstream_layer_id:(\d+)", block))
