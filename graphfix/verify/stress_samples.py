"""Further inputs for two models that someone else made, as no check of each rewrite has gone before."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphfix.files.inputs import Sample
from graphfix.ir.bodies import nested
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.verify import stress
from graphfix.verify.sizing import sizing_tensors
from graphfix.verify.trials import stress_trials, typed

_MOST_BOUNDS = 4


def stress_samples(first: Graph, second: Graph, like: Sample) -> Iterator[tuple[str, Sample]]:
    """Values that both models' inputs can hold, each with its description."""
    ours, theirs = list(nested(first.nodes)), list(nested(second.nodes))
    sizing = {x.name for graph in (first, second) for x in sizing_tensors(graph.nodes)}
    free = [x for x in first.inputs if x.dtype.kind in "fbiu" and x.name not in sizing]
    if not free:
        return
    narrower = {x.name: x.dtype for x in (*first.inputs, *second.inputs)}
    for trial in stress_trials(free, {x: like[x.name] for x in free}, [*ours, *theirs], exact=False, fixed_shapes=True):
        sample = {x.name: value for x, value in trial.values.items()}
        with np.errstate(all="ignore"):
            fits = all(np.array_equal(value.astype(narrower[name]), value) for name, value in sample.items())
        if fits:
            yield trial.label, like | sample
    # Where a mean or a sum meets a bound, only an input that is alike throughout gets there.
    for size in sorted(_bounds(ours) ^ _bounds(theirs))[:_MOST_BOUNDS]:
        for level in (2 * size, -2 * size):
            filled = {x.name: typed(np.full(x.shape, level), x) for x in free if x.dtype.kind == "f"}
            yield f"inputs that are {level:g} throughout", like | filled


def _bounds(nodes: Sequence[Node]) -> set[float]:
    return set(stress.landmarks_of(node for node in nodes if node.op in stress.BOUNDING_OPS).tolist())
