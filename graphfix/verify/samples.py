"""Seeded inputs for a model whose user gave none."""

from collections.abc import Iterable, Iterator

import numpy as np

from graphfix.families import MOVEMENT_OPS
from graphfix.files.inputs import Sample
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor

# For floats, then for integers that index nothing. Masks, say, make sense only with the later ones.
_RANGES = [((-1, 1), (0, 8)), ((0, 1), (0, 2)), ((0, 255), (1, 2))]


def seeded_samples(graph: Graph) -> Iterator[Sample]:
    """Samples to try in turn."""
    for seed, (floats, integers) in enumerate(_RANGES):
        random = np.random.default_rng(seed)
        sample = {}
        values: np.ndarray
        for x in graph.inputs:
            if x.dtype.kind in "iu":
                rows = table_rows(x, graph.nodes) or (np.iinfo(x.dtype).max + 1 if x.dtype.itemsize == 1 else 0)
                values = random.integers(*((0, rows) if rows else integers), x.shape)
            elif x.dtype.kind in "bO":
                values = random.integers(0, 2, x.shape).astype(str if x.dtype.kind == "O" else bool)
            else:
                values = floats[0] + (floats[1] - floats[0]) * random.random(x.shape, np.float32)
            sample[x.name] = np.asarray(values).astype(x.dtype)
        yield sample


def table_rows(indices: Tensor, nodes: Iterable[Node]) -> int:
    """The length of the shortest table that these values index in these nodes, or 0."""
    lengths, pending = [], [indices]
    unseen = set(nodes)
    while pending:
        x = pending.pop()
        for node in unseen.intersection(x.consumers):
            unseen.remove(node)
            if (
                node.op in ("Gather", "GatherElements", "ScatterElements")
                and node.inputs[1] is x
                and node.x.static
                and node.x.rank
            ):
                lengths.append(node.x.shape[node.axis % node.x.rank])
            elif node.op in ("GatherND", "ScatterND") and node.inputs[1] is x and node.x.static and x.rank:
                lengths += node.x.shape[node.attr("batch_dims", 0) :][: x.shape[-1]]
            elif (node.op in MOVEMENT_OPS or node.op == "Cast") and node.x is x:
                pending += node.outputs
    return min(lengths, default=0)
