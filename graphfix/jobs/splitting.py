"""Divides the rewritten graph between the NPU and the host, and gives account of it."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.records.blockers import Blocker
from graphfix.records.split import HostNodes, Split, percent
from graphfix.rewrite.rewriter import Rewriter
from graphfix.split.borders import add_first_axes
from graphfix.split.compute import workloads
from graphfix.split.partition import Division, partition
from graphfix.split.ranges import adds_a_grid
from graphfix.targets.profile import Target

# With less, the NPU can save no more time than crossing its borders is likely to cost.
LEAST_SHARE = 0.1
_MIXES = "it mixes scales that 8 bits cannot hold together"
_ADDS_A_GRID = "it adds a grid, which would leave the offsets from it few of 8 bits' levels"
_FOLLOWERS = {
    "pre": "it comes before a node that the host runs",
    "post": "it comes after a node that the host runs",
}


@dataclass(frozen=True)
class Plan:
    """A division that has not been carried out."""

    division: Division
    npu_share: float

    @property
    def pays(self) -> bool:
        return self.npu_share >= LEAST_SHARE

    def needs_host(self, graph: Graph, target: Target) -> bool:
        return len(self.division.roles["npu"]) < len(graph.nodes) or _has_bare_output(graph, target)

    @property
    def blocker(self) -> Blocker:
        """For one that does not pay."""
        reason = f"the split leaves the NPU only {percent(self.npu_share)} of the compute"
        return Blocker("", "model", reason, "Remove what keeps the rest on the host, or run all of it there.")

    @property
    def record(self) -> Split:
        groups: dict[tuple[str, str], list[Node]] = {}
        roles = {node: role for role, nodes in self.division.roles.items() for node in nodes if role != "npu"}
        for node in (*self.division.reasons, *(node for node in roles if node not in self.division.reasons)):
            reason = self.division.reasons.get(node, _FOLLOWERS[roles[node]])
            groups.setdefault((roles[node], reason), []).append(node)
        on_host = [
            HostNodes(*key, list(dict.fromkeys(n.origin for n in nodes)), dict(Counter(n.op for n in nodes)))
            for key, nodes in groups.items()
        ]
        return Split(self.npu_share, on_host)


def plan_split(rewriter: Rewriter, mixing: Collection[Node], cuts: Collection[str]) -> Plan:
    assert rewriter.samples
    graph, target, sample = rewriter.graph, rewriter.target, rewriter.samples[0]
    work = workloads(graph.nodes, sample)
    coarse = dict.fromkeys(mixing, _MIXES)
    if target.quantizes:
        coarse |= {node: _ADDS_A_GRID for node in graph.nodes if adds_a_grid(node, sample)}
    division = partition(graph, target, work, coarse, cuts)
    return Plan(division, sum(work[node] for node in division.roles["npu"]) / max(sum(work.values()), 1))


def carry_out(plan: Plan, graph: Graph, target: Target) -> dict[str, list[Node]]:
    """The nodes of each part that is needed."""
    for role, nodes in plan.division.roles.items():
        for node in nodes:
            node.role = role
    add_first_axes(graph, target)
    roles = {role: [node for node in graph.nodes if node.role == role] for role in plan.division.roles}
    needs_post = _has_bare_output(graph, target)
    return {role: nodes for role, nodes in roles.items() if nodes or (role == "post" and needs_post)}


def _has_bare_output(graph: Graph, target: Target) -> bool:
    """Whether an output that no node gives, and which therefore goes with the last part, needs the host."""
    return any(y.is_input or not (y.producer or target.constant_outputs) for y in graph.outputs)
