"""Rewrites the graph, splits it if asked, and exports the parts. The whole is yet to be verified."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from graphfix.errors import InputError, unknown
from graphfix.files.model import Model
from graphfix.ir.bodies import nested
from graphfix.ir.graph import Graph
from graphfix.ir.importer import import_graph
from graphfix.ir.node import Node
from graphfix.jobs.placing import place
from graphfix.jobs.quantizing import Measured, Unmeasured, fit_exactly
from graphfix.jobs.request import Request
from graphfix.jobs.rescaling import rescale
from graphfix.records.blockers import Blocker, MixedScale
from graphfix.records.rewrites import PortChange, Rewrite, Step, Undone
from graphfix.records.split import Split
from graphfix.rewrite.fitting import rewrite_and_fit
from graphfix.rewrite.fixpoint import repair
from graphfix.rewrite.journal import Edit, Journal
from graphfix.rewrite.opset import drop_branch_that_cannot_run
from graphfix.rewrite.pipeline import installed_rules
from graphfix.rewrite.rewriter import Rewriter
from graphfix.rewrite.rule import Pass
from graphfix.split.parts import restated_parts
from graphfix.split.ranges import mixed_scales
from graphfix.verify.reference import Reference

HELD_SAMPLES = 4
_NAMED_NODES = 4


@dataclass(frozen=True)
class Draft:
    reference: Reference
    held: list[int]
    """The samples on which each rewrite was checked."""
    parts: dict[str, Model]
    origins: dict[str, str]
    """For each node of the parts, the user's node that it comes from."""
    edits: list[Edit]
    passes: list[Step]
    rewrites: list[Rewrite]
    undone: list[Undone]
    blockers: list[Blocker]
    split: Split | None
    ports: list[PortChange]
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    mixed_scales: list[MixedScale]
    eight_bits: Measured | Unmeasured
    notes: list[str]


def draft(
    request: Request,
    reference: Reference | None = None,
    telling: Collection[int] = (),
    vetoed: Collection[Edit] = (),
    budget: float = math.inf,
) -> Draft:
    """Each rewrite is checked on a few samples, among them the `telling` ones, on which an earlier draft failed."""
    target, passes = request.target, request.passes
    graph = import_graph(request.original, request.shapes)
    operators_before = _operators(graph.nodes)
    user_ops = {node.name: node.op for node in graph.nodes}
    _pin(graph, request.cuts)
    rewriter = Rewriter(graph, target, request.progress)
    repaired = repair(rewriter, passes)
    if reference is None:
        request.progress("running the original")
        reference = Reference(
            request.original, graph, request.samples, repair=lambda g: repair(Rewriter(g, target), passes)
        )

    if repaired:
        reference.original.note = (
            f"The model is not valid ONNX at {_listed(repaired)}, so it could be checked only from the repair on."
        )

    count = len(reference.samples)
    held = sorted({*range(0, count, math.ceil(count / HELD_SAMPLES)), *telling})
    statistics = rewriter.check_on(reference.samples, held, are_real=bool(request.samples))
    rewriter.vetoed, rewriter.budget = vetoed, budget
    rewrite_and_fit(rewriter, passes)
    rescale(request, rewriter, reference.samples, statistics)

    mixing = dict(mixed_scales(graph, statistics)) if target.quantizes else {}
    placement = place(request, rewriter, mixing)
    roles, notes = list(placement.roles), placement.notes
    eight_bits = fit_exactly(request, rewriter, reference.samples, placement.blockers, mixing, user_ops)
    parts = restated_parts(rewriter, roles)

    journal = rewriter.journal
    notes += [*_idle_rules(passes, journal, vetoed), *journal.notes]
    notes += [f"{remark}, at {_listed(nodes)}." for remark, nodes in rewriter.acceptance.remarks.items()]
    if dropped := journal.nodes_of(drop_branch_that_cannot_run):
        notes.append(
            f"One branch cannot run at these input shapes, so the other is always taken, at {_listed(dropped)}."
        )
    return Draft(
        reference=reference,
        held=held,
        parts=parts,
        origins={node.name: node.origin for node in nested(graph.nodes)},
        edits=journal.edits,
        passes=list(journal.steps.values()),
        rewrites=list(journal.rewrites.values()),
        undone=journal.undone,
        blockers=placement.blockers,
        split=placement.split,
        ports=journal.ports,
        operators_before=operators_before,
        operators_after=_operators(graph.nodes),
        mixed_scales=[replace(found, on_host=node.role != "npu") for node, found in mixing.items()],
        eight_bits=eight_bits,
        notes=notes,
    )


def _idle_rules(passes: Sequence[Pass], journal: Journal, vetoed: Collection[Edit]) -> list[str]:
    """A note for each of the user's own rules that did nothing."""
    installed, notes = installed_rules(), []
    tried = {entry.rule for entries in (journal.edits, journal.undone, vetoed) for entry in entries}
    for rule in (rule for step in passes for rule in step.rules):
        if rule not in installed and rule.name not in tried:
            hint = "" if rule.always else " It sees only nodes that the target refuses, unless you give it always=True."
            notes.append(f"The rule {rule.name} changed nothing.{hint}")
    return notes


def _pin(graph: Graph, names: Sequence[str]) -> None:
    """Keeps these tensors, with their names and shapes, through every rewrite."""
    tensors = {tensor.name: tensor for node in graph.nodes for tensor in node.tensors}
    for name in names:
        if name not in tensors:
            raise unknown("tensor", name, tensors)
        if tensors[name].constant or tensors[name].is_input:
            raise InputError(f"{name!r} is an input or a constant. To cut, name a tensor that the model computes.")
        tensors[name].is_output = True


def _operators(nodes: Sequence[Node]) -> dict[str, int]:
    return dict(Counter(node.op for node in nested(nodes)).most_common())


def _listed(names: Collection[str]) -> str:
    shown = ", ".join(map(repr, list(names)[:_NAMED_NODES]))
    return f"{shown} and {len(names) - _NAMED_NODES} more" if len(names) > _NAMED_NODES else shown
