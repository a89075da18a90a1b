"""Computes tensors on demand, one node at a time."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, MutableMapping, Sequence

import numpy as np

from graphfix.errors import Declined, Unrunnable
from graphfix.files.weights import Array
from graphfix.ir.guard import read_only
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value, run_node
from graphfix.ir.tensor import Constant, Tensor, Variable, frozen


def ancestors(tensors: Iterable[Tensor], inputs_of: Callable[[Node], Iterable[Tensor]]) -> list[Node]:
    """The nodes behind these tensors, producers first. `inputs_of` says which of a node's inputs to follow."""
    order: dict[Node, None] = {}
    entered: set[Node] = set()
    pending = [(tensor.inputs[0], False) for tensor in tensors if tensor.inputs][::-1]
    while pending:
        node, ready = pending.pop()
        if ready:
            order[node] = None
        elif node not in entered:
            entered.add(node)
            pending.append((node, True))
            pending += [(x.inputs[0], False) for x in inputs_of(node) if x.inputs][::-1]
    return list(order)


def missing_nodes(tensors: Iterable[Tensor], present: Container[Tensor]) -> list[Node]:
    return ancestors(
        [t for t in tensors if t not in present], lambda node: [x for x in node.inputs if x not in present]
    )


def execute(nodes: Iterable[Node], values: MutableMapping[Tensor, Value]) -> None:
    for node in nodes:
        results = run_node(node, [value_in(values, x) if x.name else None for x in node.inputs])
        for y, result in zip([y for y in node.outputs if y.name], results, strict=True):
            values[y] = result


def stream(
    nodes: Sequence[Node],
    value_of: Callable[[Tensor], Value],
    run: Callable[[Node, Sequence[Value | None]], list[Value]] = run_node,
) -> Iterator[tuple[Tensor, Value]]:
    """Each output of these nodes in turn, kept only until its last reader has run. `value_of` gives all others."""
    reads_left = Counter(x for node in nodes for x in node.inputs)
    live: dict[Tensor, Value] = {}

    def read(x: Tensor) -> Value | None:
        reads_left[x] -= 1
        if x not in live:
            return value_of(x) if x.name else None
        return live[x] if reads_left[x] else live.pop(x)

    for node in nodes:
        results = run(node, [read(x) for x in node.inputs])
        for y, result in zip([y for y in node.outputs if y.name], results, strict=True):
            if reads_left[y]:
                live[y] = result
            yield y, result


def value_in(values: MutableMapping[Tensor, Value], tensor: Tensor) -> Value:
    return tensor.values if isinstance(tensor, Constant) and tensor not in values else values[tensor]


@read_only(False)
def constant_values(tensor: Variable) -> Array:
    """Computes, and remembers, a tensor that follows from constants and shapes."""

    def uncomputed(node: Node) -> list[Tensor]:
        return [x for x in node.inputs if isinstance(x, Variable) and x.constant and x.computed is None]

    for node in ancestors([tensor], lambda node: [] if node.op in ("Shape", "Size") else uncomputed(node)):
        if node.op == "Shape":
            results = [np.array(node.x.shape[node.attr("start") : node.attr("end")], np.int64)]
        elif node.op == "Size":
            results = [np.array(node.x.size, np.int64)]
        else:
            try:
                results = run_node(node, [x.values if x.name else None for x in node.inputs])
            except Unrunnable as error:
                raise Declined(str(error)) from None
        for y, result in zip([y for y in node.outputs if y.name], results, strict=True):
            assert isinstance(y, Variable)
            y.computed = frozen(result)
    assert tensor.computed is not None
    return tensor.computed
