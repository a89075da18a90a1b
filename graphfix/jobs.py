"""The steps of a run and of a check, in order."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from graphfix.errors import InputError, unknown
from graphfix.files.inputs import Sample
from graphfix.files.model import Model
from graphfix.ir.graph import Graph
from graphfix.ir.importer import import_graph
from graphfix.ir.node import Node
from graphfix.ir.part import Part
from graphfix.records.blockers import Blocker
from graphfix.records.findings import PartSize
from graphfix.results import Check, Comparison, Result, save_verified
from graphfix.rewrite.blockers import blockers_in, file_blockers, port_blockers
from graphfix.rewrite.journal import Journal
from graphfix.rewrite.opset import UPGRADE, encoding, writable_opset
from graphfix.rewrite.pipeline import installed_rules, list_passes
from graphfix.rewrite.rewriter import Rewriter
from graphfix.rewrite.rule import Pass
from graphfix.split.partition import partition
from graphfix.split.parts import export_parts
from graphfix.split.ranges import mixed_scales
from graphfix.targets.profile import Target
from graphfix.vendors.toolchains import Toolchain
from graphfix.vendors.trial import Trials, try_toolchains
from graphfix.verify.activations import Activations
from graphfix.verify.models import compare_with
from graphfix.verify.reference import take_reference
from graphfix.verify.samples import candidate_samples


@dataclass(frozen=True)
class Request:
    """What the user asked of a run, checked and ready to use."""

    original: Model
    shapes: Mapping[str, tuple[int, ...]]
    samples: Sequence[Sample]
    target: Target
    passes: Sequence[Pass]
    split: bool = False
    cuts: Sequence[str] = ()
    toolchains: Sequence[Toolchain] = ()
    output: Path | None = None
    binary: Path | None = None
    progress: Callable[[str], None] = lambda _: None


def run(request: Request) -> Result:
    original, given, target, steps = request.original, request.samples, request.target, request.passes
    split, cuts, progress = request.split, request.cuts, request.progress
    graph = import_graph(original, request.shapes)
    before = _operators(graph.nodes)
    _pin(graph, cuts)
    rewriter = Rewriter(graph, target, progress)
    repaired = rewriter.repair(steps)
    progress("running the original")
    reference = take_reference(original, graph, given)
    if repaired:
        names = ", ".join(map(repr, repaired))
        reference.notes = [f"The model is not valid ONNX at {names}, so it could be checked only from the repair on."]
    rewriter.samples = [Activations(graph, sample) for sample in reference.samples]
    rewriter.run_to_fixpoint(steps)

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
    parts = export_parts(graph, target, _restate(rewriter, roles))
    origins, after = {node.name: node.origin for node in graph.nodes}, _operators(graph.nodes)
    scales = [replace(found, on_host=node not in on_npu) for node, found in mixing.items()]
    del graph, rewriter, roles, npu, on_npu, mixing

    progress("verifying the result")
    if request.output:
        comparison, written = save_verified(parts, reference, request.output)
    else:
        comparison, written = compare_with(reference, list(parts.values()), every_rewrite_checked=True), []
    trials = Trials()
    if request.toolchains and comparison.equivalent and not blockers:
        trials = try_toolchains(
            request.toolchains, target, parts, reference.samples, origins, request.output, request.binary, progress
        )
    elif request.toolchains:
        notes.append("The vendor's toolchain was not asked, as the result is not ready.")
    return Result(
        target=target,
        opset=parts["npu"].opset,
        part_sizes={role: _size(part) for role, part in parts.items()},
        vendors=trials.verdicts,
        logs=trials.logs,
        written=[*written, *trials.written],
        passes=list(journal.steps.values()),
        rewrites=list(journal.rewrites.values()),
        undone=journal.undone,
        blockers=blockers,
        ports=journal.ports,
        comparison=Comparison(**vars(comparison)),
        operators_before=before,
        operators_after=after,
        mixed_scales=scales,
        notes=notes,
        parts=parts,
        reference=reference,
    )


def check(request: Request) -> Check:
    original, given, target, steps = request.original, request.samples, request.target, request.passes
    graph = import_graph(original, request.shapes)
    rewriter = Rewriter(graph, target)

    def refused() -> dict[str, Blocker]:
        return {b.node: b for b in _blockers(Part(graph.nodes, graph.inputs, graph.outputs), rewriter)}

    found = refused()
    rewriter.repair(steps)
    # Limits are written for the working opset, so some show only there.
    rewriter.run_to_fixpoint([step for step in steps if step.any_opset])
    found = refused() | found
    rewriter.run_to_fixpoint(steps)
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


def compare(first: Model, second: Model, shapes: Mapping[str, tuple[int, ...]], given: Sequence[Sample]) -> Comparison:
    reference = take_reference(first, import_graph(first, shapes), given)
    return Comparison(**vars(compare_with(reference, [second], every_rewrite_checked=False)))


def _restate(rewriter: Rewriter, roles: Mapping[str, Sequence[Node]]) -> dict[str, int]:
    """Brings each part to the target's opset, or the nearest one that can say all its nodes. Returns those."""
    graph, wanted = rewriter.graph, rewriter.target.opset
    opsets = {role: writable_opset(graph, nodes, wanted) for role, nodes in roles.items() if nodes or role == "npu"}
    for role, nodes in roles.items():
        for node in nodes:
            node.role = role
    rewriter.sweep(encoding(lambda node: opsets[node.role]))
    return opsets


def _size(part: Model) -> PartSize:
    graph = part.skeleton.graph
    return PartSize(len(graph.node), len(graph.input), len(graph.output))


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
