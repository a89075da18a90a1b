"""Chooses the NPU's share of a graph: the most compute that one static, legal stretch holds."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from graphfix.families import STEP_OPS
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.tensor import Constant, Tensor
from graphfix.split.borders import unfit_for_border
from graphfix.split.compute import multiply_adds
from graphfix.split.mincut import sink_side
from graphfix.targets.profile import Target

# Costs, in elements carried across a border.
_EACH_TENSOR = 4096
_EACH_HOST_ELEMENT = 1 / 8
_NEVER = 1e15

_ARITHMETIC_OPS = ("Add", "Div", "Exp", "Mul", "Pow", "Sub")

_DECODES = "it decodes the last results, and each step would round them to 8 bits again"
_STEPS = "it ranks or thresholds the last results, which the NPU's coarser numbers would upset"
_CROSSES_LESS = "with it there, fewer or smaller tensors cross the border"
_PAST_THE_CUT = "it lies beyond the tensors of --cut-at"


@dataclass(frozen=True)
class Division:
    roles: dict[str, list[Node]]
    """The nodes of the parts "pre", "npu" and "post"."""
    reasons: dict[Node, str]
    """Why each of the host's nodes is there, but for those that only come before or after another."""


def partition(
    graph: Graph,
    target: Target,
    work: Mapping[Node, int],
    coarse: Mapping[Node, str],
    cut_at: Collection[str],
) -> Division:
    """`coarse` has the nodes that 8 bits would spoil. Those after the last product go to the host.

    The border moves inwards until the target takes every port on it.
    """
    barred = {node: refusal.reason for node in graph.nodes if (refusal := next(target.refusals(node), None))}
    if cut_at:
        kept = _closure([node for node in graph.nodes if any(y.name in cut_at for y in node.outputs)], _producers)
        barred |= {node: _PAST_THE_CUT for node in graph.nodes if node not in kept and node not in barred}
    while True:
        division = _around(barred, graph, target, work, coarse, may_move=not cut_at)
        if not (faults := unfit_for_border(division.roles["npu"], target)):
            return division
        barred |= faults


def _around(
    barred: Mapping[Node, str],
    graph: Graph,
    target: Target,
    work: Mapping[Node, int],
    coarse: Mapping[Node, str],
    may_move: bool,
) -> Division:
    divisions = [_divide(stage, set(barred)) for stage in _stages(graph, set(barred))] or [(set(), set(graph.nodes))]
    pre, post = min(divisions, key=lambda sides: sum(work[node] for node in sides[0] | sides[1]))
    reasons = dict(barred)

    def move(nodes: Collection[Node], side: set[Node], reason: str) -> None:
        for node in graph.nodes:
            if node in nodes and node not in side:
                reasons.setdefault(node, reason)
        side |= _closure(nodes, _consumers if side is post else _producers)

    if may_move:
        npu = set(graph.nodes) - pre - post
        tail = npu - _closure(filter(multiply_adds, npu), _producers)
        reasons |= {node: why for node, why in coarse.items() if node in tail and node not in post}
        decoding = tail & _closure(tail.intersection(coarse), _producers)
        move({node for node in decoding if node in coarse or node.op in _ARITHMETIC_OPS}, post, _DECODES)
        if post:  # they are cheap there
            move({node for node in tail if node.op in STEP_OPS - {"ArgMax"}}, post, _STEPS)
        move(_better_on_host(graph, npu - post, post, target, _consumers), post, _CROSSES_LESS)
        move(_better_on_host(graph, npu - post, pre, target, _producers), pre, _CROSSES_LESS)
    if not target.constant_outputs:
        constants = [y for node in set(graph.nodes) - post for y in node.outputs if y.constant]
        leaving = {y.inputs[0] for y in constants if y.is_output or not post.isdisjoint(y.consumers)}
        move(leaving, pre, f"it gives a constant, and {target.name} drops such an output")
    roles: dict[str, list[Node]] = {"pre": [], "npu": [], "post": []}
    for node in graph.nodes:
        roles["pre" if node in pre else "post" if node in post else "npu"].append(node)
    return Division(roles, reasons)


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


def _better_on_host(
    graph: Graph, npu: set[Node], host: set[Node], target: Target, outward: Callable[[Node], list[Node]]
) -> set[Node]:
    """The light nodes that the host should take over on one side, so that few and small tensors cross."""
    inward = _producers if outward is _consumers else _consumers
    core = [node for node in npu if multiply_adds(node)]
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
