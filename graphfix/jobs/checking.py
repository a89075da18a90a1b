"""The two jobs that write no model: a check against a target, and a comparison with another model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from graphfix.files.inputs import Sample
from graphfix.files.model import Model
from graphfix.ir.importer import import_graph
from graphfix.ir.part import Part
from graphfix.jobs.advice import advised_blockers
from graphfix.jobs.quantizing import Unmeasured, fit_exactly
from graphfix.jobs.request import Request
from graphfix.jobs.rescaling import rescale
from graphfix.records.blockers import Blocker
from graphfix.results import Check, Comparison
from graphfix.rewrite.blockers import blockers_of, file_blockers
from graphfix.rewrite.fitting import rewrite_and_fit
from graphfix.rewrite.fixpoint import repair, run_to_fixpoint
from graphfix.rewrite.opset import UPGRADE
from graphfix.rewrite.rewriter import Rewriter
from graphfix.split.ranges import mixed_scales
from graphfix.verify.models import compare_with
from graphfix.verify.reference import Reference
from graphfix.verify.samples import seeded_samples
from graphfix.verify.stand_ins import WithStandIns, stand_ins_for


def check(request: Request) -> Check:
    target, passes = request.target, request.passes
    graph = import_graph(request.original, request.shapes)
    rewriter = Rewriter(graph, target, request.progress)
    user_ops = {node.name: node.op for node in graph.nodes}

    def refused() -> dict[str, Blocker]:
        return {b.node: b for b in blockers_of(Part(graph.nodes, graph.inputs, graph.outputs), rewriter)}

    found = refused()
    repair(rewriter, passes)
    samples = request.samples or [next(seeded_samples(graph))]
    samples = WithStandIns(samples, stand_ins_for(graph, samples[0]))
    statistics = rewriter.check_on(samples, held=[0], are_real=bool(request.samples))
    rewriter.checks_optional = False
    # Limits are written for the working opset, so some show only there.
    run_to_fixpoint(rewriter, [step for step in passes if step.any_opset])
    found = refused() | found
    rewrite_and_fit(rewriter, passes)
    rescale(request, rewriter, samples, statistics)
    mixing = dict(mixed_scales(graph, statistics)) if target.quantizes else {}
    lasting = {blocker.node: blocker for blocker in advised_blockers(request, rewriter, mixing)}
    fixed = []
    for blocker in found.values():
        if blocker.node not in lasting:
            name = rewriter.journal.fixed_by.get(blocker.node, UPGRADE.name)
            fixed.append(replace(blocker, fixed_by=name, advice=f"The pass {name} fixes it."))
    blockers = [*file_blockers(request.original, target), *fixed, *lasting.values()]
    measured = fit_exactly(request, rewriter, samples, list(lasting.values()), mixing, user_ops)
    if isinstance(measured, Unmeasured):
        return Check(target, blockers, list(mixing.values()), how_to_check=measured.how_to_check)
    record = replace(measured.record, after=None) if measured.backfired else measured.record
    return Check(target, blockers, list(mixing.values()), quantization=measured.advised(record))


def compare(
    first: Model,
    second: Model,
    shapes: Mapping[str, tuple[int, ...]],
    given: Sequence[Sample],
    progress: Callable[[str], None],
) -> Comparison:
    reference = Reference(first, import_graph(first, shapes), given, thorough=True)
    return Comparison(**vars(compare_with(reference, [second], every_rewrite_checked=False, progress=progress)))
