"""Chooses the NPU's share of a graph: the most compute that one static, legal stretch holds."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator

from graphfix.families import STEP_OPS
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.tensor import Constant, Tensor
from graphfix.split.mincut import sink_side
from graphfix.targets.profile import Target

_HEAVY_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Costs, in elements carried across a border.
_EACH_TENSOR = 4096
_EACH_HOST_ELEMENT = 1 / 8
_NEVER = 1e15


def partition(graph: Graph, target: Target, mixing: Collection[Node], cut_at: Collection[str]) -> dict[str, list[Node]]:
    """The nodes of the parts "pre", "npu" and "post"."""
    barred = {node for node in graph.nodes if target.refuses(node)}
    if cut_at:
        ends = [node for node in graph.nodes if any(y.name in cut_at for y in node.outputs)]
        barred |= set(graph.nodes) - _closure(ends, _producers)
    divisions = (_divide(stage, barred) for stage in _stages(graph, barred))
    pre, post = max(divisions, key=lambda d: _worth(set(graph.nodes) - d[0] - d[1]), default=(set(), set(graph.nodes)))
    if not cut_at:
        npu = set(graph.nodes) - pre - post
        tail = npu - _closure([node for node in npu if _products(node)], _producers)
        post |= _closure(tail.intersection(mixing), _consumers)
        if post:  # ranking and thresholds are cheap there, and on the NPU's coarser numbers they would fall otherwise
            post |= _closure([node for node in tail if node.op in STEP_OPS - {"ArgMax"}], _consumers)
        post |= _better_on_host(graph, npu - post, post, target, _consumers)
        pre |= _better_on_host(graph, npu - post, pre, target, _producers)
    if not target.constant_outputs:
        constants = [y for node in set(graph.nodes) - post for y in node.outputs if y.constant]
        leaving = [y for y in constants if y.is_output or not post.isdisjoint(y.consumers)]
        pre |= _closure([y.inputs[0] for y in leaving], _producers)
    roles: dict[str, list[Node]] = {"pre": [], "npu": [], "post": []}
    for node in graph.nodes:
        roles["pre" if node in pre else "post" if node in post else "npu"].append(node)
    return roles


def _producers(node: Node) -> list[Node]:
    return [x.producer for x in node.inputs if x.producer]


def _consumers(node: Node) -> list[Node]:
    return node.readers


def _closure(nodes: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(nodes)
    pending = list(found)
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def _stages(graph: Graph, barred: set[Node]) -> Iterable[list[Node]]:
    """The legal nodes, grouped by how often the way to them returns from the host."""
    level: dict[Node, int] = {}
    stages: dict[int, list[Node]] = {}
    for node in graph.nodes:
        level[node] = 0
        for producer in _producers(node):
            returns = producer in barred and node not in barred
            level[node] = max(level[node], level[producer] + 1 if returns else level[producer])
        if node not in barred:
            stages.setdefault(level[node], []).append(node)
    return stages.values()


def _divide(stage: list[Node], barred: set[Node]) -> tuple[set[Node], set[Node]]:
    pre = _closure(_closure(stage, _producers) & barred, _producers)
    return pre, _closure(barred - pre, _consumers)


def _products(node: Node) -> int:
    if node.op not in _HEAVY_OPS or not node.static:
        return 0
    if node.op in ("Conv", "ConvTranspose"):
        return (node.y if node.op == "Conv" else node.x).size * math.prod(node.inputs[1].shape[1:])
    return node.y.size * node.x.shape[0 if node.attr("transA") else -1]


def _worth(nodes: set[Node]) -> int:
    return sum(_products(node) or abs(node.y.size) for node in nodes)


def _better_on_host(
    graph: Graph, npu: set[Node], host: set[Node], target: Target, outward: Callable[[Node], list[Node]]
) -> set[Node]:
    """The light nodes that the host should take over on one side, so that few and small tensors cross."""
    inward = _producers if outward is _consumers else _consumers
    core = [node for node in npu if _products(node)]
    movable = npu - _closure(core, inward) if core and host else set()

    def place(node: Node | None) -> Hashable:
        return node if node in movable else "npu" if node in npu else "host"

    def edges() -> Iterator[tuple[Hashable, Hashable, float]]:
        for node in (node for node in graph.nodes if node in movable):
            yield "npu", node, _EACH_HOST_ELEMENT * node.y.size
            yield from ((place(other), node, _NEVER) for other in outward(node) if other in npu)
        for tensor in dict.fromkeys(t for node in graph.nodes if node in npu for t in node.tensors):
            ends = [node for node in (tensor.producer, *tensor.consumers) if node in npu or node in host]
            if isinstance(tensor, Constant) or (outward is _consumers and tensor.producer not in npu):
                continue
            # One charge if the tensor has an end on each side, however many readers it has.
            near, far = (tensor, "near"), (tensor, "far")
            yield near, far, _crossing_cost(tensor, target)
            places = [place(end) for end in ends]
            if tensor.is_input and outward is _producers:
                places.append("host")
            for end in places:
                yield from ((end, near, _NEVER * 2), (far, end, _NEVER * 2))

    return movable & sink_side(edges(), "npu", "host") if movable else set()


def _crossing_cost(tensor: Tensor, target: Target) -> float:
    fit = target.takes(tensor.dtype) and tensor.rank and tensor.rank <= (target.max_rank or tensor.rank)
    return abs(tensor.size) + _EACH_TENSOR if fit else _NEVER / 1e3
