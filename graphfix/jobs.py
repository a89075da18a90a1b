"""The steps of a run and of a check, in order."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from graphfix.errors import InputError, unknown
from graphfix.files.inputs import Sample
from graphfix.files.model import Model
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.part import Part
from graphfix.reports.findings import Check, Comparison
from graphfix.reports.records import Blocker
from graphfix.result import Result
from graphfix.rewrite.blockers import blockers_in, file_blockers, port_blockers
from graphfix.rewrite.journal import Journal
from graphfix.rewrite.opset import UPGRADE
from graphfix.rewrite.pipeline import installed_rules, list_passes
from graphfix.rewrite.rewriter import Rewriter
from graphfix.rewrite.rule import Pass
from graphfix.split.partition import partition
from graphfix.split.parts import export_parts
from graphfix.split.ranges import mixed_scales
from graphfix.targets.profile import Target
from graphfix.verify.activations import Activations
from graphfix.verify.reference import take_reference
from graphfix.verify.samples import candidate_samples


def rewrite(
    original: Model,
    graph: Graph,
    given: Sequence[Sample],
    target: Target,
    steps: Sequence[Pass],
    split: bool,
    cuts: Sequence[str],
    progress: Callable[[str], None],
) -> Result:
    """All of a run but the last comparison, which is made on the saved files."""
    before = _operators(graph.nodes)
    _pin(graph, cuts)
    rewriter = Rewriter(graph, target, progress)
    mended = rewriter.mend(steps)
    progress("running the original")
    reference = take_reference(original, graph, given)
    if mended:
        names = ", ".join(map(repr, mended))
        reference.notes = [f"The model is not valid ONNX at {names}, so it could be checked only from the repair on."]
    rewriter.samples = [Activations(graph, sample) for sample in reference.samples]
    rewriter.settle(steps)

    mixing = dict(mixed_scales(graph, rewriter.samples)) if target.quantizes else {}
    roles, notes = {"npu": graph.nodes}, _idle_rules(steps, rewriter.journal)
    if split and (divided := partition(graph, target, mixing, cuts))["npu"]:
        roles = divided
    elif split and graph.nodes:
        notes.append(f"{target.name} takes no part of this model, so it was not split.")
    whole = len(roles["npu"]) == len(graph.nodes)
    npu = Part(graph.nodes, graph.inputs, graph.outputs) if whole else Part.of(roles["npu"])
    journal, on_npu = rewriter.journal, set(npu.nodes)
    blockers = _blockers(npu, rewriter)
    if blockers and not set(steps) >= set(list_passes(target)):
        blockers = [
            replace(blocker, advice=f"A pass that was left out may fix it. {blocker.advice}") for blocker in blockers
        ]
    parts = export_parts(rewriter, roles)
    return Result(
        target=target,
        passes=list(journal.steps.values()),
        rewrites=list(journal.rewrites.values()),
        undone=journal.undone,
        blockers=blockers,
        ports=journal.ports,
        comparison=Comparison(obstacle="it has not been run."),
        operators_before=before,
        operators_after=_operators(graph.nodes),
        mixed_scales=[replace(found, on_host=node not in on_npu) for node, found in mixing.items()],
        notes=notes,
        parts=parts,
        reference=reference,
    )


def survey(original: Model, graph: Graph, given: Sequence[Sample], target: Target, steps: Sequence[Pass]) -> Check:
    rewriter = Rewriter(graph, target)

    def refused() -> dict[str, Blocker]:
        return {b.node: b for b in _blockers(Part(graph.nodes, graph.inputs, graph.outputs), rewriter)}

    found = refused()
    rewriter.mend(steps)
    # Limits are written for the working opset, so some show only there.
    rewriter.settle([step for step in steps if step.any_opset])
    found = refused() | found
    rewriter.settle(steps)
    lasting, mixing = refused(), []
    if target.quantizes:
        samples = [Activations(graph, sample) for sample in given or [next(candidate_samples(graph))]]
        mixing = [scales for _, scales in mixed_scales(graph, samples)]
    fixed = []
    for blocker in found.values():
        if blocker.node not in lasting:
            name = rewriter.journal.fixed_by.get(blocker.node, UPGRADE.name)
            fixed.append(replace(blocker, fixed_by=name, advice=f"The pass {name} fixes it."))
    return Check(target, [*file_blockers(original, target), *fixed, *lasting.values()], mixing)


def _blockers(part: Part, rewriter: Rewriter) -> list[Blocker]:
    target = rewriter.target
    return [
        *blockers_in(part.nodes, target, rewriter.journal.setbacks),
        *port_blockers(part.inputs, part.outputs, target),
    ]


def _idle_rules(steps: Sequence[Pass], journal: Journal) -> list[str]:
    """A note for each of the user's own rules that did nothing."""
    installed = installed_rules()
    tried = {undone.rule for undone in journal.undone}.union(*(step.rules for step in journal.steps.values()))
    idle = [rule for step in steps for rule in step.rules if rule not in installed and rule.name not in tried]
    hint = " It sees only nodes that the target refuses, unless you give it always=True."
    return [f"The rule {rule.name} changed nothing." + hint * (not rule.always) for rule in idle]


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
    return dict(Counter(node.op for node in nodes).most_common())
