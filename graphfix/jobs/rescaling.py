"""Brings the samples within the range of half precision, on a target that computes in it."""

from collections.abc import Sequence
from dataclasses import replace

from graphfix.files.inputs import Sample
from graphfix.jobs.request import Request
from graphfix.quantize.half import out_of_range
from graphfix.rewrite.fixpoint import run_to_fixpoint
from graphfix.rewrite.rewriter import Rewriter
from graphfix.rewrite.rule import Pass
from graphfix.verify.statistics import ActivationStatistics

_RESCALED = (
    "Some values leave the range of half precision, so they are computed at another scale. "
    "It was chosen for your samples, and values of more than 4 times their peak may overflow."
)


def rescale(request: Request, rewriter: Rewriter, samples: Sequence[Sample], statistics: ActivationStatistics) -> None:
    """From here on, the rewriter's target refuses the nodes that are still out of range."""
    graph, target = rewriter.graph, rewriter.target
    # Seeded samples say nothing of the real range, and in 8 bits each tensor gets a scale of its own.
    if not target.half_precision or not request.samples or request.quantize:
        return
    request.progress("checking the range of half precision")
    spoilt, edits = out_of_range(graph, samples, statistics), rewriter.edit_count
    if not spoilt:
        return
    rewriter.target = replace(target, out_of_range=spoilt)
    rewriter.acceptance.last_resort = True
    rewriter.forget_refusals()
    # Only these rules may see the nodes as refused, as any other form of them has the same values.
    for step in request.passes:
        if rules := [rule for rule in step.rules if rule.fixes == "range"]:
            rewriter.sweep(Pass(step.name, rules))
    if rewriter.edit_count != edits:
        rewriter.journal.notes.append(_RESCALED)
        rewriter.target = target
        run_to_fixpoint(rewriter, request.passes)
        rewriter.target = replace(target, out_of_range=out_of_range(graph, samples, statistics))
