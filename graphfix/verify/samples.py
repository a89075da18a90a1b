"""Seeded inputs for a model whose user gave none."""

from collections.abc import Iterator

import numpy as np

from graphfix.families import MOVEMENT_OPS
from graphfix.files.inputs import Sample
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.verify.stress import landmarks_of

# For floats, then for integers that index nothing. Masks, say, make sense only with the later ones.
_RANGES = [((-1, 1), (0, 8)), ((0, 1), (0, 2)), ((0, 255), (1, 2))]
_FURTHEST_LANDMARK = 1e4  # larger ones are masks


def seeded_samples(graph: Graph, past_constants: bool = False) -> Iterator[Sample]:
    """Samples to try in turn. With `past_constants`, the last has values beyond the model's own bounds and offsets."""
    ranges: list[tuple[tuple[float, float], tuple[int, int]]] = [*_RANGES]
    if past_constants:
        reach = 4 * max([1, *(size for size in landmarks_of(graph.nodes) if size <= _FURTHEST_LANDMARK)])
        ranges.append(((-reach, reach), (0, 2)))
    for seed, (floats, integers) in enumerate(ranges):
        random = np.random.default_rng(seed)
        sample = {}
        values: np.ndarray
        for x in graph.inputs:
            if x.dtype.kind in "iu":
                rows = _table_rows(x) or (np.iinfo(x.dtype).max + 1 if x.dtype.itemsize == 1 else 0)
                values = random.integers(*((0, rows) if rows else integers), x.shape)
            elif x.dtype.kind in "bO":
                values = random.integers(0, 2, x.shape).astype(str if x.dtype.kind == "O" else bool)
            else:
                values = floats[0] + (floats[1] - floats[0]) * random.random(x.shape, np.float32)
            sample[x.name] = np.asarray(values).astype(x.dtype)
        yield sample


def _table_rows(indices: Tensor) -> int:
    """The length of the shortest table that these values index, or 0."""
    lengths, pending = [], [indices]
    seen: set[Node] = set()
    while pending:
        x = pending.pop()
        for node in set(x.consumers) - seen:
            seen.add(node)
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
