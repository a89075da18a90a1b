"""The values on which the rewrites inside a body are checked."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.ir.bodies import is_scan, scanned_inputs
from graphfix.ir.graph import Graph
from graphfix.ir.node import Body, Node
from graphfix.ir.runtime import Value
from graphfix.ir.tensor import Tensor
from graphfix.verify.activations import Activations
from graphfix.verify.trials import seeded_value

# A loop's state often starts as zeros, so its first step alone shows little.
_STEPS = 3
_MOST_SAMPLES = 6
_OPEN_SIZE = 3


def body_samples(node: Node, body: Body, graph: Graph, outer: Sequence[Activations]) -> list[Activations]:
    """A branch gets each sample's values, whether or not that sample takes it. A loop gets those of its first steps."""
    samples: list[Activations] = []
    for activations in outer:
        with suppress(Unrunnable):
            for step in islice(_steps(node, body, graph, activations), _STEPS):
                samples.append(step)
    # Thinned, so that the number does not multiply with the depth of nesting. The last sample may be a telling one.
    samples = samples[::-1][:: len(samples) // (_MOST_SAMPLES + 1) + 1][::-1]

    # A branch is often skipped just because a tensor is empty, and on an empty tensor any rewrite would pass.
    inputs = [x for x in (*body.inputs, *body.captured.values()) if not x.constant]
    filled = [{x: sample[x] for x in inputs if x.container or sample[x].size} for sample in samples]
    best = max(filled, key=len, default={})
    lacking = [x for x in inputs if x not in best]
    if lacking and all(x.ranked and x.dtype.kind in "biuf" for x in lacking):
        samples.append(
            _activations(graph, best | {x: seeded_value(x, index, _OPEN_SIZE) for index, x in enumerate(lacking)})
        )
    return samples


def _steps(node: Node, body: Body, graph: Graph, outer: Activations) -> Iterator[Activations]:
    captured = {x: outer.of(node.scope[name]) for name, x in body.captured.items() if not x.constant}

    def step(values: Sequence[Value]) -> Activations:
        return _activations(graph, captured | dict(zip(body.inputs, values, strict=True)))

    if node.op == "If":
        yield step([])
    elif node.op == "Loop":
        counter, condition = body.inputs[:2]
        states = [outer.of(x) for x in node.operands[2:]]
        for index in range(_STEPS):
            yield (current := step([np.full(counter.shape, index), np.full(condition.shape, True), *states]))
            states = [current.of(y) for y in body.outputs[1 : 1 + len(states)]]
    elif is_scan(node):
        sources = [np.moveaxis(outer.of(x), axis, 0) for x, axis in scanned_inputs(node)]
        states = [outer.of(x) for x in node.operands[: -len(sources)]]
        for items in zip(*sources, strict=False):
            yield (current := step([*states, *map(np.array, items)]))
            states = [current.of(y) for y in body.outputs[: len(states)]]


def _activations(graph: Graph, values: Mapping[Tensor, Value]) -> Activations:
    activations = Activations(graph, {})
    activations.update(values)
    return activations
