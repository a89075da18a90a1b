"""Decides where each node of the rewritten graph runs, and what still stands in the way there."""

from collections.abc import Collection
from dataclasses import dataclass, field

from graphfix.ir.node import Node
from graphfix.ir.part import Part
from graphfix.jobs.advice import advised_blockers
from graphfix.jobs.request import Request
from graphfix.jobs.splitting import carry_out, plan_split
from graphfix.records.blockers import Blocker
from graphfix.records.split import Split
from graphfix.rewrite.blockers import blockers_of
from graphfix.rewrite.rewriter import Rewriter


@dataclass(frozen=True)
class Placement:
    roles: dict[str, list[Node]]
    """The nodes of each part."""
    blockers: list[Blocker]
    split: Split | None = None
    notes: list[str] = field(default_factory=list)


def place(request: Request, rewriter: Rewriter, mixing: Collection[Node]) -> Placement:
    graph, target = rewriter.graph, request.target
    plan = plan_split(rewriter, mixing, request.cuts) if request.split and graph.nodes else None
    if plan and plan.pays and plan.needs_host(graph, target):
        roles = carry_out(plan, graph, target)
        return Placement(roles, blockers_of(Part.of(roles["npu"]), rewriter), plan.record)

    blockers = advised_blockers(request, rewriter, mixing)
    if plan is None or plan.pays:
        return Placement({"npu": graph.nodes}, blockers)
    if not plan.division.roles["npu"]:
        note = f"{target.name} takes no part of this model, so it was not split."
        return Placement({"npu": graph.nodes}, blockers, notes=[note])
    return Placement(carry_out(plan, graph, target), [plan.blocker, *blockers], plan.record)
